//! Remembers the hashes of entries that left probation without a hit.
//!
//! One that is stored again soon after was popular after all, only less so than probation is long.
//! Without this, entries that were popular once would never have to make room for it.

use super::pages::prefetch;

/// One fingerprint to a slot. A newer one takes the older one's place.
pub struct Ghosts {
    /// Empty until the first eviction.
    slots: Box<[u16]>,
    len: usize,
}

impl Ghosts {
    pub fn new(bytes: usize) -> Self {
        Self { slots: Box::default(), len: bytes / size_of::<u16>() }
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        if !self.slots.is_empty() {
            prefetch(bytemuck::cast_slice(&self.slots), self.slot(hash) * size_of::<u16>());
        }
    }

    #[inline(always)]
    pub fn add(&mut self, hash: u64) {
        if self.slots.is_empty() {
            self.slots = bytemuck::zeroed_slice_box(self.len);
        }
        self.slots[self.slot(hash)] = hash as u16;
    }

    #[inline(always)]
    pub fn has(&self, hash: u64) -> bool {
        self.slots.get(self.slot(hash)) == Some(&(hash as u16))
    }

    #[inline(always)]
    fn slot(&self, hash: u64) -> usize {
        ((u128::from(hash) * self.slots.len() as u128) >> 64) as usize
    }
}
