//! Walks the shards one after another, in slices beside other traffic: for exports and `SCAN`.

use pith_cache::{StoredEntry, Verdict};

use super::Shards;

/// A cursor has the shard's index above the shard's own cursor.
const POSITION_BITS: u32 = 40;

/// So that a reply comes soon even where few of the entries are wanted.
const SLICES_PER_REPLY: usize = 256;

impl Shards {
    /// Shows `visit` the entries from `cursor` on, with the time, up to the end of the slice in
    /// which it says that it has enough. Returns the cursor to go on from. A walk starts and ends
    /// with 0.
    pub async fn walk(
        &self,
        cursor: u64,
        mut visit: impl FnMut(StoredEntry<'_>, u32) -> bool,
    ) -> u64 {
        let mut index = (cursor >> POSITION_BITS) as usize;
        let (mut position, mut has_enough) = (cursor & ((1 << POSITION_BITS) - 1), false);
        for _ in 0..SLICES_PER_REPLY {
            if has_enough || index >= self.count() {
                break;
            }
            let next = {
                let (mut shard, now) = (self.lock(index), self.clock.seconds());
                shard.scan(position, now, |entry| {
                    has_enough |= visit(entry, now);
                    Verdict::Keep
                })
            };
            (index, position) = next.map_or((index + 1, 0), |next| (index, next));
            tokio::task::yield_now().await;
        }
        if index < self.count() { (index as u64) << POSITION_BITS | position } else { 0 }
    }
}
