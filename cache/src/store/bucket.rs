//! Ten index slots in one cache line.

use bytemuck::{Pod, Zeroable};
use wide::i16x16;

use super::log::Place;

pub const SLOTS: usize = 10;

/// A slot's distance is 1 in its home bucket, 2 in the next, and so on. 0 marks it empty.
pub const MAX_DISTANCE: u32 = 7;

/// The lowest bit of each slot's distance.
const LANES: u32 = 0o1_111_111_111;

/// ```text
/// 0              20              24                 64
/// +--------------+---------------+------------------+
/// | 10 x tag u16 | 10 x distance | 10 x place u32   |   a distance has 3 bits
/// +--------------+---------------+------------------+
/// ```
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Bucket {
    tags: [u16; SLOTS],
    distances: u32,
    places: [u32; SLOTS],
}

const _: () = assert!(size_of::<Bucket>() == 64);

#[derive(Clone, Copy, Default)]
pub struct Slot {
    pub tag: u16,
    pub distance: u32,
    pub place: Place,
}

impl Bucket {
    /// One bit for each slot, empty or not, that has this tag.
    #[inline]
    pub fn tagged(&self, tag: u16) -> u32 {
        let halves: &[i16x16; 2] = bytemuck::cast_ref(self);
        halves[0].simd_eq(i16x16::splat(tag as i16)).to_bitmask() & ((1 << SLOTS) - 1)
    }

    #[inline]
    pub fn get(&self, slot: usize) -> Slot {
        Slot {
            tag: self.tags[slot],
            distance: self.distance(slot),
            place: Place(self.places[slot]),
        }
    }

    #[inline]
    pub fn set(&mut self, slot: usize, Slot { tag, distance, place }: Slot) {
        self.tags[slot] = tag;
        self.places[slot] = place.0;
        self.distances = self.distances & !(7 << (3 * slot)) | distance << (3 * slot);
    }

    #[inline]
    pub fn vacancy(&self) -> Option<usize> {
        let empty = !(self.distances | self.distances >> 1 | self.distances >> 2) & LANES;
        (empty != 0).then(|| empty.trailing_zeros() as usize / 3)
    }

    /// The slot that is nearest to its home, or an empty one.
    #[inline]
    pub fn nearest(&self) -> usize {
        greatest_lane(!self.distances)
    }

    #[inline]
    pub fn farthest(&self) -> usize {
        greatest_lane(self.distances)
    }

    #[inline]
    pub fn distance(&self, slot: usize) -> u32 {
        self.distances >> (3 * slot) & 7
    }
}

/// Narrows the candidates one bit at a time, from the top.
#[inline]
fn greatest_lane(lanes: u32) -> usize {
    let best = [2, 1, 0].into_iter().fold(LANES, |best, bit| {
        let narrowed = best & lanes >> bit;
        std::hint::select_unpredictable(narrowed != 0, narrowed, best)
    });
    best.trailing_zeros() as usize / 3
}
