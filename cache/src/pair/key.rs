//! The start of a pair's entry.
//!
//! ```text
//! bit 7     6      4          0
//! +---+--------+------+----------+------------------------------------+
//! | 1 | digest | form | database | 32 bytes, or a length and the key  |
//! +---+--------+------+----------+------------------------------------+
//! ```

use std::hash::{BuildHasher, Hasher};

use super::Form;
use crate::pack::{Reader, Writer};

/// As many as Redis has by default.
pub const DATABASES: usize = 16;
pub const MAX_PAIR_KEY: usize = 4096;

const PAIR: u8 = 0x80;
const DIGEST: u8 = 0x40;
const FORM_SHIFT: u8 = 4;
const FORM: u8 = 3 << FORM_SHIFT;
const DATABASE: u8 = DATABASES as u8 - 1;

const DIGEST_LEN: usize = 32;

/// A key in one of the databases.
#[derive(Clone, Copy)]
pub struct PairKey<'a> {
    database: u8,
    bytes: &'a [u8],
    /// What the key spells, if it is 64 upper-case hex digits as Unbound's are.
    digest: Option<[u8; DIGEST_LEN]>,
}

impl<'a> PairKey<'a> {
    /// # Panics
    /// If `database` is not below [`DATABASES`].
    #[inline]
    pub fn new(database: u8, bytes: &'a [u8]) -> Self {
        assert!(usize::from(database) < DATABASES);
        Self { database, bytes, digest: bytes.try_into().ok().and_then(from_upper_hex) }
    }

    /// Which of `shards` shards holds the key. It is not the same from one version to the next.
    #[inline]
    pub fn shard(&self, shards: usize) -> usize {
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        self.stored().write_to(&mut hasher);
        pith_protocol::route::Route(hasher.finish()).shard(shards)
    }

    #[inline(always)]
    pub(super) fn stored(&self) -> StoredKey<'_> {
        match &self.digest {
            Some(digest) => StoredKey { tag: PAIR | DIGEST | self.database, bytes: digest },
            None => StoredKey { tag: PAIR | self.database, bytes: self.bytes },
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StoredKey<'a> {
    /// The first byte, without the form.
    tag: u8,
    bytes: &'a [u8],
}

impl<'a> StoredKey<'a> {
    #[inline(always)]
    pub fn read(packed: &mut Reader<'a>) -> (Self, Form) {
        let first = packed.u8();
        let len = if first & DIGEST == 0 { packed.varint() as usize } else { DIGEST_LEN };
        let form = Form::ALL[usize::from((first & FORM) >> FORM_SHIFT)];
        (Self { tag: first & !FORM, bytes: packed.slice(len) }, form)
    }

    #[inline(always)]
    pub fn write(&self, form: Form, out: &mut Writer<'_>) {
        out.u8(self.tag | (form as u8) << FORM_SHIFT);
        if self.tag & DIGEST == 0 {
            out.varint(self.bytes.len() as u32);
        }
        out.slice(self.bytes);
    }

    #[inline(always)]
    pub fn write_to(&self, hasher: &mut impl Hasher) {
        hasher.write(self.bytes);
        hasher.write_u128(self.tag.into());
    }

    /// Whether `body` is this key's entry.
    #[inline(always)]
    pub fn starts(&self, body: &[u8]) -> bool {
        database_of(body).is_some() && StoredKey::read(&mut Reader(body)).0 == *self
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The key as its client spelled it.
    pub fn spell<'b>(&self, hex: &'b mut [u8; 2 * DIGEST_LEN]) -> &'b [u8]
    where
        'a: 'b,
    {
        if self.tag & DIGEST == 0 {
            return self.bytes;
        }
        for (digits, byte) in hex.chunks_exact_mut(2).zip(self.bytes) {
            digits.copy_from_slice(
                &[byte >> 4, byte & 0xF].map(|digit| b"0123456789ABCDEF"[usize::from(digit)]),
            );
        }
        hex
    }
}

/// The database of an entry that is a pair.
#[inline(always)]
pub fn database_of(body: &[u8]) -> Option<u8> {
    (body[0] & PAIR != 0).then_some(body[0] & DATABASE)
}

/// Libraries take either letter case, which would give two keys one digest. These loops have no
/// branches, so they compile to vector code.
#[inline]
fn from_upper_hex(hex: &[u8; 2 * DIGEST_LEN]) -> Option<[u8; DIGEST_LEN]> {
    let all_valid = hex.iter().fold(true, |valid, digit| {
        valid & (digit.is_ascii_digit() | (digit.wrapping_sub(b'A') < 6))
    });
    let mut digest = [0; DIGEST_LEN];
    for (byte, &digits) in digest.iter_mut().zip(hex.as_chunks().0) {
        let digits = u16::from_le_bytes(digits);
        let values = (digits & 0x0F0F) + (digits >> 6 & 0x0101) * 9;
        *byte = (values << 4 | values >> 8) as u8;
    }
    all_valid.then_some(digest)
}
