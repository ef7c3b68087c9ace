//! What Unbound's `cachedb` module puts in its keys and values.
//!
//! A value is a DNS message and a trailer. A key is 64 upper-case hex digits: the SHA-256 of the
//! message's question and of Unbound's `secret-seed` setting.

use pith_protocol::dns::Question;
use sha2::block_api::compress256;
use sha2::{Digest as _, Sha256};

/// Unbound's `secret-seed`, unless its configuration sets another.
pub const DEFAULT_UNBOUND_SECRET: &[u8] = b"default";

pub type Digest = [u8; 32];

/// FIPS 180-4, section 5.3.3.
const SHA256_START: [u32; 8] = [
    0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A, 0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19,
];

/// The key under which Unbound stores the answer to a question.
#[inline]
pub fn key_digest(question: Question<'_>, secret: &[u8]) -> Digest {
    let name = question.name.as_bytes();
    let fixed = (u32::from(question.qtype) << 16 | u32::from(question.qclass)).to_be_bytes();
    let (mut block, len) = ([0; 64], name.len() + fixed.len() + secret.len());
    if len >= block.len() - size_of::<u64>() || question.name.may_have_uppercase() {
        let sha = question.name.with_lowercase(|name| Sha256::new_with_prefix(name));
        return sha.chain_update(fixed).chain_update(secret).finalize().into();
    }
    // Every hit computes this, and padding one block by hand is much quicker (FIPS 180-4, 5.1.1).
    block[..name.len()].copy_from_slice(name);
    block[name.len()..][..fixed.len()].copy_from_slice(&fixed);
    block[name.len() + fixed.len()..len].copy_from_slice(secret);
    block[len] = 0x80;
    block[56..].copy_from_slice(&(8 * len as u64).to_be_bytes());
    let mut state = SHA256_START;
    compress256(&mut state, &[block]);
    bytemuck::cast(state.map(u32::to_be_bytes))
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
