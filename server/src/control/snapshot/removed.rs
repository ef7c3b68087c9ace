//! Purges and flushes, and the test of whether any of them covers an entry of a snapshot.

use std::collections::HashSet;

use pith_cache::StoredEntry;
use pith_protocol::dns::Parser;
use pith_protocol::{Generation, PurgeIndex, PurgeRecordBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Removal {
    Purge(PurgeRecordBuf),
    /// The Redis entries of one database, or of all.
    Flush(Option<u8>),
}

/// The order of the purges does not matter here: each came after every entry of the snapshot.
const SAVED: Generation = Generation(0);
const PURGED: Generation = Generation(1);

/// What a load must leave out. The test costs the same for one removal as for thousands.
#[derive(Default)]
pub struct Removed {
    purges: PurgeIndex,
    flushed: HashSet<Option<u8>>,
}

impl Removed {
    pub fn add(&mut self, removal: &Removal) {
        match removal {
            Removal::Purge(purge) => {
                purge.as_record().targets().for_each(|target| self.purges.add(PURGED, target));
            }
            Removal::Flush(database) => _ = self.flushed.insert(*database),
        }
    }

    pub fn is_everything(&self) -> bool {
        self.purges.latest_of_all() == PURGED
    }

    #[inline]
    pub fn covers(&self, entry: StoredEntry<'_>, parser: &mut Parser) -> bool {
        let (StoredEntry::Answer { message: bytes, .. } | StoredEntry::Redis { value: bytes, .. }) =
            entry;
        let is_flushed =
            |database| self.flushed.contains(&None) || self.flushed.contains(&Some(database));
        self.is_everything()
            || matches!(entry, StoredEntry::Redis { database, .. } if is_flushed(database))
            || self.purges.latest() == PURGED
                && parser
                    .parse_prefix(bytes)
                    .is_ok_and(|message| self.purges.covers_after(SAVED, &message))
    }
}
