//! A window that slides over a file's bytes, after any gzip has been undone.

use std::io::{self, Cursor, ErrorKind, Read};
use std::path::Path;

use crate::files;

const CHUNK: usize = 1 << 18;
const GZIP: [u8; 3] = [0x1F, 0x8B, 8];

pub(super) struct Input {
    source: Box<dyn Read + Send>,
    window: Vec<u8>,
    start: usize,
    offset: u64,
    is_cut: bool,
}

impl Input {
    /// The longest packet, frame or line. tcpdump writes at most 256 KiB.
    pub const MAX_RECORD: usize = 16 << 20;

    /// Opens `path` and reads its first bytes. It may be a pipe.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut input = Self::new(files::open(path)?);
        input.read_more()?;
        if input.bytes().starts_with(&GZIP) {
            input = Self::new(flate2::read::MultiGzDecoder::new(input.into_reader()));
            input.read_more()?;
        }
        Ok(input)
    }

    /// The unread bytes as UTF-8, without a byte order mark.
    pub fn into_text(self) -> Self {
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let is_cut = self.is_cut;
        Self { is_cut, ..Self::new(decoder.strip_bom(true).build(self.into_reader())) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.window[self.start..]
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
        self.offset += len as u64;
    }

    /// False at the end of the file.
    pub fn read_more(&mut self) -> io::Result<bool> {
        self.window.drain(..std::mem::take(&mut self.start));
        let before = self.window.len();
        // Doubling keeps the search for the end of a long record linear.
        match self.source.by_ref().take(CHUNK.max(before) as u64).read_to_end(&mut self.window) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.is_cut = true,
            other => drop(other?),
        }
        Ok(self.window.len() > before)
    }

    /// Whether the gzip stream ended too soon.
    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    fn new(source: impl Read + Send + 'static) -> Self {
        Self { source: Box::new(source), window: Vec::new(), start: 0, offset: 0, is_cut: false }
    }

    fn into_reader(self) -> impl Read + Send {
        Cursor::new(self.bytes().to_vec()).chain(self.source)
    }
}
