//! Redis entries as the native protocol carries them, for a sidecar that speaks Redis to a resolver.

use crate::frame::{Body, FrameError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RedisKey<'a> {
    pub database: u8,
    /// At most 65,535 bytes. A node has a lower limit.
    pub bytes: &'a [u8],
}

/// What a Redis key holds. `B` holds bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<B> {
    pub bytes: B,
    /// At least 1, or `None` if it never expires.
    pub seconds_left: Option<u32>,
}

impl<'a> RedisKey<'a> {
    #[inline]
    pub(crate) fn read(body: &mut Body<'a>) -> Result<Self, FrameError> {
        let (database, len) = (body.u8()?, body.u16()?);
        Ok(Self { database, bytes: body.take(len.into())? })
    }

    #[inline]
    pub(crate) fn write(self, out: &mut Vec<u8>) {
        out.push(self.database);
        out.extend((self.bytes.len() as u16).to_be_bytes());
        out.extend_from_slice(self.bytes);
    }
}

impl<'a> Value<&'a [u8]> {
    #[inline]
    pub(crate) fn read(body: &mut Body<'a>) -> Result<Option<Self>, FrameError> {
        if body.0.is_empty() {
            return Ok(None);
        }
        let seconds_left = Some(body.u32()?).filter(|&seconds| seconds > 0);
        Ok(Some(Self { seconds_left, bytes: body.rest() }))
    }

    #[inline]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.seconds_left.unwrap_or(0).to_be_bytes());
        out.extend_from_slice(self.bytes);
    }
}
