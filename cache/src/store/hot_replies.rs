//! Keeps the finished replies of the most popular entries until the end of the second.
//!
//! Time counts in whole seconds, so until then a hit gives the same bytes, and copying them is
//! several times as quick as unpacking the entry. A reply is kept the second time that it is
//! offered, for as long as there is room. Nothing is ever replaced, so traffic without popular
//! keys costs only one look at the table.
//!
//! ```text
//! +------------+-----------------+-----+-------+---------+
//! | length u16 | expiry u32 or 0 | key | reply | padding |   to a multiple of 32 bytes
//! +------------+-----------------+-----+-------+---------+
//! ```
//!
//! The key's bytes are the caller's. They tell keys with the same hash apart.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::pages::prefetch;

const HEADER: usize = 6;
const UNIT: usize = 32;
/// The table has one slot for this many bytes of replies.
const BYTES_PER_SLOT: usize = 64;
/// A longer reply is mostly data that unpacking only copies.
const MAX_REPLY: usize = 512;
const MAX_KEY: usize = 64;
const MAX_RECORD: usize = HEADER + MAX_KEY + MAX_REPLY;

/// The replies get this share of the budget, up to the size of a core's cache.
const BUDGET_SHARE: usize = 128;
const MAX_BYTES: usize = 1 << 20;

const _: () = assert!(MAX_BYTES / UNIT <= u16::MAX as usize);

pub struct HotReplies {
    /// By the low bits of the hash.
    slots: Box<[Slot]>,
    /// Starts with one unused unit, so that 0 can mean no reply.
    records: Box<[u8]>,
    used: usize,
    /// The second that the slots are for, or `None` if they are all empty.
    second: Option<u32>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slot {
    tag: u16,
    /// Where the record starts, in units. 0 if the reply has been offered only once.
    unit: u16,
}

/// A reply that was found. It is good until the store next changes.
pub struct HotReply {
    bytes: Range<usize>,
    /// When a Redis entry expires, if it does.
    pub expires_at: Option<u32>,
}

impl HotReplies {
    pub fn new(budget: usize) -> Self {
        let bytes = 1 << (budget / BUDGET_SHARE).clamp(2 * MAX_RECORD, MAX_BYTES).ilog2();
        Self {
            slots: bytemuck::zeroed_slice_box(bytes / BYTES_PER_SLOT),
            records: bytemuck::zeroed_slice_box(bytes),
            used: UNIT,
            second: None,
        }
    }

    pub fn max_bytes(&self) -> usize {
        size_of_val(&*self.slots) + self.records.len()
    }

    #[inline]
    pub fn find<const N: usize>(&self, hash: u64, key: &[u8; N], now: u32) -> Option<HotReply> {
        let start = self.record_at(hash).filter(|_| self.second == Some(now))?;
        let (&[a, b, expiry @ ..], rest) = self.records[start..].split_first_chunk::<HEADER>()?;
        let (reply, len) = (start + HEADER + N, usize::from(u16::from_le_bytes([a, b])));
        let expires_at = Some(u32::from_le_bytes(expiry)).filter(|&second| second != 0);
        (rest.first_chunk() == Some(key))
            .then_some(HotReply { bytes: reply..reply + len, expires_at })
    }

    #[inline]
    pub fn bytes(&mut self, reply: &HotReply) -> &mut [u8] {
        &mut self.records[reply.bytes.clone()]
    }

    /// Offers a reply that stays right for the rest of the second, unless its entry changes.
    #[inline]
    pub fn offer<const N: usize>(
        &mut self,
        hash: u64,
        key: &[u8; N],
        reply: &[u8],
        expires_at: Option<u32>,
        now: u32,
    ) {
        const { assert!(N <= MAX_KEY) };
        if self.second != Some(now) {
            self.clear();
            self.second = Some(now);
        }
        if self.used + MAX_RECORD <= self.records.len() && reply.len() <= MAX_REPLY {
            self.note_or_keep(hash, key, reply, expires_at.unwrap_or(0));
        }
    }

    #[inline]
    pub(super) fn prefetch_slot(&self, hash: u64) {
        if self.used > UNIT {
            prefetch(bytemuck::bytes_of(&self.slots[self.index(hash)]), 0);
        }
    }

    /// Starts loading the reply that may be the hash's, and returns whether there is one.
    #[inline]
    pub(super) fn prefetch_reply(&self, hash: u64) -> bool {
        let start = self.record_at(hash);
        start.inspect(|start| {
            [0, 64, 128].iter().for_each(|at| prefetch(&self.records, start + at))
        });
        start.is_some()
    }

    /// Must be called when an entry with this hash is stored, moved or removed, or loses a hit.
    #[inline]
    pub(super) fn forget(&mut self, hash: u64) {
        if self.record_at(hash).is_some() {
            self.slots[self.index(hash)] = Slot::zeroed();
        }
    }

    #[cold]
    fn clear(&mut self) {
        if self.second.take().is_some() {
            self.slots.fill(Slot::zeroed());
            self.used = UNIT;
        }
    }

    #[inline(never)]
    fn note_or_keep(&mut self, hash: u64, key: &[u8], reply: &[u8], expiry: u32) {
        let (slot, tag) = (&mut self.slots[self.index(hash)], tag_of(hash));
        if slot.unit != 0 || std::mem::replace(&mut slot.tag, tag) != tag {
            return;
        }
        slot.unit = (self.used / UNIT) as u16;
        for part in [&(reply.len() as u16).to_le_bytes(), &expiry.to_le_bytes()[..], key, reply] {
            self.records[self.used..][..part.len()].copy_from_slice(part);
            self.used += part.len();
        }
        self.used = self.used.next_multiple_of(UNIT);
    }

    #[inline]
    fn record_at(&self, hash: u64) -> Option<usize> {
        let slot = (self.used > UNIT).then(|| self.slots[self.index(hash)])?;
        ((slot.tag == tag_of(hash)) & (slot.unit != 0)).then(|| usize::from(slot.unit) * UNIT)
    }

    #[inline]
    fn index(&self, hash: u64) -> usize {
        hash as usize & (self.slots.len() - 1)
    }
}

#[inline]
fn tag_of(hash: u64) -> u16 {
    (hash >> 16) as u16
}
