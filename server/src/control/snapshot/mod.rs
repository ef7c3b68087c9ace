//! Warm restarts: when the snapshot is loaded and saved, and how removals outlast a crash.
//!
//! A purge or flush goes into the journal once it is in effect on every shard. A save notes where
//! the journal ends as it begins, and a load leaves out whatever the records after that cover.

mod files;
pub mod format;
pub mod journal;
mod load;
mod record;
mod removed;
mod save;
mod saved;
#[cfg(test)]
mod tests;
mod time;

use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
pub(crate) use journal::{JournalResult, not_recorded};
use pith_protocol::{Generation, PurgeLog};
pub use record::Entries;
pub use removed::Removal;
pub use saved::SavedState;
pub use time::Moment;
use tokio::sync::OwnedMutexGuard;
use tracing::{error, info, warn};

use self::files::Files;
use self::format::Reader;
use self::journal::Journal;
use self::load::Load;
use self::save::Save;
use super::threads::Threads;
use crate::shards::Shards;

/// The time at which the last good save began. Its lock is held by the load, and then by each save.
type LastSave = Option<Instant>;

pub(crate) struct Snapshots {
    pub journal: Arc<Journal>,
    shards: Arc<Shards>,
    threads: Arc<Threads>,
    purge_log: Arc<Mutex<PurgeLog>>,
    files: Files,
    interval: Duration,
    load: Arc<Load>,
    /// The file to load, and the lock that keeps saves waiting for it, until the load takes them.
    unread: Mutex<Option<(Reader<File>, OwnedMutexGuard<LastSave>)>>,
    last_save: Arc<tokio::sync::Mutex<LastSave>>,
    is_stopping: AtomicBool,
    figures: Figures,
}

#[derive(Default)]
struct Figures {
    is_damaged: AtomicBool,
    saves: AtomicU64,
    failures: AtomicU64,
    bytes: AtomicU64,
    /// The node's uptime at the end of the last good save, in seconds.
    saved_at: AtomicU64,
}

impl Snapshots {
    pub fn new(
        saved: SavedState,
        shards: &Arc<Shards>,
        threads: &Arc<Threads>,
        purge_log: &Arc<Mutex<PurgeLog>>,
    ) -> Arc<Self> {
        let SavedState { files, interval, journal, reader, removed, damage } = saved;
        let last_save = Arc::<tokio::sync::Mutex<_>>::default();
        let snapshots = Self {
            journal: Journal::new(journal, threads.main.clone()),
            shards: Arc::clone(shards),
            threads: Arc::clone(threads),
            purge_log: Arc::clone(purge_log),
            files,
            interval,
            load: Load::new(shards, reader.is_some().then_some(removed)),
            unread: reader.zip(Arc::clone(&last_save).try_lock_owned().ok()).into(),
            last_save,
            is_stopping: false.into(),
            figures: Figures::default(),
        };
        damage.inspect(|damage| snapshots.report(damage));
        Arc::new(snapshots)
    }

    /// Begins the load and the timed saves.
    pub fn start(self: &Arc<Self>) {
        if let Some((reader, no_saves)) = self.unread.lock().expect(NO_PANIC).take() {
            let snapshots = Arc::clone(self);
            self.threads.main.spawn_blocking(move || {
                snapshots.load(reader);
                drop(no_saves);
            });
        }
        let snapshots = Arc::clone(self);
        self.threads.main.spawn(async move {
            loop {
                tokio::select! {
                    () = tokio::time::sleep(snapshots.interval), if !snapshots.interval.is_zero() => {}
                    () = snapshots.journal.grew_long() => {}
                }
                // It logs its own failure.
                let _ = snapshots.save().await;
            }
        });
    }

    /// Keeps what a removal covers from being loaded. Call it before the removal reaches a shard.
    pub fn exclude_from_load(&self, removal: &Removal) {
        self.load.exclude(removal);
    }

    /// Returns once the file holds all that was stored before the call. Run it to its end.
    pub async fn save(self: &Arc<Self>) -> anyhow::Result<()> {
        let asked = Instant::now();
        let mut last_save = self.last_save.lock().await;
        if last_save.is_none_or(|began| began <= asked) {
            anyhow::ensure!(!self.is_stopping(), "the server is stopping");
            *last_save = Some(self.write(false).await?);
        }
        Ok(())
    }

    /// Saves for the last time, unless that would lose what has yet to be loaded.
    pub async fn finish(self: &Arc<Self>) -> anyhow::Result<()> {
        self.is_stopping.store(true, Relaxed);
        let _no_other_save = self.last_save.lock().await;
        let saved = if self.load.is_running() {
            info!("stopped during the load, so the snapshot stays as it is");
            Ok(())
        } else {
            self.write(true).await.map(drop)
        };
        let journal = Arc::clone(&self.journal);
        self.threads.main.spawn_blocking(move || journal.flush()).await?;
        saved
    }

    pub fn readiness(&self) -> Result<(), &'static str> {
        match (self.is_stopping(), self.load.is_running()) {
            (true, _) => Err("stopping"),
            (_, true) => Err("loading the snapshot"),
            _ => Ok(()),
        }
    }

    pub fn counters(&self) -> [(&'static str, u64); 7] {
        let Figures { is_damaged, saves, failures, bytes, saved_at } = &self.figures;
        let age = self.shards.clock.uptime().as_secs().saturating_sub(saved_at.load(Relaxed));
        [
            ("snapshot_loading", self.load.is_running().into()),
            ("snapshot_loaded_entries", self.load.stored.load(Relaxed)),
            ("snapshot_damaged", is_damaged.load(Relaxed).into()),
            ("snapshot_saves", saves.load(Relaxed)),
            ("snapshot_failures", failures.load(Relaxed)),
            ("snapshot_bytes", bytes.load(Relaxed)),
            ("snapshot_age_seconds", age),
        ]
    }

    /// Blocks. If the server stops meanwhile, the load still counts as running.
    fn load(&self, reader: Reader<File>) {
        let started = Instant::now();
        let result = self.load.run(&self.threads, reader, || self.is_stopping());
        if self.is_stopping() {
            return;
        }
        result.unwrap_or_else(|damage| self.report(&damage));
        let (entries, seconds) = (self.load.stored.load(Relaxed), started.elapsed().as_secs_f64());
        info!(path = self.files.snapshot.to_str(), entries, seconds, "loaded the snapshot");
        self.load.end();
    }

    fn report(&self, damage: &anyhow::Error) {
        self.figures.is_damaged.store(true, Relaxed);
        error!(path = self.files.snapshot.to_str(), "the snapshot is damaged: {damage}");
        match self.files.keep_damaged() {
            Ok(path) => info!(path = path.to_str(), "kept the damaged snapshot"),
            Err(error) => warn!(%error, "cannot keep the damaged snapshot"),
        }
    }

    /// Replaces the snapshot, counts and logs the result, and returns the time at which it began.
    async fn write(self: &Arc<Self>, is_last: bool) -> anyhow::Result<Instant> {
        let (snapshots, began, path) = (Arc::clone(self), Instant::now(), &self.files.snapshot);
        let written = self.threads.main.spawn_blocking(move || snapshots.replace_files(is_last));
        let bytes = written.await?.inspect_err(|error| {
            self.figures.failures.fetch_add(1, Relaxed);
            error!(path = path.to_str(), %error, "cannot save the snapshot");
        });
        let bytes = bytes.with_context(|| format!("cannot save the snapshot {path:?}"))?;
        self.figures.saves.fetch_add(1, Relaxed);
        self.figures.bytes.store(bytes, Relaxed);
        self.figures.saved_at.store(self.shards.clock.uptime().as_secs(), Relaxed);
        let seconds = began.elapsed().as_secs_f64();
        info!(path = path.to_str(), bytes, seconds, "saved the snapshot");
        Ok(began)
    }

    /// Blocks, and returns the snapshot's size.
    fn replace_files(&self, is_last: bool) -> anyhow::Result<u64> {
        // In this order, the log has every purge that the journal is about to forget.
        let last_removal = self.journal.last_id();
        let log = self.purge_log.lock().expect(NO_PANIC);
        let purge_log = log.after(Generation::ANY).map(|(_, purge)| purge.clone()).collect();
        drop(log);
        let Self { shards, threads, files, .. } = self;
        let save = Save { shards, threads, files, last_removal, purge_log, is_last };
        let bytes = save.write(|| self.is_stopping())?;
        self.journal.forget_through(last_removal);
        Ok(bytes)
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }
}

const NO_PANIC: &str = "nothing panics under this lock";
