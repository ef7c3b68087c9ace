//! Decides when a popular answer is resolved again before it expires.

use crate::store::Meta;

/// By an entry's expiry class: the least lifetime, and how long before its end a refresh is due.
const CLASSES: [(u32, u32); 4] = [(0, 0), (8, 2), (64, 8), (256, 32)];

/// Earlier hits that make an entry worth refreshing.
const POPULAR_HITS: u8 = 2;

#[inline]
pub fn class_of(lifetime: u32) -> u8 {
    CLASSES[1..].iter().map(|&(least, _)| u8::from(lifetime >= least)).sum()
}

/// Whether an entry has expired, or is in the last seconds of its life.
#[inline]
pub fn is_near_its_end(meta: Meta, now: u32) -> bool {
    meta.deadline.saturating_sub(now) <= CLASSES[usize::from(meta.expiry_class & 3)].1
}

#[inline]
pub fn is_refresh_due(meta: Meta, now: u32) -> bool {
    meta.hits >= POPULAR_HITS && is_near_its_end(meta, now)
}
