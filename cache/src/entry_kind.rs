//! What answers and Redis entries have in common: a first byte that tells them apart, and packed
//! records.

use crate::pack::{Packed, Reader};
use crate::piece::Piece;
use crate::store::Entry;

/// Set in the first byte of a Redis entry, and clear in that of an answer.
pub const REDIS_BIT: u8 = 0x80;

#[inline]
pub fn is_redis(body: &[u8]) -> bool {
    body[0] & REDIS_BIT != 0
}

/// What is left of an entry to unpack, when `own` is what is left of its body.
#[inline]
pub fn packed<'a>(entry: Entry<'a>, own: Reader<'a>) -> Packed<'a> {
    let [shared_names, shared_soa] =
        [Piece::Names, Piece::Soa].map(|piece| Reader(entry.shared(piece)));
    Packed { own, shared_names, shared_soa }
}

/// Where an entry's question name starts, when `own` is its body from that point.
#[inline]
pub fn packed_question<'a>(entry: Entry<'a>, own: Reader<'a>) -> Reader<'a> {
    Some(Reader(entry.shared(Piece::Names))).filter(|shared| !shared.0.is_empty()).unwrap_or(own)
}
