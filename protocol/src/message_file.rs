//! Message files: DNS messages, each after a 2-byte big-endian length, as on TCP.

use std::io::{self, BufRead};

/// Appends one message of at most 65,535 bytes.
#[inline]
pub fn write(message: &[u8], out: &mut Vec<u8>) {
    let len = u16::try_from(message.len()).expect("a DNS message has at most 65,535 bytes");
    out.extend(len.to_be_bytes());
    out.extend_from_slice(message);
}

/// Takes the first message off `bytes`, if all of it is there.
#[inline]
pub fn split<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (len, rest) = bytes.split_first_chunk()?;
    let message;
    (message, *bytes) = rest.split_at_checked(u16::from_be_bytes(*len).into())?;
    Some(message)
}

/// The whole messages in `bytes`.
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || split(&mut bytes))
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(
        "the file ends inside the message at byte {offset}: it is cut short, or is not a message file"
    )]
    Cut { offset: u64 },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Streams a message file.
pub struct Reader<R> {
    input: R,
    message: Vec<u8>,
    offset: u64,
}

impl<R: BufRead> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, message: Vec::new(), offset: 0 }
    }

    /// The next message, or `None` at the end of the file.
    pub fn next_message(&mut self) -> Result<Option<&[u8]>, ReadError> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut len = [0; 2];
        let read = self.input.read_exact(&mut len).and_then(|()| {
            self.message.resize(u16::from_be_bytes(len).into(), 0);
            self.input.read_exact(&mut self.message)
        });
        read.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => ReadError::Cut { offset: self.offset },
            _ => error.into(),
        })?;
        self.offset += 2 + self.message.len() as u64;
        Ok(Some(&self.message))
    }

    /// How many bytes of the file have been read.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}
