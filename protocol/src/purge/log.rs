//! The purges that a node has applied, or that a client has heard of, in the order of arrival.
//!
//! A full log drops its oldest records, and keeps one *horizon* record in their place: a purge of
//! everything, under the greatest id that was dropped. A node that had those purges knows that id
//! and ignores the horizon. One that was away for too long does not, and so drops what it holds.

use std::collections::{BTreeSet, VecDeque};

use super::{PurgeId, PurgeRecord, PurgeRecordBuf};
use crate::Generation;

/// Roughly what a record takes in memory, besides its bytes.
const RECORD_OVERHEAD: usize = 64;

#[derive(Clone, Debug)]
pub struct PurgeLog {
    /// The last has `generation`, and each has one more than the record before it.
    records: VecDeque<PurgeRecordBuf>,
    /// Stands just before the first of `records`.
    horizon: Option<PurgeRecordBuf>,
    ids: BTreeSet<PurgeId>,
    /// The greatest id of any horizon, also of one that came from another log.
    known_through: Option<PurgeId>,
    generation: Generation,
    bytes: usize,
    max_bytes: usize,
}

impl PurgeLog {
    /// Room for about 9,000 purges of one name, or 45,000 names in long lists.
    pub const MAX_BYTES: usize = 1 << 20;

    /// An empty log whose first record will follow `generation`.
    pub fn new(generation: Generation) -> Self {
        Self::with_limit(generation, Self::MAX_BYTES)
    }

    pub fn with_limit(generation: Generation, max_bytes: usize) -> Self {
        Self {
            records: VecDeque::new(),
            horizon: None,
            ids: BTreeSet::new(),
            known_through: None,
            generation,
            bytes: 0,
            max_bytes,
        }
    }

    /// That of the newest record.
    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn has(&self, id: PurgeId) -> bool {
        Some(id) <= self.known_through || self.ids.contains(&id)
    }

    /// Appends a record and returns its generation, unless the log has it already.
    pub fn insert(&mut self, record: PurgeRecord<'_>) -> Option<Generation> {
        if self.has(record.id()) {
            return None;
        }
        if record.is_horizon() {
            self.known_through = Some(record.id());
        }
        self.ids.insert(record.id());
        self.records.push_back(record.to_buf());
        self.generation.0 += 1;
        self.bytes += record.as_bytes().len() + RECORD_OVERHEAD;
        while self.bytes > self.max_bytes && self.records.len() > 1 {
            self.drop_oldest();
        }
        Some(self.generation)
    }

    /// The records after `generation`, oldest first. The horizon leads if some were dropped.
    pub fn after(
        &self,
        generation: Generation,
    ) -> impl Iterator<Item = (Generation, &PurgeRecordBuf)> {
        let before_first = self.generation.0 - self.records.len() as u64;
        let horizon = self.horizon.iter().filter(move |_| generation.0 < before_first);
        let skipped = generation.0.saturating_sub(before_first).min(self.records.len() as u64);
        let records = (before_first + skipped + 1..).zip(self.records.range(skipped as usize..));
        let all = horizon.map(move |horizon| (before_first, horizon)).chain(records);
        all.map(|(generation, record)| (Generation(generation), record))
    }

    /// The id for a new purge. It is greater than all that the log knows, so that no node takes it
    /// for an old one because its maker's clock is slow.
    pub fn next_id(&self, unix_millis: u64, random: u64) -> PurgeId {
        let newest = self.ids.last().copied().max(self.known_through);
        let earliest = newest.map_or(0, |id| id.unix_millis.saturating_add(1));
        PurgeId { unix_millis: unix_millis.max(earliest), random }
    }

    fn drop_oldest(&mut self) {
        let Some(dropped) = self.records.pop_front() else { return };
        let (dropped, id) = (dropped.as_record(), dropped.as_record().id());
        self.bytes -= dropped.as_bytes().len() + RECORD_OVERHEAD;
        self.ids.remove(&id);
        if self.horizon.as_ref().is_none_or(|horizon| horizon.as_record().id() < id) {
            self.horizon = Some(PurgeRecordBuf::horizon(id));
        }
        self.known_through = self.known_through.max(Some(id));
    }
}
