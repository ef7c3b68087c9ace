//! An exact LRU that is bounded by entries, and is charged nothing for its bookkeeping.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use anyhow::Result;
use lru::LruCache;

use super::Trace;

pub struct Lru {
    /// Each id's deadline.
    cache: LruCache<usize, u32, foldhash::fast::RandomState>,
    /// The ids that were stored with each deadline, if expired entries are freed.
    expiring: Option<BTreeMap<u32, Vec<usize>>>,
}

impl Lru {
    pub fn new(entries: usize, frees_expired: bool) -> Self {
        let entries = NonZeroUsize::new(entries).unwrap_or(NonZeroUsize::MIN);
        let cache = LruCache::with_hasher(entries, Default::default());
        Self { cache, expiring: frees_expired.then(BTreeMap::new) }
    }

    pub fn play(mut self, trace: &Trace<'_>) -> Result<f64> {
        trace.play(|id, now| Ok(self.get_or_put(id, trace.entries[id].1, now)))
    }

    fn get_or_put(&mut self, id: usize, lifetime: u32, now: u32) -> bool {
        if self.cache.get(&id).is_some_and(|&deadline| deadline > now) {
            return true;
        }
        if let Some(expiring) = &mut self.expiring {
            while let Some(due) = expiring.first_entry().filter(|due| *due.key() <= now) {
                for id in due.remove() {
                    if self.cache.peek(&id).is_some_and(|&deadline| deadline <= now) {
                        self.cache.pop(&id);
                    }
                }
            }
            expiring.entry(now + lifetime).or_default().push(id);
        }
        self.cache.put(id, now + lifetime);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expired_entry_makes_room_only_if_it_is_freed_first() {
        for frees_expired in [false, true] {
            let mut lru = Lru::new(2, frees_expired);
            for (id, lifetime, now) in [(0, 100, 0), (1, 5, 0), (2, 100, 5)] {
                assert!(!lru.get_or_put(id, lifetime, now));
            }
            assert_eq!(lru.get_or_put(0, 100, 5), frees_expired);
        }
    }
}
