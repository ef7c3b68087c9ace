//! A window that slides over a file's bytes, after any compression has been undone.

use std::io::{self, Cursor, ErrorKind, Read};
use std::path::Path;

use super::compression::Compression;
use crate::files;

const CHUNK: usize = 1 << 18;

pub struct Input {
    reader: Box<dyn Read + Send>,
    window: Vec<u8>,
    start: usize,
    offset: u64,
    fault: Option<String>,
}

impl Input {
    /// The longest packet, frame or line. tcpdump writes at most 256 KiB.
    pub const MAX_RECORD: usize = 16 << 20;

    /// Opens `path` and reads its first bytes. It may be a pipe.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut input = Self::new(files::open(path)?);
        input.read_more()?;
        if let Some(compression) = Compression::of(input.bytes()) {
            input = Self::new(compression.undo(input.into_reader()));
            input.read_more()?;
        }
        Ok(input)
    }

    /// The unread bytes as UTF-8, without a byte order mark.
    pub fn into_text(self) -> io::Result<Self> {
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let fault = self.fault.clone();
        let mut text =
            Self { fault, ..Self::new(decoder.strip_bom(true).build(self.into_reader())) };
        text.read_more()?;
        Ok(text)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.window[self.start..]
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
        self.offset += len as u64;
    }

    /// False at the end of the file, or of the part that can be decompressed.
    pub fn read_more(&mut self) -> io::Result<bool> {
        self.window.drain(..std::mem::take(&mut self.start));
        let before = self.window.len();
        // Doubling keeps the search for the end of a long record linear.
        let mut reader = self.reader.by_ref().take(CHUNK.max(before) as u64);
        if let Err(error) = reader.read_to_end(&mut self.window) {
            self.fault = Some(match error.kind() {
                _ if error.raw_os_error().is_some() => return Err(error),
                ErrorKind::UnexpectedEof => "is cut short".into(),
                _ => format!("cannot be decompressed ({error})"),
            });
            self.reader = Box::new(io::empty());
        }
        Ok(self.window.len() > before)
    }

    /// Why decompression stopped early, in words that follow "the file".
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    fn new(reader: impl Read + Send + 'static) -> Self {
        Self { reader: Box::new(reader), window: Vec::new(), start: 0, offset: 0, fault: None }
    }

    fn into_reader(self) -> impl Read + Send {
        Cursor::new(self.bytes().to_vec()).chain(self.reader)
    }
}
