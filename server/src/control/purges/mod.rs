//! Applies purges to the node, and lets clients follow its log of them.
//!
//! A purge takes effect on every shard before [`Purger::apply`] returns. Two slower things follow:
//! the journal makes it last through a crash, and each shard's next sweep frees its entries.

mod recent;

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Context;
use pith_protocol::{
    Generation, Purge, PurgeId, PurgeLog, PurgePage, PurgeRecord, PurgeRecordBuf, Purged,
};
use tokio::sync::{Notify, watch};
use tracing::info;

use self::recent::RecentPurges;
use super::snapshot::{Removal, Snapshots};
use crate::random;
use crate::shards::{ConnectionId, Notice, Shards};

/// Past this, a client that does not wait for its purges is made to wait for the journal.
const MAX_UNRECORDED_BYTES: usize = 256 << 10;

pub struct Purger {
    shards: Arc<Shards>,
    snapshots: Option<Arc<Snapshots>>,
    /// Held while a purge is applied, so that whoever reads a generation finds it on every shard.
    log: Arc<Mutex<PurgeLog>>,
    /// The connections that wait for the log to grow. Locked after the log.
    followers: Mutex<HashSet<ConnectionId>>,
    recent: watch::Sender<RecentPurges>,
    /// One for each shard.
    needs_sweep: Box<[Notify]>,
}

impl Purger {
    /// The shards must be at the log's generation.
    pub fn new(
        shards: Arc<Shards>,
        snapshots: Option<Arc<Snapshots>>,
        log: Arc<Mutex<PurgeLog>>,
    ) -> Self {
        let needs_sweep = (0..shards.count()).map(|_| Notify::new()).collect();
        let (followers, recent) = Default::default();
        Self { shards, snapshots, log, followers, recent, needs_sweep }
    }

    /// Applies a purge that came without a record, and returns the id of the one that it is given.
    pub fn apply_new(&self, purge: Purge<'_>, from: impl Display) -> PurgeId {
        let id = self.log().next_id(self.shards.clock.now().as_millis() as u64, random());
        self.apply(PurgeRecordBuf::new(id, &from.to_string(), purge).as_record(), from);
        id
    }

    /// From now on, nothing that the record covers and that is already stored is served. Returns
    /// false, and changes nothing, if the log has the record already.
    pub fn apply(&self, record: PurgeRecord<'_>, from: impl Display) -> bool {
        let mut log = self.log();
        let Some(generation) = log.insert(record) else {
            if self.recent.borrow().has_failed(record.id()) {
                self.write_to_journal(record);
            }
            return false;
        };
        self.recent.send_modify(|all| all.begin(record.id(), generation, self.shards.count()));
        if let Some(snapshots) = &self.snapshots {
            snapshots.exclude_from_load(&Removal::Purge(record.to_buf()));
        }
        for (mut shard, needs_sweep) in self.shards.each().zip(&self.needs_sweep) {
            shard.start_purge(generation, record.targets());
            needs_sweep.notify_one();
        }
        self.write_to_journal(record);
        for follower in self.followers().drain() {
            self.shards.mailboxes.post(follower, Notice::PurgeLogGrew);
        }
        drop(log);
        info!(id = %record.id(), author = record.author(), %from, targets = record.to_string(), "purged");
        true
    }

    fn write_to_journal(&self, record: PurgeRecord<'_>) {
        let Some(snapshots) = &self.snapshots else { return };
        let (id, bytes, recent) = (record.id(), record.as_bytes().len(), self.recent.clone());
        recent.send_modify(|all| all.begin_write(id, bytes));
        snapshots.journal.append(Removal::Purge(record.to_buf()), move |result| {
            recent.send_modify(|all| all.end_write(id, bytes, result));
        });
    }

    /// Whether purges come faster than the disk takes them.
    pub fn is_journal_behind(&self) -> bool {
        self.recent.borrow().unrecorded_bytes > MAX_UNRECORDED_BYTES
    }

    /// Waits until the journal has taken a purge, or has failed to.
    pub async fn written(&self, id: PurgeId) {
        let _ = self.recent.subscribe().wait_for(|all| !all.is_writing(id)).await;
    }

    /// Waits until a purge is on disk and its entries are freed, and counts them.
    pub async fn finished(&self, id: PurgeId) -> anyhow::Result<Purged> {
        let (mut recent, mut outcome) = (self.recent.subscribe(), None);
        let has_outcome = |all: &RecentPurges| {
            outcome = all.outcome(id);
            outcome.is_some()
        };
        drop(recent.wait_for(has_outcome).await);
        outcome.context("the server is stopping")?
    }

    /// Whether the log has this very record, and not just a horizon that stands for it.
    pub fn is_in_log(&self, id: PurgeId) -> bool {
        self.log().after(Generation::ANY).any(|(_, record)| record.as_record().id() == id)
    }

    /// Returns once a purge has given the shard something to sweep.
    pub async fn sweep_is_due(&self, shard: usize) {
        self.needs_sweep[shard].notified().await;
    }

    /// Takes in what one shard's sweep has removed for each purge that it has finished.
    pub fn note_swept(&self, finished: Vec<(Generation, Purged)>) {
        if !finished.is_empty() {
            self.recent.send_modify(|all| all.note_swept(finished));
        }
    }

    /// Whether the log ends at `generation`. If so, `follower` gets a notice when it grows.
    pub fn follow(&self, generation: Generation, follower: ConnectionId) -> bool {
        let log = self.log();
        let is_at_end = log.generation() == generation;
        if is_at_end {
            self.followers().insert(follower);
        }
        is_at_end
    }

    pub fn unfollow(&self, follower: ConnectionId) {
        self.followers().remove(&follower);
    }

    /// Shows `read` the records that come next after `generation`.
    pub fn read_page(&self, generation: Generation, millis: u64, read: impl FnOnce(PurgePage<'_>)) {
        let log = self.log();
        // A generation that the log has not reached is from before a restart.
        let after = if generation > log.generation() { Generation::ANY } else { generation };
        read(PurgePage::of(&log, after, millis));
    }

    /// The log's records, oldest first.
    pub fn records(&self) -> Vec<PurgeRecordBuf> {
        self.log().after(Generation::ANY).map(|(_, record)| record.clone()).collect()
    }

    pub fn counters(&self) -> [(&'static str, u64); 1] {
        [("purges", self.recent.borrow().begun)]
    }

    fn log(&self) -> MutexGuard<'_, PurgeLog> {
        self.log.lock().expect("nothing panics under this lock")
    }

    fn followers(&self) -> MutexGuard<'_, HashSet<ConnectionId>> {
        self.followers.lock().expect("nothing panics under this lock")
    }
}
