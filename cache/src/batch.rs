//! Runs calls in batches. Their waits for memory overlap, and their entries are packed ahead of
//! their turn, because names compress faster together.
//!
//! Packing depends on nothing that a batch changes, but for the purges that are running.

use arrayvec::ArrayVec;

use crate::Shard;
use crate::pack::EntryId;

/// How many keys the batch calls have in flight. More would push the first out of the L1 cache.
const BATCH: usize = 32;

#[derive(Default)]
pub(crate) struct Staged {
    writes: ArrayVec<(Source, Packed), BATCH>,
    taken: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Packed {
    pub entry: EntryId,
    /// An answer's smallest TTL. A pair has none.
    pub lifetime: u32,
}

/// Where a key and a value lie. The batch keeps both borrowed, so nothing else can lie there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Source(usize, usize, usize);

impl Source {
    #[inline(always)]
    pub fn of<K>(key: &K, value: &[u8]) -> Self {
        Self(std::ptr::from_ref(key).addr(), value.as_ptr().addr(), value.len())
    }
}

impl Staged {
    #[inline(always)]
    pub fn push(&mut self, source: Source, packed: Packed) {
        self.writes.push((source, packed));
    }

    /// The entry from this source, if it was packed ahead. Any before it are dropped.
    #[inline(always)]
    pub fn take(&mut self, source: Source) -> Option<Packed> {
        self.taken += 1 + self.writes[self.taken..].iter().position(|write| write.0 == source)?;
        Some(self.writes[self.taken - 1].1)
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.writes.clear();
        self.taken = 0;
    }
}

impl Shard {
    /// Takes each batch of items through three steps. `prepare` may stage an entry.
    #[inline(always)]
    pub(crate) fn in_batches<'a, T, Key: Copy>(
        &mut self,
        items: &'a [T],
        prepare: impl Fn(&mut Self, &'a T) -> Key,
        prefetch: impl Fn(&Self, &mut Key),
        mut visit: impl FnMut(&mut Self, &'a T, Key),
    ) {
        for batch in items.chunks(BATCH) {
            self.clear_packer();
            let mut keys = ArrayVec::<_, BATCH>::new();
            for item in batch {
                keys.push(prepare(self, item));
            }
            keys.iter_mut().for_each(|key| prefetch(self, key));
            self.packer.finish();
            batch.iter().zip(&keys).for_each(|(item, &key)| visit(self, item, key));
        }
        self.staged.clear();
    }

    #[inline(always)]
    fn clear_packer(&mut self) {
        self.staged.clear();
        self.packer.clear();
    }

    /// Readies the packer for an entry made of `len` bytes, if need be at the cost of those staged.
    #[inline(always)]
    pub(crate) fn make_room_to_pack(&mut self, len: usize) {
        if self.staged.taken == self.staged.writes.len() || !self.packer.has_room(len) {
            self.clear_packer();
        }
    }
}
