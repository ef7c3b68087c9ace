//! What answers and Redis entries have in common: a first byte that tells them apart, and packed
//! records.

use crate::pack::{Packed, Reader, Symbols};
use crate::piece::{Body, Piece};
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
    let shared = |piece| Reader(entry.shared(piece));
    Packed { own, shared_names: shared(Piece::Names), shared_soa: shared(Piece::Soa) }
}

/// Where an entry's question name starts, when `own` is its body from that point.
#[inline]
pub fn packed_question<'a>(entry: Entry<'a>, own: Reader<'a>) -> Reader<'a> {
    Some(Reader(entry.shared(Piece::Names))).filter(|shared| !shared.0.is_empty()).unwrap_or(own)
}

/// Whether a stored entry has the same question name as a newly packed one. `theirs` and `ours` are
/// their bodies from that point. A name has only one packed form.
#[inline]
pub fn has_same_name(
    stored: Entry<'_>,
    theirs: Reader<'_>,
    new: Body<'_>,
    mut ours: Reader<'_>,
) -> bool {
    let name = match new.spans.first() {
        Some(span) => &new.bytes[span.range()],
        None => Symbols::built_in().split_off_question(&mut ours),
    };
    packed_question(stored, theirs).0.starts_with(name)
}
