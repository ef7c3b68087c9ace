//! Maps hashes to places in the log, and keeps itself well filled by resizing in small steps.
//!
//! Positions do not depend on the table's size, so a walk in their order meets every key that
//! stays, exactly once, however the index changes meanwhile.

use std::collections::BTreeSet;
use std::ops::Range;

use super::bucket::SLOTS;
use super::log::Place;
use super::pages::{PAGE, Pool};
use super::table::Table;

/// Probes get long quickly above this load.
const GROW_AT_PERCENT: usize = 88;
/// The load after a resize. Closer to the limit saves memory, but moves each slot more often.
const RESIZE_TO_PERCENT: usize = 73;
const SHRINK_AT_PERCENT: usize = 60;

/// More overflow than this means that the keys are not spread evenly. They are not while a walk's
/// keys are being stored or deleted in its order.
const CROWDED: usize = 1024;
/// Regions looked at to find the densest, and the buckets of each.
const SAMPLES: u64 = 16;
const SAMPLE_BUCKETS: usize = 48;

/// Buckets moved in one step, which takes about a microsecond.
const STEP: usize = 16;

/// So many that the writes of a batch seldom disturb each other.
const VERSIONS: usize = 256;

pub struct Index {
    /// The table of positions from `moved` on, and the one that is taking over those before it.
    tables: [Table; 2],
    moved: u64,
    resizing: bool,
    /// Slots that found no room near their home. Nearly always empty.
    overflow: BTreeSet<(u64, Place)>,
    len: usize,
    /// Counts of changes, each for the positions with its low bits.
    versions: Box<[u64; VERSIONS]>,
    /// The lengths that the current size suits.
    comfortable: Range<usize>,
    min_pages: usize,
    /// Crowding alone grows the table no further than this.
    max_crowded_pages: usize,
    position_bits: u32,
}

impl Index {
    pub fn new(budget: usize, pool: &mut Pool) -> Self {
        // The smallest table sets the bits of a position, and with them the share of lookups that
        // read a wrong entry in a full shard: under 2% up to a GiB, and under 9% at any size.
        let min_bytes = (budget / 4096).max((budget / 256).min(1 << 20));
        let min_pages = match min_bytes / PAGE {
            0 | 1 => 1,
            pages => (1 << pages.ilog2()) + 1,
        };
        let position_bits = Table::max_position_bits(min_pages);
        let mut index = Self {
            tables: [(); 2].map(|()| Table::new(min_pages, position_bits)),
            moved: 0,
            resizing: false,
            overflow: BTreeSet::new(),
            len: 0,
            versions: bytemuck::zeroed_box(),
            comfortable: 0..0,
            min_pages,
            max_crowded_pages: budget / PAGE / 3,
            position_bits,
        };
        index.tables[0].provide(0..1 << position_bits, pool);
        index.settle();
        index
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Changes whenever a key that may have this hash is added, removed or moved in the log.
    #[inline]
    pub fn version(&self, hash: u64) -> u64 {
        self.versions[self.position(hash) as usize % VERSIONS]
    }

    pub fn buckets(&self) -> usize {
        self.tables[0].slots() / SLOTS
    }

    #[inline]
    pub fn prefetch(&self, hash: u64) {
        let position = self.position(hash);
        self.table(position).prefetch(position);
    }

    /// Offers `accept` each place that may hold the hash's key, until it takes one.
    #[inline(always)]
    pub fn find<T>(&self, hash: u64, mut accept: impl FnMut(Place) -> Option<T>) -> Option<T> {
        let position = self.position(hash);
        let found = self.table(position).find(
            position,
            #[inline]
            |place, _| accept(place),
        );
        if found.is_some() || self.overflow.is_empty() {
            return found;
        }
        std::hint::cold_path();
        self.overflow.range(slots_at(position..position + 1)).find_map(|slot| accept(slot.1))
    }

    #[inline]
    pub fn insert(&mut self, hash: u64, place: Place) {
        let position = self.position(hash);
        self.len += 1;
        self.versions[position as usize % VERSIONS] += 1;
        self.place(position, place);
    }

    #[inline]
    pub fn update(&mut self, hash: u64, old: Place, new: Option<Place>) {
        let position = self.position(hash);
        self.versions[position as usize % VERSIONS] += 1;
        self.len -= usize::from(new.is_none());
        if self.tables[usize::from(position < self.moved)].update(position, old, new) {
            return;
        }
        assert!(self.overflow.remove(&(position, old)), "every entry is indexed");
        self.overflow.extend(new.map(|place| (position, place)));
    }

    /// Visits the places of about `buckets` buckets from the start of a range of positions, and
    /// returns the position to go on from, unless the index has ended.
    pub fn walk(
        &self,
        within: Range<u64>,
        buckets: usize,
        mut visit: impl FnMut(Place),
    ) -> Option<u64> {
        let from = within.start;
        let limit = if from < self.moved { self.moved } else { 1 << self.position_bits };
        let limit = limit.min(within.end);
        if from >= limit {
            return None;
        }
        let table = self.table(from);
        let positions = from..table.position_after(from, buckets.max(1)).min(limit);
        table.for_each_in(positions.clone(), |_, place| visit(place));
        self.overflow.range(slots_at(positions.clone())).for_each(|slot| visit(slot.1));
        Some(positions.end).filter(|end| end >> self.position_bits == 0)
    }

    #[inline]
    pub fn wants_resize(&self) -> bool {
        self.resizing || !self.comfortable.contains(&self.len) || self.is_crowded()
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.overflow.len() > CROWDED && self.tables[0].page_count() < self.max_crowded_pages
    }

    /// Moves a few buckets to a table of a better size. Takes at most one page from the pool.
    pub fn resize_step(&mut self, pool: &mut Pool) {
        if !self.resizing {
            let pages = self.suitable_pages();
            if pages == self.tables[0].page_count() {
                self.comfortable.start = self.len - self.len.div_ceil(8);
                return;
            }
            (self.tables[1], self.resizing) = (Table::new(pages, self.position_bits), true);
        }
        let [old, new] = &mut self.tables;
        let positions = self.moved..old.position_after(self.moved, STEP);
        new.provide(positions.clone(), pool);
        let waiting: Vec<_> =
            self.overflow.extract_if(slots_at(positions.clone()), |_| true).collect();
        let mut rehome = |position, place| self.overflow.extend(new.insert(position, place));
        // The old slots stay behind, where no lookup comes any more.
        old.for_each_in(positions.clone(), &mut rehome);
        waiting.into_iter().for_each(|(position, place)| rehome(position, place));
        old.release_before(positions.end, pool);
        self.moved = positions.end;
        if self.moved >> self.position_bits != 0 {
            self.tables.swap(0, 1);
            self.settle();
        }
    }

    fn suitable_pages(&self) -> usize {
        let (table, pages) = (&self.tables[0], self.tables[0].page_count());
        let pages_for =
            |len: usize| (len * 100 / RESIZE_TO_PERCENT).div_ceil(table.slots() / pages);
        if self.len >= self.comfortable.end {
            return pages_for(self.len);
        }
        if self.is_crowded() {
            return (pages + pages.div_ceil(2)).min(self.max_crowded_pages);
        }
        let mut densest = 0;
        let last_start = (1 << self.position_bits) - table.position_after(0, SAMPLE_BUCKETS);
        for start in (0..SAMPLES).map(|sample| last_start * sample / (SAMPLES - 1)) {
            let mut count = 0;
            table
                .for_each_in(start..table.position_after(start, SAMPLE_BUCKETS), |_, _| count += 1);
            densest = densest.max(count * self.buckets() / SAMPLE_BUCKETS);
        }
        // A few keys fit anywhere, however close together they are.
        let demand = if self.len > CROWDED { self.len.max(densest) } else { self.len };
        pages_for(demand).clamp(self.min_pages, pages)
    }

    fn settle(&mut self) {
        (self.moved, self.resizing) = (0, false);
        let (pages, slots) = (self.tables[0].page_count(), self.tables[0].slots());
        // Counted on one page fewer, so that a shrink always frees one.
        let fewer_slots = if pages > self.min_pages { slots / pages * (pages - 1) } else { 0 };
        self.comfortable = fewer_slots * SHRINK_AT_PERCENT / 100..slots * GROW_AT_PERCENT / 100;
    }

    #[inline]
    fn place(&mut self, position: u64, place: Place) {
        let table = &mut self.tables[usize::from(position < self.moved)];
        if let Some(homeless) = table.insert(position, place) {
            self.overflow.insert(homeless);
        }
    }

    #[inline]
    fn position(&self, hash: u64) -> u64 {
        hash >> (64 - self.position_bits)
    }

    #[inline]
    fn table(&self, position: u64) -> &Table {
        &self.tables[usize::from(position < self.moved)]
    }
}

fn slots_at(positions: Range<u64>) -> Range<(u64, Place)> {
    (positions.start, Place(0))..(positions.end, Place(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finds(index: &Index, hash: u64, place: Place) -> bool {
        index.find(hash, |found| (found == place).then_some(())).is_some()
    }

    #[test]
    fn takes_any_number_of_keys_with_one_hash() {
        let mut pool = Pool::new(8);
        let mut index = Index::new(1 << 20, &mut pool);
        for hash in [0, 1 << 63, u64::MAX] {
            let places = || (0..200).map(Place);
            places().for_each(|place| index.insert(hash, place));
            assert!(places().all(|place| finds(&index, hash, place)));
            for place in places() {
                index.update(hash, place, None);
                assert!(places().all(|other| finds(&index, hash, other) == (other.0 > place.0)));
            }
        }
        assert_eq!(index.len(), 0);
    }

    #[test]
    fn grows_and_shrinks_back_to_its_first_size() {
        let mut pool = Pool::new(64);
        let mut index = Index::new(1 << 20, &mut pool);
        let hash = |n: u32| xorshift(u64::from(n).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        for n in 0..300_000 {
            index.insert(hash(n), Place(n));
            if index.wants_resize() {
                index.resize_step(&mut pool);
            }
        }
        let bytes = (64 - pool.available()) * PAGE;
        assert!(bytes < 300_000 * 10, "{bytes} bytes of index");
        for n in 0..300_000 {
            assert!(finds(&index, hash(n), Place(n)));
            index.update(hash(n), Place(n), None);
            if index.wants_resize() {
                index.resize_step(&mut pool);
            }
        }
        assert_eq!(pool.available(), 63);
    }

    #[test]
    fn keys_that_come_and_go_in_hash_order_stay_in_the_table() {
        const KEYS: u32 = 300_000;
        let mut pool = Pool::new(128);
        let (mut index, mut most_overflow) = (Index::new(128 * PAGE, &mut pool), 0);
        let hash = |n: u32| u64::MAX / u64::from(KEYS) * u64::from(n);
        for (is_insert, n) in
            [true, false].into_iter().flat_map(|is_insert| (0..KEYS).map(move |n| (is_insert, n)))
        {
            match is_insert {
                true => index.insert(hash(n), Place(n)),
                false => index.update(hash(n), Place(n), None),
            }
            if index.wants_resize() {
                index.resize_step(&mut pool);
            }
            most_overflow = most_overflow.max(index.overflow.len());
        }
        assert!(most_overflow < 4 * CROWDED, "{most_overflow} slots overflowed");
        while index.wants_resize() {
            index.resize_step(&mut pool);
        }
        assert_eq!((index.len(), pool.available()), (0, 127));
    }

    #[test]
    fn a_walk_of_one_bucket_at_a_time_ends() {
        let mut pool = Pool::new(8);
        let index = Index::new(1 << 20, &mut pool);
        let steps = std::iter::successors(Some(0), |&from| index.walk(from..u64::MAX, 0, |_| {}))
            .take(5000)
            .count();
        assert!(steps <= index.buckets() + 1, "{steps} steps");
    }

    fn xorshift(x: u64) -> u64 {
        (x ^ x >> 31).wrapping_mul(0xBF58_476D_1CE4_E5B9)
    }
}
