//! Remembers the hashes of entries that left probation without a hit.
//!
//! One that is stored again soon after was popular after all, only less so than probation is long.
//! Without this, entries that were popular once would never have to make room for it.

use super::pages::prefetch;

pub struct Ghosts {
    /// Each has its four newest 16-bit fingerprints. There are none until the first eviction.
    sets: Box<[u64]>,
    len: usize,
}

impl Ghosts {
    pub fn new(bytes: usize) -> Self {
        Self { sets: Box::default(), len: bytes / size_of::<u64>() }
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        if !self.sets.is_empty() {
            prefetch(bytemuck::cast_slice(&self.sets), self.set(hash) * size_of::<u64>());
        }
    }

    #[inline]
    pub fn add(&mut self, hash: u64) {
        if self.sets.is_empty() {
            self.sets = bytemuck::zeroed_slice_box(self.len);
        }
        let set = &mut self.sets[self.set(hash)];
        *set = *set << 16 | u64::from(hash as u16);
    }

    #[inline]
    pub fn has(&self, hash: u64) -> bool {
        let is_in =
            |set: &u64| [0, 16, 32, 48].map(|shift| (set >> shift) as u16).contains(&(hash as u16));
        self.sets.get(self.set(hash)).is_some_and(is_in)
    }

    pub fn remove(&mut self, hash: u64) {
        let set = self.set(hash);
        let fingerprints: &mut [u16] = bytemuck::cast_slice_mut(&mut self.sets[set..=set]);
        fingerprints
            .iter_mut()
            .filter(|held| **held == hash as u16)
            .for_each(|held| *held = !*held);
    }

    #[inline]
    fn set(&self, hash: u64) -> usize {
        ((u128::from(hash) * self.sets.len() as u128) >> 64) as usize
    }
}
