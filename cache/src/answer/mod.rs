//! Native entries: DNS answers under their questions.
//!
//! ```text
//! +------+--------------------+---------+-------------------+
//! | head | name in lower case | records | [extended errors] |
//! +------+--------------------+---------+-------------------+
//! ```
//!
//! The smallest TTL is not stored: it is the time left until the entry's deadline.

mod find;
mod get;
mod head;
mod put;
mod render;
mod rules;
mod subnets;

pub(crate) use find::Found;
pub(crate) use head::{Audience, Head};
use pith_protocol::Key;

use crate::Shard;

/// How many keys the batch calls have in flight. More would push the first out of the L1 cache.
const BATCH: usize = 32;

/// A key with its hash, for the shard that prepared it.
///
/// A lookup waits for memory twice: for the index, then for the entry. To overlap those waits,
/// [`prepare`](Shard::prepare) a few dozen keys, then [`prefetch`](Shard::prefetch) each, and only
/// then use them.
#[derive(Clone, Copy)]
pub struct Prepared<'a> {
    key: &'a Key<'a>,
    /// Of the first entry that a lookup of the key reads.
    hash: u64,
}

impl Shard {
    /// Hashes a key, and starts loading its part of the index.
    #[inline(always)]
    pub fn prepare<'a>(&self, key: &'a Key<'a>) -> Prepared<'a> {
        let audience = if key.source().is_some() { Audience::Directory } else { Audience::Plain };
        let hash = find::hash(&self.store, key, audience);
        self.store.prefetch_bucket(hash);
        Prepared { key, hash }
    }

    /// Starts loading a prepared key's entry.
    #[inline(always)]
    pub fn prefetch(&self, key: Prepared<'_>) {
        self.store.prefetch_entry(key.hash);
    }

    /// Calls `visit` with each item and its key, prepared and prefetched a batch at a time.
    #[inline(always)]
    pub fn for_each_prepared<'a, T>(
        &mut self,
        items: &'a [T],
        key_of: impl Fn(&'a T) -> &'a Key<'a>,
        mut visit: impl FnMut(&mut Self, &'a T, Prepared<'a>),
    ) {
        for batch in items.chunks(BATCH) {
            let mut hashes = [0; BATCH];
            for (item, hash) in batch.iter().zip(&mut hashes) {
                *hash = self.prepare(key_of(item)).hash;
            }
            hashes[..batch.len()].iter().for_each(|&hash| self.store.prefetch_entry(hash));
            for (item, hash) in batch.iter().zip(hashes) {
                visit(self, item, Prepared { key: key_of(item), hash });
            }
        }
    }
}
