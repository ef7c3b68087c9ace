//! What Unbound's `cachedb` module puts in its keys and values.
//!
//! A value is a DNS message and a trailer. A key is 64 upper-case hex digits: the SHA-256 of the
//! message's question and of Unbound's `secret-seed` setting.

use pith_protocol::dns::Question;
use sha2::{Digest as _, Sha256};

/// Unbound's `secret-seed`, unless its configuration sets another.
pub const DEFAULT_UNBOUND_SECRET: &[u8] = b"default";

pub type Digest = [u8; 32];

/// The key under which Unbound stores the answer to a question.
#[inline]
pub fn key_digest(question: Question<'_>, secret: &[u8]) -> Digest {
    let mut sha = Sha256::new();
    question.name.with_lowercase(|name| sha.update(name));
    sha.update((u32::from(question.qtype) << 16 | u32::from(question.qclass)).to_be_bytes());
    sha.update(secret);
    sha.finalize().into()
}

/// The end of a value: when it was stored and when it expires, as two big-endian u64s.
#[derive(Clone, Copy)]
pub struct Trailer {
    pub expires_at: u32,
    /// How much earlier the value was stored, modulo 2³².
    pub lifetime: u32,
}

impl Trailer {
    pub const LEN: usize = 16;

    /// Reads all that follows a value's message.
    #[inline]
    pub fn read(tail: &[u8]) -> Option<Self> {
        let both = u128::from_be_bytes(tail.try_into().ok()?);
        let (stored_at, expires_at) =
            (u32::try_from(both >> 64).ok()?, u32::try_from(both as u64).ok()?);
        Some(Self { expires_at, lifetime: expires_at.wrapping_sub(stored_at) })
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let stored_at = self.expires_at.wrapping_sub(self.lifetime);
        (u128::from(stored_at) << 64 | u128::from(self.expires_at)).to_be_bytes()
    }
}

/// Libraries take either letter case, which would give two keys one digest. These loops have no
/// branches, so they compile to vector code.
#[inline]
pub fn from_upper_hex(hex: &[u8; 64]) -> Option<Digest> {
    let all_valid = hex.iter().fold(true, |valid, digit| {
        valid & (digit.is_ascii_digit() | (digit.wrapping_sub(b'A') < 6))
    });
    let mut digest = Digest::default();
    for (byte, &digits) in digest.iter_mut().zip(hex.as_chunks().0) {
        let digits = u16::from_le_bytes(digits);
        let values = (digits & 0x0F0F) + (digits >> 6 & 0x0101) * 9;
        *byte = (values << 4 | values >> 8) as u8;
    }
    all_valid.then_some(digest)
}

pub fn to_upper_hex(digest: &[u8], hex: &mut [u8; 64]) {
    for (digits, byte) in hex.as_chunks_mut().0.iter_mut().zip(digest) {
        *digits = [byte >> 4, byte & 0xF].map(|digit| b"0123456789ABCDEF"[usize::from(digit)]);
    }
}
