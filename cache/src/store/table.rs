//! A hash table of one fixed size, with Robin Hood probing over buckets.
//!
//! A key's *position* is the top bits of its hash. Its home bucket is that position as a fraction of
//! the table, and its tag is the position's low 16 bits. A bucket spans fewer than 2¹⁶ positions, so
//! home and tag give the position back, and slots move to another table without reading any key.

use std::ops::Range;

use super::bucket::{Bucket, MAX_DISTANCE, SLOTS, Slot};
use super::log::Place;
use super::pages::{PAGE, Page, Pool, prefetch};

const BUCKETS_PER_PAGE: usize = PAGE / size_of::<Bucket>();

pub struct Table {
    /// While the index is resized, only those that hold this table's share are present.
    pages: Vec<Option<Page>>,
    /// The buckets past these only take overflow.
    homes: u64,
    /// 2⁶⁴ divided by `homes`.
    stride: u64,
    /// 64 less the number of bits in a position.
    shift: u32,
}

impl Table {
    pub fn new(pages: usize, position_bits: u32) -> Self {
        let homes = Self::homes_in(pages);
        assert!(position_bits <= Self::max_position_bits(pages));
        let pages = std::iter::repeat_with(|| None).take(pages).collect();
        Self { pages, homes, stride: u64::MAX / homes, shift: 64 - position_bits }
    }

    /// The most bits that a table of this size can give back.
    pub fn max_position_bits(pages: usize) -> u32 {
        Self::homes_in(pages).ilog2() + u16::BITS
    }

    fn homes_in(pages: usize) -> u64 {
        (pages * BUCKETS_PER_PAGE) as u64 - u64::from(MAX_DISTANCE)
    }

    pub fn page_count(&self) -> usize {
        self.pages.len()
    }

    pub fn slots(&self) -> usize {
        self.homes as usize * SLOTS
    }

    #[inline]
    pub fn prefetch(&self, position: u64) {
        let home = self.home(position);
        let bytes = bytemuck::bytes_of(self.bucket(home));
        prefetch(bytes, 0);
        prefetch(bytes, size_of::<Bucket>());
    }

    /// Offers `accept` each place stored at `position`, with its bucket and slot, until it takes one.
    #[inline]
    pub fn find<T>(
        &self,
        position: u64,
        mut accept: impl FnMut(Place, (usize, usize)) -> Option<T>,
    ) -> Option<T> {
        for (at, distance) in (self.home(position)..).zip(1..MAX_DISTANCE + 1) {
            let bucket = self.bucket(at);
            let mut tagged = bucket.tagged(position as u16);
            while tagged != 0 {
                let slot = tagged.trailing_zeros() as usize;
                if bucket.distance(slot) == distance
                    && let Some(found) = accept(bucket.get(slot).place, (at, slot))
                {
                    return Some(found);
                }
                tagged &= tagged - 1;
            }
            // Had the key come this far, it would have taken that slot.
            if bucket.vacancy().is_some()
                || (distance > 1 && bucket.distance(bucket.nearest()) < distance)
            {
                break;
            }
        }
        None
    }

    /// Returns a position and place that were pushed too far from home to stay.
    #[inline]
    pub fn insert(&mut self, position: u64, place: Place) -> Option<(u64, Place)> {
        let mut at = self.home(position);
        let mut carried = Slot { tag: position as u16, distance: 1, place };
        loop {
            let bucket = self.bucket_mut(at);
            if let Some(slot) = bucket.vacancy() {
                bucket.set(slot, carried);
                return None;
            }
            let slot = bucket.nearest();
            let resident = bucket.get(slot);
            if resident.distance < carried.distance {
                bucket.set(slot, std::mem::replace(&mut carried, resident));
            }
            if carried.distance == MAX_DISTANCE {
                return Some((self.position(at, carried), carried.place));
            }
            carried.distance += 1;
            at += 1;
        }
    }

    /// Points the slot that holds `old` at `new`, or empties it. False if there is no such slot.
    #[inline]
    pub fn update(&mut self, position: u64, old: Place, new: Option<Place>) -> bool {
        let found = self.find(position, |place, location| (place == old).then_some(location));
        let Some((at, slot)) = found else { return false };
        match new {
            Some(place) => {
                let bucket = self.bucket_mut(at);
                bucket.set(slot, Slot { place, ..bucket.get(slot) });
            }
            None => self.vacate(at, slot),
        }
        true
    }

    /// Empties a slot, and pulls overflow back into the gap.
    #[inline]
    fn vacate(&mut self, mut at: usize, mut slot: usize) {
        while self.bucket(at).vacancy().is_none() {
            let next = self.bucket(at + 1);
            let farthest = next.farthest();
            let moved = next.get(farthest);
            if moved.distance <= 1 {
                break;
            }
            self.bucket_mut(at).set(slot, Slot { distance: moved.distance - 1, ..moved });
            (at, slot) = (at + 1, farthest);
        }
        self.bucket_mut(at).set(slot, Slot::default());
    }

    /// The position about `buckets` buckets past `from`, or one past the last.
    pub fn position_after(&self, from: u64, buckets: usize) -> u64 {
        match (self.home(from) + buckets + 1) as u64 {
            home if home < self.homes => (home * self.stride) >> self.shift,
            _ => 1 << (64 - self.shift),
        }
    }

    /// Visits every slot whose position lies in a range that is not empty.
    #[inline]
    pub fn for_each_in(&self, positions: Range<u64>, mut visit: impl FnMut(u64, Place)) {
        let last_home = self.home(positions.end - 1);
        for at in self.home(positions.start)..last_home + MAX_DISTANCE as usize {
            let bucket = self.bucket(at);
            for slot in (0..SLOTS).map(|slot| bucket.get(slot)).filter(|slot| slot.distance != 0) {
                let position = self.position(at, slot);
                if positions.contains(&position) {
                    visit(position, slot.place);
                }
            }
            if at >= last_home && bucket.vacancy().is_some() {
                break;
            }
        }
    }

    /// Takes from the pool the pages that a range of positions can reach.
    pub fn provide(&mut self, positions: Range<u64>, pool: &mut Pool) {
        let first = self.home(positions.start) / BUCKETS_PER_PAGE;
        let last = (self.home(positions.end - 1) + MAX_DISTANCE as usize) / BUCKETS_PER_PAGE;
        for page in &mut self.pages[first..=last] {
            page.get_or_insert_with(|| pool.take_zeroed());
        }
    }

    /// Gives back the pages that only positions before `position` can reach.
    pub fn release_before(&mut self, position: u64, pool: &mut Pool) {
        let end = match position >> (64 - self.shift) {
            0 => self.home(position) / BUCKETS_PER_PAGE,
            _ => self.pages.len(),
        };
        let pages = self.pages[..end].iter_mut().rev().map_while(Option::take);
        pages.for_each(|page| pool.give_back(page));
    }

    #[inline]
    fn home(&self, position: u64) -> usize {
        ((u128::from(position << self.shift) * u128::from(self.homes)) >> 64) as usize
    }

    #[inline]
    fn position(&self, at: usize, slot: Slot) -> u64 {
        let home = at as u64 + 1 - u64::from(slot.distance);
        let lowest = (home * self.stride) >> self.shift;
        lowest + u64::from(slot.tag.wrapping_sub(lowest as u16))
    }

    #[inline]
    fn bucket(&self, at: usize) -> &Bucket {
        let page = self.pages[at / BUCKETS_PER_PAGE].as_ref().expect("reachable pages are present");
        &bytemuck::cast_slice(&page[..])[at % BUCKETS_PER_PAGE]
    }

    #[inline]
    fn bucket_mut(&mut self, at: usize) -> &mut Bucket {
        let page = self.pages[at / BUCKETS_PER_PAGE].as_mut().expect("reachable pages are present");
        &mut bytemuck::cast_slice_mut(&mut page[..])[at % BUCKETS_PER_PAGE]
    }
}
