//! The reply to a list request.

use super::items;
use crate::RedisKey;
use crate::frame::{Body, FrameError};

/// Some of the entries that a purge would remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListPage<'a> {
    /// Where to go on from. 0 ends the list.
    pub cursor: u64,
    /// How many entries the node looked at for this page.
    pub visited: u32,
    /// How many the node holds.
    pub held: u64,
    /// For [`ListedEntry::all_in`].
    pub entries: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListedEntry<'a> {
    pub place: EntryPlace<'a>,
    pub freshness: Freshness,
    /// At most 65,535 bytes, and none for a Redis value that does not start with a DNS message.
    pub message: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryPlace<'a> {
    /// [`Key::of`](crate::Key::of) reads the rest of an answer's key from its message.
    Namespace(u32),
    Redis(RedisKey<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    SecondsLeft(u32),
    SecondsStale(u32),
    NoExpiry,
}

impl Freshness {
    /// Of an entry that is fresh until just before the second `stale_at`.
    pub fn at(now: u32, stale_at: Option<u32>) -> Self {
        match stale_at {
            Some(second) if second > now => Self::SecondsLeft(second - now),
            Some(second) => Self::SecondsStale(now - second),
            None => Self::NoExpiry,
        }
    }
}

impl<'a> ListPage<'a> {
    pub(crate) fn read(body: &mut Body<'a>) -> Result<Self, FrameError> {
        let (cursor, visited, held) = (body.u64()?, body.u32()?, body.u64()?);
        Ok(Self { cursor, visited, held, entries: items::checked(body, ListedEntry::read)? })
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.cursor.to_be_bytes());
        out.extend(self.visited.to_be_bytes());
        out.extend(self.held.to_be_bytes());
        out.extend_from_slice(self.entries);
    }
}

impl<'a> ListedEntry<'a> {
    /// Reads the entries of a [`ListPage`].
    pub fn all_in(bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        items::each(bytes, Self::read)
    }

    /// Appends the entry as a [`ListPage`] holds it.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self.place {
            EntryPlace::Namespace(namespace) => {
                out.push(0);
                out.extend(namespace.to_be_bytes());
            }
            EntryPlace::Redis(key) => {
                out.push(1);
                key.write(out);
            }
        }
        let (state, seconds) = match self.freshness {
            Freshness::SecondsLeft(seconds) => (0, seconds),
            Freshness::SecondsStale(seconds) => (1, seconds),
            Freshness::NoExpiry => (2, 0),
        };
        out.push(state);
        out.extend(seconds.to_be_bytes());
        out.extend((self.message.len() as u16).to_be_bytes());
        out.extend_from_slice(self.message);
    }

    fn read(body: &mut Body<'a>) -> Result<Self, FrameError> {
        let place = match body.flags("entry kind", 1)? {
            0 => EntryPlace::Namespace(body.u32()?),
            _ => EntryPlace::Redis(RedisKey::read(body)?),
        };
        let freshness = match (body.u8()?, body.u32()?) {
            (0, seconds) => Freshness::SecondsLeft(seconds),
            (1, seconds) => Freshness::SecondsStale(seconds),
            (2, _) => Freshness::NoExpiry,
            (value, _) => return Err(FrameError::BadField { field: "freshness", value }),
        };
        let len = body.u16()?;
        Ok(Self { place, freshness, message: body.take(len.into())? })
    }
}
