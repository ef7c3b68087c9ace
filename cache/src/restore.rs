//! Stores older entries, such as a snapshot's, beside live traffic that must not be undone by them.

use pith_protocol::{Key, Refusal};

use crate::{Prepared, PreparedPair, Shard};

const BITS: usize = 1 << 20;

/// An entry that is held for less than this may be gone again before its older self is offered.
pub(crate) const BRIEF: u32 = 3600;

/// While a restore runs: a Bloom filter of the keys whose newest state may be no entry at all.
#[derive(Default)]
pub(crate) struct Superseded(Option<Box<[u64; BITS / 64]>>);

impl Shard {
    /// From now until [`end_restore`](Self::end_restore), what is deleted is not restored.
    pub fn begin_restore(&mut self) {
        self.superseded.0.get_or_insert_with(bytemuck::zeroed_box);
    }

    pub fn end_restore(&mut self) {
        self.superseded.0 = None;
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
        if self.superseded.0.is_some() {
            self.superseded.add(self.question_hash(self.prepare(key)));
        }
    }
}

impl Superseded {
    #[inline(always)]
    pub fn add(&mut self, hash: u64) {
        if let Some(words) = &mut self.0 {
            probes(hash).into_iter().for_each(|bit| words[bit / 64] |= 1 << (bit % 64));
        }
    }

    #[inline(always)]
    fn has(&self, hash: u64) -> bool {
        self.0.as_ref().is_some_and(|words| {
            probes(hash).iter().all(|bit| words[bit / 64] >> (bit % 64) & 1 != 0)
        })
    }
}

#[inline(always)]
fn probes(hash: u64) -> [usize; 3] {
    [0, 20, 40].map(|shift| (hash >> shift) as usize % BITS)
}
