//! Cuts a byte stream into frames.
//!
//! ```text
//! 0        4        5      9
//! +--------+--------+------+------+
//! | length | opcode | id   | body |   big-endian; length counts what follows it
//! +--------+--------+------+------+
//! ```

use crate::SubnetError;
use crate::dns::DnsError;

/// Length, opcode and id.
pub const HEADER_LEN: usize = 9;
const LENGTH_LEN: usize = 4;

/// The largest length that a request may announce: a 65,535-byte message and any key fit.
pub const MAX_REQUEST: usize = 66_560;
/// The largest length that a reply may announce.
pub const MAX_REPLY: usize = 1 << 24;
/// The largest length that a connection's first frame may announce.
pub const MAX_HELLO: usize = 1024;

/// The stream cannot be followed past this point, so the connection must close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a frame announces {length} bytes but must have 5 to {limit}; is the peer speaking pith's protocol?"
)]
pub struct LengthError {
    pub length: usize,
    pub limit: usize,
}

/// One frame's content is wrong. The frames after it can still be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("opcode {opcode:#04x} is not known")]
    UnknownOpcode { opcode: u8 },
    #[error("the frame ends before its last field")]
    Cut,
    #[error("{count} bytes follow the frame's last field")]
    TrailingBytes { count: usize },
    #[error("{value} is not a valid value for {field}")]
    BadField { field: &'static str, value: u8 },
    #[error("the handshake does not start with \"pith\"")]
    BadMagic,
    #[error(
        "protocol version {version} is not supported; this side speaks version {}",
        crate::VERSION
    )]
    UnsupportedVersion { version: u8 },
    #[error("bad name: {0}")]
    Name(#[from] DnsError),
    #[error("bad subnet: {0}")]
    Subnet(#[from] SubnetError),
    #[error("a text field is not UTF-8")]
    BadText,
    #[error("the statistics cannot be decoded")]
    BadStats,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub opcode: u8,
    /// Chosen by the client, and repeated in the reply.
    pub id: u32,
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame that `input` starts with, or `None` if more of it has yet to arrive.
    #[inline]
    pub fn peek(input: &'a [u8], limit: usize) -> Result<Option<Self>, LengthError> {
        let Some((length, rest)) = input.split_first_chunk::<LENGTH_LEN>() else { return Ok(None) };
        let length = u32::from_be_bytes(*length) as usize;
        if !(HEADER_LEN - LENGTH_LEN..=limit).contains(&length) {
            return Err(LengthError { length, limit });
        }
        let frame = rest.get(..length).and_then(<[u8]>::split_first_chunk);
        Ok(frame.map(|(&[opcode, id @ ..], body): (&[u8; 5], _)| Self {
            opcode,
            id: u32::from_be_bytes(id),
            body,
        }))
    }

    /// How many bytes of the stream the frame takes.
    #[inline]
    pub fn wire_len(&self) -> usize {
        HEADER_LEN + self.body.len()
    }
}

/// Appends a frame. `body` appends the body and returns the opcode.
#[inline(always)]
pub(crate) fn write(id: u32, out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>) -> u8) {
    let start = out.len();
    out.extend([0; HEADER_LEN]);
    let opcode = body(out);
    let length = (out.len() - start - LENGTH_LEN) as u32;
    let header = &mut out[start..start + HEADER_LEN];
    header[..4].copy_from_slice(&length.to_be_bytes());
    header[4] = opcode;
    header[5..].copy_from_slice(&id.to_be_bytes());
}

/// The unread part of a frame's body.
pub(crate) struct Body<'a>(pub &'a [u8]);

impl<'a> Body<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], FrameError> {
        self.0.split_off(..len).ok_or(FrameError::Cut)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], FrameError> {
        let (head, rest) = self.0.split_first_chunk().ok_or(FrameError::Cut)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, FrameError> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, FrameError> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, FrameError> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, FrameError> {
        self.array().map(u64::from_be_bytes)
    }

    /// A byte in which only the `known` bits may be set.
    #[inline]
    pub fn flags(&mut self, field: &'static str, known: u8) -> Result<u8, FrameError> {
        match self.u8()? {
            value if value & !known == 0 => Ok(value),
            value => Err(FrameError::BadField { field, value }),
        }
    }

    /// A byte that numbers one of `choices`, counting from `first`.
    #[inline]
    pub fn choice<T: Copy>(
        &mut self,
        field: &'static str,
        first: u8,
        choices: &[T],
    ) -> Result<T, FrameError> {
        let value = self.u8()?;
        let choice = choices.get(usize::from(value.wrapping_sub(first)));
        choice.copied().ok_or(FrameError::BadField { field, value })
    }

    #[inline]
    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }

    pub fn text(&mut self, len: usize) -> Result<&'a str, FrameError> {
        str::from_utf8(self.take(len)?).map_err(|_| FrameError::BadText)
    }

    /// Passes `value` on if the whole body has been read.
    #[inline]
    pub fn finish<T>(self, value: T) -> Result<T, FrameError> {
        match self.0.len() {
            0 => Ok(value),
            count => Err(FrameError::TrailingBytes { count }),
        }
    }
}
