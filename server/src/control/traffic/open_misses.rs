//! Remembers the sampled misses whose answers have yet to be stored.
//!
//! Only the store tells whether an answer is negative, and which name a Redis key stands for. A
//! store that no miss here led to, such as a second copy or an import, finds nothing.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A slot has the high half of a key's hash, above the weight of its misses. A newer key takes an
/// older one's slot, and two cores may race for one. Either costs only a sample.
pub struct OpenMisses(Box<[AtomicU64]>);

impl OpenMisses {
    pub fn new(bytes: usize) -> Self {
        Self((0..bytes / size_of::<AtomicU64>()).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn add(&self, hash: u64, weight: u32) {
        let weight = self.take(hash).unwrap_or(0).saturating_add(weight);
        self.slot(hash).store(hash >> 32 << 32 | u64::from(weight), Relaxed);
    }

    /// The weight of the key's misses since its last store, if any was sampled.
    #[inline]
    pub fn take(&self, hash: u64) -> Option<u32> {
        let slot = self.slot(hash);
        let held = slot.load(Relaxed);
        (held >> 32 == hash >> 32 && held != 0).then(|| {
            slot.store(0, Relaxed);
            held as u32
        })
    }

    pub fn clear(&self) {
        self.0.iter().for_each(|slot| slot.store(0, Relaxed));
    }

    #[inline]
    fn slot(&self, hash: u64) -> &AtomicU64 {
        &self.0[((u64::from(hash as u32) * self.0.len() as u64) >> 32) as usize]
    }
}
