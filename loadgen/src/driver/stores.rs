//! Makes lookups of one key share one miss, as they do in a resolver.
//!
//! Hundreds of lookups are in flight at once. Without this, each one that was sent before the first
//! one's answer was stored would count as a miss of its own.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::Op;

pub(super) struct Stores {
    by_key: HashMap<u64, Store>,
    /// The keys of the stores that have ended, oldest first.
    ended: VecDeque<u64>,
    /// How many of those to remember. It is more than can be in flight beside one lookup.
    remembered: usize,
}

enum Store {
    /// With the lookups that wait for it.
    UnderWay(Vec<Op>),
    EndedAt(u64),
}

/// What becomes of a lookup that found nothing.
pub(super) enum Miss {
    /// It is the first, and its answer must be stored.
    Counts,
    /// It waits for a store, and comes back from [`Stores::end`].
    Waits,
    /// The answer was stored while it was in flight.
    IsOutdated,
}

impl Stores {
    pub fn new(remembered: usize) -> Self {
        Self { by_key: HashMap::default(), ended: VecDeque::new(), remembered }
    }

    pub fn miss(&mut self, key: u64, op: Op, sent_at: u64) -> Miss {
        match self.by_key.get_mut(&key) {
            Some(Store::UnderWay(waiting)) => {
                waiting.push(op);
                Miss::Waits
            }
            Some(Store::EndedAt(time)) if *time >= sent_at => Miss::IsOutdated,
            _ => {
                self.by_key.insert(key, Store::UnderWay(Vec::new()));
                Miss::Counts
            }
        }
    }

    /// Returns the lookups that waited for this store.
    pub fn end(&mut self, key: u64, now: u64) -> Vec<Op> {
        if self.ended.len() >= self.remembered
            && let Some(oldest) = self.ended.pop_front()
            && let Some(Store::EndedAt(_)) = self.by_key.get(&oldest)
        {
            self.by_key.remove(&oldest);
        }
        self.ended.push_back(key);
        match self.by_key.insert(key, Store::EndedAt(now)) {
            Some(Store::UnderWay(waiting)) => waiting,
            _ => Vec::new(),
        }
    }
}
