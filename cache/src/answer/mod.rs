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
use crate::store::Glimpse;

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
    glimpse: Glimpse,
}

impl Shard {
    /// Hashes a key, and starts loading its part of the index.
    #[inline(always)]
    pub fn prepare<'a>(&self, key: &'a Key<'a>) -> Prepared<'a> {
        let hash = match key.source() {
            None => find::hash(&self.store, key, Audience::PLAIN),
            Some(_) => self.variant_hash(key, Audience::DIRECTORY),
        };
        self.store.prefetch_bucket(hash);
        Prepared { key, hash, glimpse: Glimpse::NONE }
    }

    /// Starts loading a prepared key's entry.
    #[inline(always)]
    pub fn prefetch(&self, key: &mut Prepared<'_>) {
        key.glimpse = self.store.prefetch_entry(key.hash);
    }

    /// The same for every subnet.
    #[inline(always)]
    pub(crate) fn question_hash(&self, Prepared { key, hash, .. }: Prepared<'_>) -> u64 {
        if key.source().is_none() { hash } else { self.variant_hash(key, Audience::PLAIN) }
    }

    #[inline(never)]
    fn variant_hash(&self, key: &Key<'_>, audience: &[u8]) -> u64 {
        find::hash(&self.store, key, audience)
    }

    /// Calls `visit` with each item and its key, prepared and prefetched a batch at a time.
    ///
    /// `request_of` gives the key, and the response if `visit` is likely to [`fill`](Self::fill) or
    /// [`restore`](Self::restore) it, which is then quicker.
    #[inline(always)]
    pub fn for_each_prepared<'a, T>(
        &mut self,
        items: &'a [T],
        request_of: impl Fn(&'a T) -> (&'a Key<'a>, Option<&'a [u8]>),
        visit: impl FnMut(&mut Self, &'a T, Prepared<'a>),
    ) {
        self.in_batches(
            items,
            #[inline(always)]
            |shard, item| {
                let (key, response) = request_of(item);
                let prepared = shard.prepare(key);
                response.inspect(|response| shard.stage(key, response));
                prepared
            },
            Self::prefetch,
            visit,
        );
    }
}
