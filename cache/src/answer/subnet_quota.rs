//! Keeps the subnets of one question from crowding popular entries out.
//!
//! An entry that has had a hit is promoted to the store's main queue. One question can have millions
//! of answers, so only so many of them may be promoted while the shard's entries turn over once.

use crate::store::{Contents, Store};

/// One question may promote an answer for this many bytes of the shard: some 4% of small entries.
const BYTES_PER_PROMOTION: usize = 1024;

pub struct SubnetQuota {
    /// Promotions in this turnover, by the low byte of the question's hash.
    used: Box<[u32; 256]>,
    limit: u32,
    /// How many entries had left the store when this turnover began.
    began_at: u64,
}

impl SubnetQuota {
    pub fn new(memory: usize) -> Self {
        Self {
            used: bytemuck::zeroed_box(),
            limit: (memory / BYTES_PER_PROMOTION) as u32,
            began_at: 0,
        }
    }

    /// Counts a promotion, unless the question has had its share.
    pub fn take(&mut self, question_hash: u64, store: &Store<impl Contents>) -> bool {
        let departures = store.evictions() + store.expirations();
        if departures - self.began_at > store.len() as u64 {
            self.used.fill(0);
            self.began_at = departures;
        }
        let used = &mut self.used[usize::from(question_hash as u8)];
        let has_room = *used < self.limit;
        *used += u32::from(has_room);
        has_room
    }
}
