//! Finds a piece again by its hash, if it was seen recently.
//!
//! Repeats come close together: a name's types are asked at once, and a busy zone all the time. So a
//! small table finds nearly all of them, where an index of every piece would cost much of the gain.

use std::num::NonZeroU32;

use bytemuck::{Pod, Zeroable};
use wide::u32x8;

use super::cells::CellId;

const WAYS: usize = 8;

pub struct RecentPieces {
    sets: Box<[Set]>,
}

/// One cache line, with the newest piece first. A piece that has no cell has 0 for it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Set {
    hashes: [u32; WAYS],
    cells: [u32; WAYS],
}

impl RecentPieces {
    pub const BYTES_PER_PIECE: usize = size_of::<Set>() / WAYS;

    pub fn new() -> Self {
        Self { sets: Box::new([Set::zeroed()]) }
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.sets.len() * WAYS
    }

    /// `None` if the piece has not been seen, or else its cell, if it has one.
    #[inline]
    pub fn find(&self, hash: u32) -> Option<Option<CellId>> {
        let set = &self.sets[self.index(hash)];
        Some(NonZeroU32::new(set.cells[set.way(hash)?]).map(CellId))
    }

    /// Adds a piece or changes its cell. A popular one falls out in time too, which costs one copy.
    #[inline]
    pub fn note(&mut self, hash: u32, cell: Option<CellId>) {
        let set = &mut self.sets[self.index(hash)];
        let way = set.way(hash).unwrap_or_else(|| {
            set.hashes.copy_within(..WAYS - 1, 1);
            set.cells.copy_within(..WAYS - 1, 1);
            0
        });
        (set.hashes[way], set.cells[way]) = (hash, cell.map_or(0, |id| id.0.get()));
    }

    /// Must be called before a cell is freed.
    #[inline]
    pub fn forget(&mut self, hash: u32, cell: CellId) {
        if self.find(hash) == Some(Some(cell)) {
            let set = &mut self.sets[self.index(hash)];
            let way = set.way(hash).expect("it was just found");
            (set.hashes[way], set.cells[way]) = (0, 0);
        }
    }

    #[cold]
    pub fn resize(&mut self, capacity: usize) {
        let old =
            std::mem::replace(&mut self.sets, bytemuck::zeroed_slice_box(capacity.div_ceil(WAYS)));
        for set in &old {
            for (&hash, &cell) in set.hashes.iter().zip(&set.cells).rev().filter(|way| *way.0 != 0)
            {
                self.note(hash, NonZeroU32::new(cell).map(CellId));
            }
        }
    }

    #[inline]
    fn index(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.sets.len() as u64) >> 32) as usize
    }
}

impl Set {
    #[inline]
    fn way(&self, hash: u32) -> Option<usize> {
        let equal = u32x8::from_array(self.hashes).simd_eq(u32x8::splat(hash)).to_bitmask();
        (equal != 0).then(|| equal.trailing_zeros() as usize % WAYS)
    }
}
