//! The reply to a watch request.

use super::items;
use crate::dns::Name;
use crate::frame::{Body, FrameError};

const HAS_GAP: u8 = 1;
const HAS_MORE: u8 = 2;

/// Samples of a node's lookups, in the order in which it took them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SamplePage<'a> {
    /// Where to go on from.
    pub cursor: u64,
    /// Some samples before these were dropped, because the watcher was too slow.
    pub has_gap: bool,
    /// The node has further samples now.
    pub has_more: bool,
    /// For [`Sample::all_in`].
    pub samples: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample<'a> {
    pub event: Event,
    /// How many such events it stands for.
    pub weight: u32,
    /// The question's name. A Redis key that misses, or that holds no DNS message, has none.
    pub name: Option<Name<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A lookup found a positive answer, fresh or stale.
    Hit,
    /// A lookup found NXDOMAIN or NODATA.
    NegativeHit,
    Miss,
    /// The answer that was stored after a miss is negative.
    NegativeFill,
    /// The value that was stored after a Redis miss has given that miss its name.
    MissNamed,
}

impl<'a> SamplePage<'a> {
    pub(crate) fn read(body: &mut Body<'a>) -> Result<Self, FrameError> {
        let (cursor, flags) = (body.u64()?, body.flags("sample flags", HAS_GAP | HAS_MORE)?);
        Ok(Self {
            cursor,
            has_gap: flags & HAS_GAP != 0,
            has_more: flags & HAS_MORE != 0,
            samples: items::checked(body, Sample::read)?,
        })
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.cursor.to_be_bytes());
        out.push((u8::from(self.has_gap) * HAS_GAP) | (u8::from(self.has_more) * HAS_MORE));
        out.extend_from_slice(self.samples);
    }
}

impl<'a> Sample<'a> {
    /// Reads the samples of a [`SamplePage`].
    pub fn all_in(bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        items::each(bytes, Self::read)
    }

    /// How many bytes [`write`](Self::write) appends.
    pub fn wire_len(&self) -> usize {
        6 + self.name_bytes().len()
    }

    /// Appends the sample as a [`SamplePage`] holds it.
    pub fn write(&self, out: &mut Vec<u8>) {
        let [a, b, c, d] = self.weight.to_be_bytes();
        out.extend([self.event as u8, a, b, c, d, self.name_bytes().len() as u8]);
        out.extend_from_slice(self.name_bytes());
    }

    fn name_bytes(&self) -> &'a [u8] {
        self.name.map_or(&[], Name::as_bytes)
    }

    fn read(body: &mut Body<'a>) -> Result<Self, FrameError> {
        use Event::*;
        let event = body.choice("event", 0, &[Hit, NegativeHit, Miss, NegativeFill, MissNamed])?;
        let weight = body.u32()?;
        let name = match body.u8()? {
            0 => None,
            len => Some(Name::new(body.take(len.into())?)?),
        };
        Ok(Self { event, weight, name })
    }
}
