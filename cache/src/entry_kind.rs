//! Tells the two kinds of entry apart by their first byte.

/// Set in the first byte of a Redis entry, and clear in that of an answer.
pub const REDIS_BIT: u8 = 0x80;

#[inline]
pub fn is_redis(body: &[u8]) -> bool {
    body[0] & REDIS_BIT != 0
}
