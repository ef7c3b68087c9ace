//! Domain names in uncompressed wire form. They compare and hash without regard to letter case.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use domain::base::name::FromStrError;

use super::{DnsError, POINTER};

/// A well-formed, uncompressed name of at most 255 bytes, root label included.
#[derive(Clone, Copy)]
pub struct Name<'a>(&'a [u8]);

impl<'a> Name<'a> {
    pub const MAX_LEN: usize = 255;
    pub const ROOT: Name<'static> = Name(&[0]);

    /// `wire` has been checked.
    #[inline(always)]
    pub(super) fn trusted(wire: &'a [u8]) -> Self {
        Self(wire)
    }

    /// Takes all of `wire` as one name.
    #[inline]
    pub fn new(wire: &'a [u8]) -> Result<Self, DnsError> {
        let name = Self::read(wire, 0)?;
        match wire.len() - name.0.len() {
            0 => Ok(name),
            count => Err(DnsError::TrailingBytes { count }),
        }
    }

    /// Reads the name that starts at `start`.
    #[inline]
    pub fn read(wire: &'a [u8], start: usize) -> Result<Self, DnsError> {
        let mut at = start;
        loop {
            match *wire.get(at).ok_or(DnsError::Cut { at: start })? {
                0 if at - start < Self::MAX_LEN => return Ok(Self(&wire[start..=at])),
                0 => return Err(DnsError::NameTooLong { at: start }),
                len @ 1..64 => at += 1 + usize::from(len),
                _ => return Err(DnsError::BadLabel { at }),
            }
        }
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// This name, then its parent, and so on down to the root.
    pub fn ancestors(self) -> impl Iterator<Item = Name<'a>> {
        std::iter::successors(Some(self), |name| match name.0[0] {
            0 => None,
            len => Some(Name(&name.0[1 + usize::from(len)..])),
        })
    }

    /// Whether this name is `zone` or lies under it.
    pub fn is_within(self, zone: Name<'_>) -> bool {
        self.ancestors().any(|ancestor| ancestor == zone)
    }

    /// Calls `read` with the name's bytes in lower case, copying them only if it must.
    #[inline(always)]
    pub fn with_lowercase<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        let copy;
        read(if self.may_have_uppercase() {
            copy = self.to_lowercase();
            copy.as_name().0
        } else {
            self.0
        })
    }

    /// A quick test, which a few characters besides the capitals pass too.
    #[inline(always)]
    pub fn may_have_uppercase(self) -> bool {
        #[inline(always)]
        fn in_range(bytes: &[u8], at: usize) -> u64 {
            let word = u64::from_ne_bytes(bytes[at..][..8].try_into().expect("8 bytes"));
            word & !(word << 1)
        }
        let Some(last) = self.0.len().checked_sub(8) else {
            return self.0.iter().any(u8::is_ascii_uppercase);
        };
        // Four overlapping words cover most names, with no loop whose end could be mispredicted.
        let mut found = in_range(self.0, 0)
            | in_range(self.0, last.min(8))
            | in_range(self.0, last.min(16))
            | in_range(self.0, last);
        if last > 24 {
            found = (24..last).step_by(8).fold(found, |found, at| found | in_range(self.0, at));
        }
        found & 0x4040_4040_4040_4040 != 0
    }

    /// Whether `wire` is this name, in any letter case.
    #[inline(always)]
    pub fn is_spelled_by(self, wire: &[u8]) -> bool {
        // A length byte is under 64, so it is never taken for a letter.
        self.0 == wire || self.0.eq_ignore_ascii_case(wire)
    }

    pub fn to_lowercase(self) -> NameBuf {
        let mut name = self.to_buf();
        name.bytes[..self.0.len()].make_ascii_lowercase();
        name
    }

    pub fn to_buf(self) -> NameBuf {
        let mut name = NameBuf::empty();
        name.push(self.0);
        name
    }
}

/// How many bytes the possibly compressed name at the start of `wire` takes there.
///
/// The name must be well formed, as those in a parsed message are.
#[inline]
pub fn spelled_len(wire: &[u8]) -> usize {
    let mut at = 0;
    loop {
        match wire[at] {
            0 => return at + 1,
            POINTER.. => return at + 2,
            len => at += 1 + usize::from(len),
        }
    }
}

impl PartialEq for Name<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.is_spelled_by(other.0)
    }
}

impl Eq for Name<'_> {}

impl Hash for Name<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.with_lowercase(|bytes| state.write(bytes));
    }
}

/// Zone-file form with a final dot. Bytes that are not printable ASCII are escaped.
impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = domain::base::Name::from_octets(self.0).map_err(|_| fmt::Error)?;
        write!(f, "{}", name.fmt_with_dot())
    }
}

impl fmt::Debug for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An owned [`Name`] that needs no allocation.
#[derive(Clone)]
pub struct NameBuf {
    len: u8,
    bytes: [u8; Name::MAX_LEN],
}

impl NameBuf {
    #[inline]
    pub fn as_name(&self) -> Name<'_> {
        Name(&self.bytes[..usize::from(self.len)])
    }

    /// Not a name until its root label has been pushed.
    pub(super) fn empty() -> Self {
        Self { len: 0, bytes: [0; Name::MAX_LEN] }
    }

    pub(super) fn push(&mut self, labels: &[u8]) {
        self.bytes[usize::from(self.len)..][..labels.len()].copy_from_slice(labels);
        self.len += labels.len() as u8;
    }
}

/// Reads zone-file form. The final dot is optional.
impl FromStr for NameBuf {
    type Err = FromStrError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = domain::base::Name::<Vec<u8>>::from_str(text)?;
        Ok(Name(name.as_slice()).to_buf())
    }
}

impl PartialEq for NameBuf {
    fn eq(&self, other: &Self) -> bool {
        self.as_name() == other.as_name()
    }
}

impl Eq for NameBuf {}

impl fmt::Display for NameBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_name().fmt(f)
    }
}

impl fmt::Debug for NameBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
