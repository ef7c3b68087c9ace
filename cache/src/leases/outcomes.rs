//! Remembers for a few seconds the resolutions that left nothing to store (RFC 9520, section 3.2).
//!
//! The table has a fixed size and is apart from the leases, so a flood of failures only overwrites
//! other failures. It goes by hashes alone, because it only shapes advice and never an answer.

use pith_protocol::{Advice, Release};

const REMEMBERED_FOR: u32 = 5;

pub struct RecentOutcomes {
    /// Empty until the first outcome.
    slots: Vec<Outcome>,
    capacity: usize,
}

#[derive(Clone, Copy, Default)]
struct Outcome {
    key_hash: u64,
    /// Who failed, or `None` if the answer could not be shared, which holds for every caller.
    failed: Option<u64>,
    until: u32,
}

impl RecentOutcomes {
    pub fn new(capacity: usize) -> Self {
        Self { slots: Vec::new(), capacity }
    }

    pub fn remember(&mut self, key_hash: u64, connection: u64, reason: Release, now: u32) {
        let failed = match reason {
            Release::Abandoned => return,
            Release::Failed => Some(connection),
            Release::Uncacheable => None,
        };
        self.slots.resize(self.capacity, Outcome::default());
        let slot = self.slot(key_hash, failed);
        self.slots[slot] = Outcome { key_hash, failed, until: now + REMEMBERED_FOR };
    }

    /// A failure holds off only the connection that had it: another's resolver may be well.
    pub fn advice(&self, key_hash: u64, connection: u64, now: u32) -> Option<Advice> {
        let has = |failed| {
            self.slots.get(self.slot(key_hash, failed)).is_some_and(|outcome| {
                (outcome.key_hash, outcome.failed) == (key_hash, failed) && outcome.until > now
            })
        };
        match has(Some(connection)) {
            true => Some(Advice::HoldOff),
            false => has(None).then_some(Advice::ResolveAlone),
        }
    }

    fn slot(&self, key_hash: u64, failed: Option<u64>) -> usize {
        key_hash.wrapping_add(failed.unwrap_or(0)) as usize % self.capacity
    }
}
