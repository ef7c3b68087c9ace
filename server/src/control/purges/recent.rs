//! How far the node is with each recent purge, for the clients that wait for one.

use std::collections::{BTreeMap, HashMap};

use pith_protocol::{Generation, PurgeId, Purged};

use crate::control::snapshot::{JournalResult, not_recorded};

/// A finished purge is remembered until this many have followed it, since its maker may ask for
/// its count after another client has brought it.
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct RecentPurges {
    purges: HashMap<PurgeId, OnePurge>,
    ids: BTreeMap<Generation, PurgeId>,
    /// How many purges the node has applied since it started.
    pub begun: u64,
    /// The size of the records that wait for the journal.
    pub unrecorded_bytes: usize,
}

struct OnePurge {
    shards_left: usize,
    purged: Purged,
    /// `None` while the journal is being written.
    recorded: Option<JournalResult>,
}

impl RecentPurges {
    pub fn begin(&mut self, id: PurgeId, generation: Generation, shards: usize) {
        while self.ids.len() >= REMEMBERED
            && let Some((_, &oldest)) = self.ids.first_key_value()
            && self.outcome(oldest).is_some()
        {
            self.ids.pop_first();
            self.purges.remove(&oldest);
        }
        let new =
            OnePurge { shards_left: shards, purged: Purged::default(), recorded: Some(Ok(())) };
        self.purges.insert(id, new);
        self.ids.insert(generation, id);
        self.begun += 1;
    }

    pub fn begin_write(&mut self, id: PurgeId, bytes: usize) {
        self.unrecorded_bytes += bytes;
        self.purges.entry(id).and_modify(|purge| purge.recorded = None);
    }

    pub fn end_write(&mut self, id: PurgeId, bytes: usize, result: JournalResult) {
        self.unrecorded_bytes -= bytes;
        self.purges.entry(id).and_modify(|purge| purge.recorded = Some(result));
    }

    pub fn note_swept(&mut self, finished: Vec<(Generation, Purged)>) {
        for (generation, purged) in finished {
            if let Some(purge) = self.ids.get(&generation).and_then(|id| self.purges.get_mut(id)) {
                purge.shards_left -= 1;
                purge.purged += purged;
            }
        }
    }

    pub fn is_writing(&self, id: PurgeId) -> bool {
        self.purges.get(&id).is_some_and(|purge| purge.recorded.is_none())
    }

    /// Whether the journal could not take the purge.
    pub fn has_failed(&self, id: PurgeId) -> bool {
        self.purges.get(&id).is_some_and(|purge| matches!(purge.recorded, Some(Err(_))))
    }

    /// `None` while the purge is under way. One that is no longer remembered has removed nothing.
    pub fn outcome(&self, id: PurgeId) -> Option<anyhow::Result<Purged>> {
        let Some(purge) = self.purges.get(&id) else { return Some(Ok(Purged::default())) };
        let recorded = purge.recorded.clone().filter(|_| purge.shards_left == 0)?;
        Some(recorded.map(|()| purge.purged).map_err(not_recorded))
    }
}
