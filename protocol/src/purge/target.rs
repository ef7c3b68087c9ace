//! Which entries a purge of one name or zone covers.

use std::fmt;
use std::ops::AddAssign;

use crate::dns::{Message, Name, NameBuf, rtype};
use crate::frame::{Body, FrameError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purge<'a> {
    All,
    /// Exactly this name.
    Name(Name<'a>),
    /// This name and every name under it.
    Zone(Name<'a>),
}

/// An owned [`Purge`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PurgeBuf {
    All,
    Name(NameBuf),
    Zone(NameBuf),
}

impl PurgeBuf {
    pub fn as_purge(&self) -> Purge<'_> {
        match self {
            Self::All => Purge::All,
            Self::Name(name) => Purge::Name(name.as_name()),
            Self::Zone(zone) => Purge::Zone(zone.as_name()),
        }
    }
}

impl<'a> Purge<'a> {
    pub(crate) fn read(body: &mut Body<'a>) -> Result<Self, FrameError> {
        let kind = match body.u8()? {
            0 => return Ok(Self::All),
            1 => Self::Name,
            2 => Self::Zone,
            value => return Err(FrameError::BadField { field: "purge kind", value }),
        };
        let name = Name::read(body.0, 0)?;
        body.take(name.as_bytes().len())?;
        Ok(kind(name))
    }

    pub(crate) fn write(self, out: &mut Vec<u8>) {
        let (kind, name) = match self {
            Self::All => (0, &[][..]),
            Self::Name(name) => (1, name.as_bytes()),
            Self::Zone(zone) => (2, zone.as_bytes()),
        };
        out.push(kind);
        out.extend_from_slice(name);
    }

    pub fn to_buf(self) -> PurgeBuf {
        match self {
            Self::All => PurgeBuf::All,
            Self::Name(name) => PurgeBuf::Name(name.to_buf()),
            Self::Zone(zone) => PurgeBuf::Zone(zone.to_buf()),
        }
    }

    /// Whether the question, a record's owner, or a CNAME or DNAME target matches.
    pub fn covers(&self, message: &Message<'_>) -> bool {
        self.may_cover(message.as_bytes()) && Self::any_name(message, |name| self.matches(name))
    }

    /// A quick test that needs no parsing: however a name is compressed, its first label is whole.
    pub fn may_cover(&self, wire: &[u8]) -> bool {
        let (Self::Name(name) | Self::Zone(name)) = self else { return true };
        let label = &name.as_bytes()[..=name.as_bytes()[0].into()];
        memchr::memchr_iter(label[0], wire).any(|at| {
            wire.get(at..at + label.len()).is_some_and(|found| found.eq_ignore_ascii_case(label))
        })
    }

    /// Whether `matches` holds for any of the names that a purge looks at.
    #[inline]
    pub fn any_name(message: &Message<'_>, mut matches: impl FnMut(Name<'_>) -> bool) -> bool {
        let mut checked_owner: &[u8] = b"\xC0\x0C";
        matches(message.question().name)
            || message.records().iter().filter(|record| record.rtype != rtype::OPT).any(|record| {
                let owner = &message.as_bytes()[record.owner_span()];
                let is_new = std::mem::replace(&mut checked_owner, owner) != owner;
                let is_alias = matches!(record.rtype, rtype::CNAME | rtype::DNAME);
                (is_new && matches(message.owner(record).as_name()))
                    || (is_alias
                        && message.target(record).is_some_and(|target| matches(target.as_name())))
            })
    }

    pub fn matches(&self, name: Name<'_>) -> bool {
        match *self {
            Self::All => true,
            Self::Name(purged) => name == purged,
            Self::Zone(zone) => name.is_within(zone),
        }
    }
}

/// `all`, `name a.test.` or `zone test.`
impl fmt::Display for Purge<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Name(name) => write!(f, "name {name}"),
            Self::Zone(zone) => write!(f, "zone {zone}"),
        }
    }
}

/// What a purge did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Purged {
    pub removed: u64,
    /// Redis values that were kept because they hold no DNS message to inspect.
    pub opaque: u64,
}

impl AddAssign for Purged {
    fn add_assign(&mut self, other: Self) {
        self.removed += other.removed;
        self.opaque += other.opaque;
    }
}
