//! Work that concerns the whole node, such as purges, snapshots and statistics.
//!
//! It uses the shards, and knows nothing of sessions or sockets.

mod admission;
mod flush;
mod metrics;
mod purges;
pub mod snapshot;
mod stats;
mod threads;
mod traffic;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use admission::{Admission, Place};
use anyhow::Context;
use pith_cache::StoredEntry;
use pith_protocol::{NodeInfo, PurgeLog, Stats};
use purges::Purger;
use snapshot::{SavedState, Snapshots};
use stats::HugePages;
pub use threads::Threads;
use tokio::sync::Semaphore;
use traffic::Traffic;
pub use traffic::{Tap, sampler_bytes};

use crate::access::Access;
use crate::random;
use crate::shards::Shards;

/// How often a shard is given time to expire entries and leases.
const UPKEEP_INTERVAL: Duration = Duration::from_millis(500);

/// What a node is made of.
pub struct Parts {
    pub settings: Settings,
    pub access: Access,
    /// They must be at the generation of `purge_log`.
    pub shards: Shards,
    pub threads: Threads,
    pub purge_log: PurgeLog,
    /// `None` without `--snapshot`.
    pub saved: Option<SavedState>,
}

pub struct Settings {
    pub name: Option<String>,
    pub memory: usize,
    pub max_ttl: u32,
    pub max_connections: usize,
}

/// What all threads share.
pub struct Node {
    pub settings: Settings,
    pub access: Access,
    pub shards: Arc<Shards>,
    pub threads: Arc<Threads>,
    pub admission: Admission,
    pub purges: Purger,
    pub traffic: Traffic,
    snapshots: Option<Arc<Snapshots>>,
    huge_pages: HugePages,
    /// Each walk builds a large reply, so there is at most one for each core.
    walks: Semaphore,
    incarnation: u64,
    is_stopping: AtomicBool,
}

impl Node {
    /// The node can serve at once, but does no work of its own until [`start`](Self::start).
    pub fn new(parts: Parts) -> Arc<Self> {
        let Parts { settings, access, shards, threads, purge_log, saved } = parts;
        let (shards, threads) = (Arc::new(shards), Arc::new(threads));
        let purge_log = Arc::new(Mutex::new(purge_log));
        let snapshots = saved.map(|saved| Snapshots::new(saved, &shards, &threads, &purge_log));
        Arc::new(Self {
            admission: Admission::new(settings.max_connections),
            purges: Purger::new(Arc::clone(&shards), snapshots.clone(), purge_log),
            traffic: Traffic::new(settings.memory),
            huge_pages: HugePages::default(),
            walks: Semaphore::new(shards.count()),
            incarnation: random(),
            is_stopping: false.into(),
            settings,
            access,
            shards,
            threads,
            snapshots,
        })
    }

    /// Begins each shard's upkeep, the load of the snapshot and the timed saves.
    pub fn start(self: &Arc<Self>) {
        for index in 0..self.shards.count() {
            self.threads.on_core(index, Arc::clone(self).keep_up(index));
        }
        self.snapshots.iter().for_each(Snapshots::start);
    }

    /// Saves for the last time. The node serves until the process ends.
    pub async fn stop(&self) -> anyhow::Result<()> {
        self.is_stopping.store(true, Relaxed);
        match &self.snapshots {
            Some(snapshots) => snapshots.finish().await,
            None => Ok(()),
        }
    }

    /// Runs a shard's upkeep until the last save, which then has the core to itself.
    async fn keep_up(self: Arc<Self>, index: usize) {
        while !self.is_stopping.load(Relaxed) {
            let _ = tokio::time::timeout(UPKEEP_INTERVAL, self.purges.sweep_is_due(index)).await;
            while !self.is_stopping.load(Relaxed) && self.upkeep(index) {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Does one slice of a shard's sweep or upkeep, and returns whether more is waiting.
    pub fn upkeep(&self, index: usize) -> bool {
        let (mut shard, now) = (self.shards.lock(index), self.shards.clock.seconds());
        self.traffic.upkeep(now);
        let has_more = shard.upkeep(now);
        self.purges.note_swept(shard.take_finished_purges());
        has_more
    }

    pub fn describe(&self, now: Duration) -> NodeInfo<&str> {
        NodeInfo {
            name: self.settings.name.as_deref(),
            incarnation: self.incarnation,
            unix_millis: now.as_millis() as u64,
            max_ttl: self.settings.max_ttl,
            connections: self.admission.open() as u32,
            max_connections: self.admission.limit as u32,
        }
    }

    pub async fn stats(&self) -> Stats {
        let huge_page_bytes = self.huge_pages.measure(&self.threads).await;
        let mut stats = self.quick_stats();
        stats.process.insert("huge_page_bytes".into(), huge_page_bytes);
        stats
    }

    /// All but `huge_page_bytes`, which takes long to measure.
    pub fn quick_stats(&self) -> Stats {
        let own = [("memory_limit_bytes", self.settings.memory as u64)].into_iter();
        let snapshots = self.snapshots.iter().flat_map(|snapshots| snapshots.counters());
        let others = self.admission.counters().into_iter().chain(self.purges.counters());
        stats::collect(&self.shards, own.chain(others).chain(snapshots))
    }

    /// Returns once the snapshot holds all that was stored before the call.
    pub async fn save(&self) -> anyhow::Result<()> {
        let snapshots = self.snapshots.clone();
        let snapshots = snapshots.context("the server was started without --snapshot")?;
        self.threads.on_main(async move { snapshots.save().await }).await
    }

    /// Removes the Redis entries of one database, or of all. It runs to its end, whether or not the
    /// result is awaited.
    pub fn flush(
        self: &Arc<Self>,
        database: Option<u8>,
    ) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let node = Arc::clone(self);
        self.threads.on_main(async move {
            flush::flush(&node.shards, &node.threads, node.snapshots.as_deref(), database).await
        })
    }

    /// As [`Shards::walk`], once it is this caller's turn.
    pub async fn walk(&self, cursor: u64, visit: impl FnMut(StoredEntry<'_>, u32) -> bool) -> u64 {
        let _turn = self.walks.acquire().await;
        self.shards.walk(cursor, visit).await
    }
}
