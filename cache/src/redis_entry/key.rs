//! A Redis key, and the start of its entry.
//!
//! ```text
//! bit 7     6      4          0
//! +---+--------+------+----------+-----------------------------------------------+
//! | 1 | digest | form | database | 32 bytes, or a length and the key, or nothing |
//! +---+--------+------+----------+-----------------------------------------------+
//! ```

use super::unbound::{Digest, from_upper_hex};
use crate::entry_kind::REDIS_BIT;
use crate::pack::{Reader, Writer};

/// As many as Redis has by default.
pub const DATABASES: usize = 16;
pub const MAX_REDIS_KEY: usize = 4096;

const IS_DIGEST: u8 = 0x40;
const FORM_SHIFT: u8 = 4;
const FORM: u8 = 3 << FORM_SHIFT;
const DATABASE: u8 = DATABASES as u8 - 1;

/// A key in one of the databases.
#[derive(Clone, Copy)]
pub struct RedisKey<'a> {
    database: u8,
    bytes: &'a [u8],
    /// What the key spells, if it is 64 upper-case hex digits as Unbound's are.
    digest: Option<Digest>,
}

impl<'a> RedisKey<'a> {
    /// # Panics
    /// If `database` is not below [`DATABASES`].
    #[inline]
    pub fn new(database: u8, bytes: &'a [u8]) -> Self {
        assert!(usize::from(database) < DATABASES);
        Self { database, bytes, digest: bytes.try_into().ok().and_then(from_upper_hex) }
    }

    /// The key as it was given.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub(super) fn compact(&self) -> CompactKey<'_> {
        match &self.digest {
            Some(digest) => {
                CompactKey { tag: REDIS_BIT | IS_DIGEST | self.database, bytes: digest }
            }
            None => CompactKey { tag: REDIS_BIT | self.database, bytes: self.bytes },
        }
    }
}

/// How an entry holds its value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// As it came, because it does not start with a DNS message.
    Opaque,
    Message,
    /// A message with Unbound's trailer.
    WithTrailer,
    /// The same, under the key that Unbound derives from its question. The key is not stored.
    WithDerivedKey,
}

impl Form {
    #[inline]
    pub fn of(body: &[u8]) -> Self {
        [Self::Opaque, Self::Message, Self::WithTrailer, Self::WithDerivedKey]
            [usize::from((body[0] & FORM) >> FORM_SHIFT)]
    }

    #[inline]
    pub fn has_trailer(self) -> bool {
        matches!(self, Self::WithTrailer | Self::WithDerivedKey)
    }
}

/// A key as it is hashed and stored: hex digits have become bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CompactKey<'a> {
    /// The entry's first byte, without the form.
    pub tag: u8,
    pub bytes: &'a [u8],
}

impl<'a> CompactKey<'a> {
    /// A derived key comes back with no bytes.
    #[inline]
    pub fn read(packed: &mut Reader<'a>) -> Self {
        let (form, first) = (Form::of(packed.0), packed.u8());
        let len = match form {
            Form::WithDerivedKey => 0,
            _ if first & IS_DIGEST != 0 => size_of::<Digest>(),
            _ => packed.varint() as usize,
        };
        Self { tag: first & !FORM, bytes: packed.slice(len) }
    }

    #[inline]
    pub fn write(&self, form: Form, out: &mut Writer<'_>) {
        out.u8(self.tag | (form as u8) << FORM_SHIFT);
        if !self.is_digest() {
            out.varint(self.bytes.len() as u32);
        }
        if form != Form::WithDerivedKey {
            out.slice(self.bytes);
        }
    }

    #[inline]
    pub fn is_digest(&self) -> bool {
        self.tag & IS_DIGEST != 0
    }
}

#[inline]
pub fn database_of(body: &[u8]) -> u8 {
    body[0] & DATABASE
}
