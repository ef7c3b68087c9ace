//! Remembers the latest gaps that removed entries left in the log, so that new ones can fill them.
//!
//! While there is memory to spare, that is far cheaper than compacting the gaps away.

/// Larger gaps are few, and are left to compaction.
const MAX_SIZE: usize = 1024;
/// The most gaps that are remembered of one size, and in all.
const PER_SIZE: usize = 128;
const CAPACITY: usize = 4096;

#[derive(Clone, Copy)]
pub struct Hole {
    pub segment: u32,
    pub at: u32,
    /// The segment's turn in its queue. If that has changed, the gap is gone.
    pub turn: u64,
}

#[derive(Default)]
pub struct Holes {
    /// Empty until the first gap.
    by_size: Vec<Vec<Hole>>,
    len: usize,
}

impl Holes {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn add(&mut self, size: usize, hole: Hole) {
        // Gaps of sizes that no entry wants would fill the lists for good.
        if self.len == CAPACITY {
            *self = Self::default();
        }
        self.by_size.resize(MAX_SIZE + 1, Vec::new());
        if let Some(holes) = self.by_size.get_mut(size).filter(|holes| holes.len() < PER_SIZE) {
            holes.push(hole);
            self.len += 1;
        }
    }

    /// The newest of the smallest gaps that fit `size` bytes with little left over, and its size.
    pub fn take(&mut self, size: usize) -> Option<(Hole, usize)> {
        let mut sizes = self.by_size.iter_mut().enumerate().skip(size).take(1 + size / 8);
        let found = sizes.find_map(|(size, holes)| Some((holes.pop()?, size)))?;
        self.len -= 1;
        Some(found)
    }
}
