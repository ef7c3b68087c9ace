//! Stores older entries, such as a snapshot's, beside live traffic that must not be undone by them.

use pith_protocol::{Key, Refusal};

use crate::{Prepared, PreparedPair, Shard};

/// The filter's share of a shard's memory. It borrows that from the ghosts, which take theirs only as
/// entries are evicted. It errs for under 1% of the keys until one has been added for every six
/// entries that the shard can hold.
const MEMORY_SHARE: usize = 128;
const MIN_BYTES: usize = 128 << 10;

/// An entry that is held for less than this may be gone again before its older self is offered.
pub(crate) const BRIEF: u32 = 3600;

/// While a restore runs: a Bloom filter of the keys whose newest state may be no entry at all.
pub(crate) struct Superseded {
    is_restoring: bool,
    /// There are none until a key is added.
    words: Box<[u64]>,
    len: usize,
}

impl Shard {
    /// From now until [`end_restore`](Self::end_restore), what is deleted is not restored.
    pub fn begin_restore(&mut self) {
        self.superseded.is_restoring = true;
    }

    pub fn end_restore(&mut self) {
        (self.superseded.is_restoring, self.superseded.words) = Default::default();
    }

    /// Stores an answer that a [`walk`](Self::walk) gave as of an earlier time, unless something
    /// newer is known for the same askers. Returns whether it was stored.
    #[inline]
    pub fn restore(
        &mut self,
        key: Prepared<'_>,
        response: &[u8],
        as_of: u32,
        now: u32,
    ) -> Result<bool, Refusal> {
        if self.superseded.has(self.question_hash(key)) {
            return Ok(false);
        }
        self.store_if_absent(key, response, as_of.min(now), now)
    }

    /// The same for a pair.
    pub fn restore_pair(
        &mut self,
        key: PreparedPair<'_>,
        value: &[u8],
        expires_at: Option<u32>,
        now: u32,
    ) -> bool {
        expires_at.is_none_or(|second| second > now)
            && !self.superseded.has(key.hash)
            && self.pair_expiry(key, now).is_none()
            && self.write_pair(key, value, expires_at, now).is_ok()
    }

    /// Keeps every older answer to the key's question out, whatever its subnet.
    #[inline(always)]
    pub(crate) fn supersede(&mut self, key: &Key<'_>) {
        if self.superseded.is_restoring {
            self.superseded.add(self.question_hash(self.prepare(key)));
        }
    }
}

impl Superseded {
    pub fn new(memory: usize) -> Self {
        let len = (memory / MEMORY_SHARE).max(MIN_BYTES) / size_of::<u64>();
        Self { is_restoring: false, words: Box::default(), len }
    }

    #[inline(always)]
    pub fn add(&mut self, hash: u64) {
        if self.is_restoring {
            if self.words.is_empty() {
                self.words = bytemuck::zeroed_slice_box(self.len);
            }
            let (word, bits) = self.probe(hash);
            self.words[word] |= bits;
        }
    }

    #[inline(always)]
    fn has(&self, hash: u64) -> bool {
        let (word, bits) = self.probe(hash);
        self.words.get(word).is_some_and(|word| word & bits == bits)
    }

    /// A key's bits share a word.
    #[inline(always)]
    fn probe(&self, hash: u64) -> (usize, u64) {
        let word = ((hash & 0xFFFF_FFFF) * self.len as u64) >> 32;
        (word as usize, [32, 38, 44, 50].iter().fold(0, |bits, at| bits | 1 << (hash >> at & 63)))
    }
}
