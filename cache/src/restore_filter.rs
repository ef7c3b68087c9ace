//! Keeps a restore from undoing live traffic.
//!
//! A restore never replaces an entry. But a key that was deleted meanwhile has none to protect it,
//! so such keys go into a Bloom filter until the restore ends.

/// An entry that is held for less than this may be gone again before the restore offers its key.
pub const SHORT_LIVED: u32 = 3600;

/// The filter's share of a shard's memory. It borrows that from the ghosts, which take theirs only as
/// entries are evicted. It errs for under 1% of the keys until one has been added for every six
/// entries that the shard can hold.
const MEMORY_SHARE: usize = 128;
const MIN_BYTES: usize = 128 << 10;

pub struct RestoreFilter {
    is_restoring: bool,
    /// Empty until a key is added.
    words: Box<[u64]>,
    len: usize,
}

impl RestoreFilter {
    pub fn new(memory: usize) -> Self {
        let len = (memory / MEMORY_SHARE).max(MIN_BYTES) / size_of::<u64>();
        Self { is_restoring: false, words: Box::default(), len }
    }

    pub fn begin(&mut self) {
        self.is_restoring = true;
    }

    pub fn end(&mut self) {
        (self.is_restoring, self.words) = Default::default();
    }

    /// Keeps older entries with this hash out, if a restore is running.
    #[inline]
    pub fn exclude(&mut self, hash: u64) {
        if self.is_restoring {
            if self.words.is_empty() {
                self.words = bytemuck::zeroed_slice_box(self.len);
            }
            let (word, bits) = self.word_and_bits(hash);
            self.words[word] |= bits;
        }
    }

    #[inline]
    pub fn excludes(&self, hash: u64) -> bool {
        let (word, bits) = self.word_and_bits(hash);
        self.words.get(word).is_some_and(|word| word & bits == bits)
    }

    #[inline]
    fn word_and_bits(&self, hash: u64) -> (usize, u64) {
        let word = ((hash & 0xFFFF_FFFF) * self.len as u64) >> 32;
        (word as usize, [32, 38, 44, 50].iter().fold(0, |bits, at| bits | 1 << (hash >> at & 63)))
    }
}
