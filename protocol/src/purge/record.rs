//! One purge as nodes log it and clients pass it on.
//!
//! ```text
//! 0      8        16        17         18
//! +------+--------+---------+----------+--------+---------+
//! | time | random | horizon | len of   | author | targets |   big-endian
//! |      |        | (0, 1)  | author   |        |         |
//! +------+--------+---------+----------+--------+---------+
//! ```

use std::fmt;
use std::sync::Arc;

use super::Purge;
use crate::frame::{Body, FrameError};

const HORIZON_AT: usize = 16;
const AUTHOR_AT: usize = 18;

/// The same on every node. Ids sort by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PurgeId {
    /// When the purge was made, in milliseconds since the Unix epoch.
    pub unix_millis: u64,
    pub random: u64,
}

/// A well-formed record with at least one target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PurgeRecord<'a>(&'a [u8]);

/// An owned [`PurgeRecord`], which is cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct PurgeRecordBuf(Arc<[u8]>);

impl<'a> PurgeRecord<'a> {
    /// Small enough for one request. A longer list of names becomes several records.
    pub const MAX_LEN: usize = 65_535;

    pub fn new(bytes: &'a [u8]) -> Result<Self, FrameError> {
        if bytes.len() > Self::MAX_LEN {
            return Err(FrameError::TrailingBytes { count: bytes.len() - Self::MAX_LEN });
        }
        let mut body = Body(bytes);
        body.take(HORIZON_AT)?;
        body.flags("horizon", 1)?;
        let author_len = body.u8()?;
        body.text(author_len.into())?;
        Purge::read(&mut body)?;
        while !body.0.is_empty() {
            Purge::read(&mut body)?;
        }
        Ok(Self(bytes))
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn id(self) -> PurgeId {
        let word = |at: usize| u64::from_be_bytes(*self.0[at..].first_chunk().expect("checked"));
        PurgeId { unix_millis: word(0), random: word(8) }
    }

    /// Whether it stands for all the purges up to its id, which a full log has dropped. Whoever
    /// lacks them must purge everything.
    pub fn is_horizon(self) -> bool {
        self.0[HORIZON_AT] != 0
    }

    /// Who made the purge, in their own words. Escape it before you print it.
    pub fn author(self) -> &'a str {
        str::from_utf8(&self.0[AUTHOR_AT..self.targets_at()]).expect("checked")
    }

    pub fn targets(self) -> impl Iterator<Item = Purge<'a>> {
        let mut body = Body(&self.0[self.targets_at()..]);
        std::iter::from_fn(move || Purge::read(&mut body).ok())
    }

    pub fn to_buf(self) -> PurgeRecordBuf {
        PurgeRecordBuf(self.0.into())
    }

    fn targets_at(self) -> usize {
        AUTHOR_AT + usize::from(self.0[AUTHOR_AT - 1])
    }
}

impl PurgeRecordBuf {
    /// A record of one target. `author` is cut to 255 bytes.
    pub fn new(id: PurgeId, author: &str, target: Purge<'_>) -> Self {
        Self::take(id, author, &mut &[target][..])
    }

    /// A record of as many of `targets` as fit, which are taken off its front.
    ///
    /// # Panics
    /// If there is no target.
    pub fn take(id: PurgeId, author: &str, targets: &mut &[Purge<'_>]) -> Self {
        assert!(!targets.is_empty(), "a purge needs a target");
        let author = &author[..author.floor_char_boundary(u8::MAX.into())];
        let mut bytes = [id.unix_millis, id.random].map(u64::to_be_bytes).concat();
        bytes.extend([0, author.len() as u8]);
        bytes.extend_from_slice(author.as_bytes());
        while let Some((target, rest)) = targets.split_first() {
            let len = bytes.len();
            target.write(&mut bytes);
            if bytes.len() > PurgeRecord::MAX_LEN {
                bytes.truncate(len);
                break;
            }
            *targets = rest;
        }
        Self(bytes.into())
    }

    pub(super) fn horizon(id: PurgeId) -> Self {
        let mut bytes = Self::new(id, "", Purge::All).0.to_vec();
        bytes[HORIZON_AT] = 1;
        Self(bytes.into())
    }

    pub fn as_record(&self) -> PurgeRecord<'_> {
        PurgeRecord(&self.0)
    }
}

impl fmt::Display for PurgeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:016x}", self.unix_millis, self.random)
    }
}

/// The first few targets, for a log line: `zone a.test., name b.test. and 98 more`.
impl fmt::Display for PurgeRecord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        for (index, target) in self.targets().take(SHOWN).enumerate() {
            write!(f, "{}{target}", if index > 0 { ", " } else { "" })?;
        }
        match self.targets().skip(SHOWN).count() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

impl fmt::Debug for PurgeRecord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {:?}: {self}", self.id(), self.author())
    }
}

impl fmt::Debug for PurgeRecordBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.as_record(), f)
    }
}
