//! Works out why lookups miss: the entry expired, was evicted, or was never stored.
//!
//! A small table follows a sample of the keys that have left the store, with the time until which a
//! cache with no memory limit would have kept each fresh. A miss on a sampled key stands for as many
//! misses as the sample is thin. The sample thins by halves whenever the table runs out of room.

use bytemuck::{Pod, Zeroable};

use crate::statistics::MissCauses;

/// A key is followed for at least this long after it expires, and the sample's size is reviewed
/// this often.
const HOUR: u32 = 3600;
/// The sample thins once this share of the slots has been overwritten too early.
const LOSS_SHARE: usize = 128;
const MAX_THINNING: u32 = 20;

/// In a slot's fingerprint: its expiry has been counted, so the key's next deadline takes its place.
const COUNTED: u32 = 1;

pub struct MissClassifier {
    /// Empty until an entry leaves.
    sets: Box<[[Slot; 8]]>,
    set_count: usize,
    /// A key is sampled if its fingerprint starts with this many zero bits.
    thinning: u32,
    lost: usize,
    review_at: u32,
    /// Misses that sampled keys have stood for, and that have yet to be counted.
    owed_expired: u64,
    owed_evicted: u64,
    counts: MissCauses,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slot {
    fingerprint: u32,
    fresh_until: u32,
}

impl MissClassifier {
    pub fn new(bytes: usize) -> Self {
        Self {
            sets: Box::default(),
            set_count: bytes / size_of::<[Slot; 8]>(),
            thinning: 0,
            lost: 0,
            review_at: 0,
            owed_expired: 0,
            owed_evicted: 0,
            counts: MissCauses::default(),
        }
    }

    pub fn counts(&self) -> MissCauses {
        self.counts
    }

    /// Notes that an entry has been evicted or has expired.
    #[inline]
    pub fn note_departure(&mut self, hash: u64, fresh_until: u32, now: u32) {
        if is_sampled(hash as u32, self.thinning) {
            self.follow(hash, fresh_until, now);
        }
    }

    /// Counts a miss on an entry that is still held, but has expired.
    pub fn count_expired<H: IntoIterator<Item = u64>>(&mut self, hashes: impl FnOnce() -> H) {
        self.counts.expired += 1;
        self.with_slot(hashes, |slot| slot.fingerprint |= COUNTED);
    }

    /// Counts a miss that an entry with any of these hashes would have saved.
    pub fn count_absent<H: IntoIterator<Item = u64>>(
        &mut self,
        hashes: impl FnOnce() -> H,
        now: u32,
    ) {
        let was_fresh = self.with_slot(hashes, |slot| {
            let is_fresh = slot.fresh_until > now && slot.fingerprint & COUNTED == 0;
            slot.fingerprint |= u32::from(!is_fresh) * COUNTED;
            is_fresh
        });
        match was_fresh {
            Some(true) => self.owed_evicted += 1 << self.thinning,
            Some(false) => self.owed_expired += 1 << self.thinning,
            None => {}
        }
        // Paying off one miss at a time keeps the three counts' sum exact.
        if self.owed_evicted > 0 {
            self.owed_evicted -= 1;
            self.counts.evicted += 1;
        } else if self.owed_expired > 0 {
            self.owed_expired -= 1;
            self.counts.expired += 1;
        } else {
            self.counts.never_stored += 1;
        }
        // A debt left by chance must not be paid by the misses of some later flood.
        let most = 64 << self.thinning;
        (self.owed_evicted, self.owed_expired) =
            (self.owed_evicted.min(most), self.owed_expired.min(most));
    }

    /// Widens the sample again, if the table has become nearly empty.
    pub fn upkeep(&mut self, now: u32) {
        if self.thinning > 0 && now >= self.review_at {
            self.review_at = now + HOUR;
            let slots = self.sets.as_flattened();
            let needed = slots.iter().filter(|slot| slot.is_needed(self.thinning, now)).count();
            self.thinning -= u32::from(needed < slots.len() / 8);
            self.lost = 0;
        }
    }

    #[inline(never)]
    fn follow(&mut self, hash: u64, fresh_until: u32, now: u32) {
        if self.sets.is_empty() {
            self.sets = bytemuck::zeroed_slice_box(self.set_count);
        }
        let (thinning, new) = (self.thinning, Slot { fingerprint: fingerprint(hash), fresh_until });
        let set = &mut self.sets[set_of(hash, self.set_count)];
        if let Some(slot) = set.iter_mut().find(|slot| slot.is_for(hash)) {
            // A cache without a limit would still hold the first answer, not the one fetched since.
            if slot.fingerprint & COUNTED != 0 {
                *slot = new;
            }
            return;
        }
        let oldest = set
            .iter_mut()
            .min_by_key(|slot| (is_sampled(slot.fingerprint, thinning), slot.fresh_until))
            .expect("a set has slots");
        self.lost += usize::from(std::mem::replace(oldest, new).is_needed(thinning, now));
        if self.lost > self.sets.as_flattened().len() / LOSS_SHARE {
            (self.thinning, self.lost) = ((thinning + 1).min(MAX_THINNING), 0);
            self.review_at = now + HOUR;
        }
    }

    /// Calls `visit` with the slot of the first hash that has one.
    #[inline]
    fn with_slot<H: IntoIterator<Item = u64>, T>(
        &mut self,
        hashes: impl FnOnce() -> H,
        mut visit: impl FnMut(&mut Slot) -> T,
    ) -> Option<T> {
        if self.sets.is_empty() {
            return None;
        }
        hashes().into_iter().filter(|&hash| is_sampled(hash as u32, self.thinning)).find_map(
            |hash| {
                let set = &mut self.sets[set_of(hash, self.set_count)];
                set.iter_mut().find(|slot| slot.is_for(hash)).map(&mut visit)
            },
        )
    }
}

impl Slot {
    fn is_for(&self, hash: u64) -> bool {
        self.fingerprint & !COUNTED == fingerprint(hash)
    }

    fn is_needed(&self, thinning: u32, now: u32) -> bool {
        self.fingerprint != 0
            && is_sampled(self.fingerprint, thinning)
            && self.fresh_until.saturating_add(HOUR) > now
    }
}

/// Never 0, which marks an empty slot.
fn fingerprint(hash: u64) -> u32 {
    hash as u32 & !COUNTED | 2
}

#[inline]
fn is_sampled(fingerprint: u32, thinning: u32) -> bool {
    fingerprint.leading_zeros() >= thinning
}

fn set_of(hash: u64, sets: usize) -> usize {
    (((hash >> 32) * sets as u64) >> 32) as usize
}
