//! Undoes gzip, xz, zstd and lz4. Files that were joined after compression read as one.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// Four times what `xz -9` needs. The zstd library has a limit of its own.
const MAX_XZ_KIB: u32 = 256 << 10;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Xz,
    Zstd,
    Lz4,
}

impl Compression {
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1F, 0x8B, 8, ..] => Some(Self::Gzip),
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            // pzstd starts with a skippable frame.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(Self::Zstd),
            [4, 0x22, 0x4D, 0x18, ..] | [2, 0x21, 0x4C, 0x18, ..] => Some(Self::Lz4),
            _ => None,
        }
    }

    /// The reader fails with `UnexpectedEof` if `compressed` is cut short.
    pub fn undo(self, compressed: impl Read + Send + 'static) -> Box<dyn Read + Send> {
        let compressed = BufReader::with_capacity(1 << 16, compressed);
        match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(compressed)),
            Self::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(compressed, true, MAX_XZ_KIB)),
            Self::Zstd => Box::new(Zstd { compressed, frame: FrameDecoder::new(), fault: None }),
            Self::Lz4 => Box::new(Lz4(lz4_flex::frame::FrameDecoder::new(compressed))),
        }
    }
}

/// The library's reader ends with each frame, and this one goes on to the next.
struct Lz4<R: Read>(lz4_flex::frame::FrameDecoder<R>);

impl<R: BufRead> Read for Lz4<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.0.read(out)?;
            if len > 0 || out.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(len);
            }
        }
    }
}

/// Reads frame after frame, and checks each one's checksum. The library leaves both to its caller.
struct Zstd<R> {
    compressed: R,
    frame: FrameDecoder,
    /// Returned once all that came before it has been read.
    fault: Option<io::Error>,
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if let Some(fault) = self.fault.take() {
                return Err(fault);
            } else if !self.frame.is_finished() {
                self.decode_block()?;
            } else if !self.start_frame()? {
                return Ok(0);
            }
        }
        self.frame.read(out)
    }
}

impl<R: BufRead> Zstd<R> {
    /// False at the end of the file.
    fn start_frame(&mut self) -> io::Result<bool> {
        let checksum = self.frame.get_checksum_from_data();
        if checksum.is_some() && checksum != self.frame.get_calculated_checksum() {
            return Err(io::Error::other("wrong checksum"));
        }
        if self.compressed.fill_buf()?.is_empty() {
            return Ok(false);
        }
        match self.frame.reset(&mut self.compressed) {
            Ok(()) => {}
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => _ = io::copy(&mut (&mut self.compressed).take(length.into()), &mut io::sink())?,
            Err(error) => self.fail(error)?,
        }
        Ok(true)
    }

    fn decode_block(&mut self) -> io::Result<()> {
        const EMPTY_LAST_BLOCK_AND_CHECKSUM: &[u8] = &[1, 0, 0, 0, 0, 0, 0];
        let one = || BlockDecodingStrategy::UptoBlocks(1);
        let Err(error) = self.frame.decode_blocks(&mut self.compressed, one()) else {
            return Ok(());
        };
        // The decoder holds back its last megabytes until the frame ends, so end it.
        let ending = self.frame.decode_blocks(EMPTY_LAST_BLOCK_AND_CHECKSUM, one());
        ending.map_err(io::Error::other)?;
        self.fail(error)
    }

    fn fail(&mut self, error: FrameDecoderError) -> io::Result<()> {
        let is_cut = self.compressed.fill_buf()?.is_empty();
        let kind = if is_cut { ErrorKind::UnexpectedEof } else { ErrorKind::InvalidData };
        self.fault = Some(io::Error::new(kind, error));
        Ok(())
    }
}
