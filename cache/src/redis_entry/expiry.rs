//! When a Redis entry ends.
//!
//! A value of Unbound's has two ends: the one in its trailer, after which it is stale, and the
//! key's own expiry. The key's usually follows from the trailer's. Then the entry's deadline is the
//! trailer's, and its expiry class says how much longer the key lasts. Otherwise the deadline is
//! the key's, and the trailer's takes the last four bytes of the body.

use super::key::Form;
use crate::piece::Body;
use crate::store::{Meta, NEVER, Times};

/// The expiry class of an entry whose deadline is the key's.
const KEY_DEADLINE: u8 = 0;
/// For the other classes: how much longer the key lasts. These are what Unbound chooses.
const KEPT_FOR: [u32; 4] = [0, NEVER, 86_400, 0];

/// The body and deadline to store for a newly packed entry.
#[inline]
pub fn stored_form(packed: Body<'_>, expires_at: Option<u32>, hits: u8) -> (Body<'_>, Meta) {
    let key_deadline = expires_at.map_or(NEVER, |second| second.min(NEVER - 1));
    if let Some((bytes, deadline)) = split_trailer_expiry(packed.bytes)
        && let Some(expiry_class) = (1..4).find(|&class| gone_at(deadline, class) == key_deadline)
    {
        return (Body { bytes, ..packed }, Meta { deadline, hits, expiry_class });
    }
    (packed, Meta { deadline: key_deadline, hits, expiry_class: KEY_DEADLINE })
}

/// The body without the trailer's expiry, and that expiry, which is never if there is no trailer.
#[inline]
pub fn take_trailer_expiry(body: &[u8], meta: Meta) -> (&[u8], u32) {
    match meta.expiry_class {
        KEY_DEADLINE => split_trailer_expiry(body).unwrap_or((body, NEVER)),
        _ => (body, meta.deadline),
    }
}

#[inline]
pub fn times_of(body: &[u8], meta: Meta) -> Times {
    let gone_at = gone_at(meta.deadline, meta.expiry_class);
    Times { stale_at: take_trailer_expiry(body, meta).1.min(gone_at), gone_at }
}

/// The second at which the key expires, if it does.
#[inline]
pub fn expiry_of(meta: Meta) -> Option<u32> {
    Some(gone_at(meta.deadline, meta.expiry_class)).filter(|&second| second != NEVER)
}

#[inline]
fn gone_at(deadline: u32, expiry_class: u8) -> u32 {
    deadline.saturating_add(KEPT_FOR[usize::from(expiry_class & 3)])
}

#[inline]
fn split_trailer_expiry(body: &[u8]) -> Option<(&[u8], u32)> {
    let (body, expiry) = body.split_last_chunk().filter(|_| Form::of(body).has_trailer())?;
    Some((body, u32::from_be_bytes(*expiry)))
}
