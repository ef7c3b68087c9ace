//! Which of the client's purges one node has.

use std::collections::HashSet;

use pith_protocol::{Generation, PurgeId, PurgeLog, PurgeRecord, PurgeRecordBuf};

/// A node is handed records until they take this many bytes, and then the client waits for it.
const HANDFUL_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct NodePurges {
    /// The node has every purge up to this generation of the client's log.
    applied: Generation,
    /// The later ones that it has too.
    ahead: HashSet<PurgeId>,
    horizon: Option<PurgeId>,
}

impl NodePurges {
    pub fn note(&mut self, record: PurgeRecord<'_>) {
        self.ahead.insert(record.id());
        if record.is_horizon() {
            self.horizon = self.horizon.max(Some(record.id()));
        }
    }

    /// The generation up to which the node has everything, given that it has it up to `confirmed`.
    pub fn advance(&mut self, log: &PurgeLog, confirmed: Generation) -> Generation {
        let from = self.applied.max(confirmed);
        let had = log.after(from).take_while(|(_, record)| self.has(record));
        self.applied = had.last().map_or(from, |(generation, _)| generation);
        if self.applied == log.generation() {
            self.ahead = HashSet::new();
        }
        self.applied
    }

    /// The next records that the node lacks, and the generation that they bring it to.
    pub fn lacking(&self, log: &PurgeLog) -> (Vec<PurgeRecordBuf>, Generation) {
        let (mut records, mut bytes) = (Vec::new(), 0);
        for (generation, record) in log.after(self.applied).filter(|(_, record)| !self.has(record))
        {
            records.push(record.clone());
            bytes += record.as_record().as_bytes().len();
            if bytes >= HANDFUL_BYTES {
                return (records, generation);
            }
        }
        (records, log.generation())
    }

    pub fn has(&self, record: &PurgeRecordBuf) -> bool {
        let id = record.as_record().id();
        Some(id) <= self.horizon || self.ahead.contains(&id)
    }
}
