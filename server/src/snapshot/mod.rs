//! Warm restarts: when the snapshot is loaded and saved, and how removals outlast a crash.
//!
//! A removal goes into the journal before it sweeps the shards. A save notes where the journal ends
//! at a time when no sweep runs, and a load leaves out whatever the records after that cover. Only
//! the main runtime's blocking threads touch the files.

mod files;
pub mod format;
pub mod journal;
mod load;
mod record;
mod removed;
mod save;
mod state;
#[cfg(test)]
mod tests;
mod time;

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
pub use record::Records;
use state::State;
pub use time::Moment;
use tokio::runtime::Handle;
use tokio::sync::OwnedRwLockReadGuard;
use tokio::task::spawn_blocking;
use tracing::info;

use crate::node::Node;
use crate::options::parse_time;
pub use crate::removal::Removal;

/// Bounds the memory of a save or a load, and how many cores work on it at once.
const BLOCKS_IN_FLIGHT: usize = 8;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Warm restarts")]
pub(crate) struct SnapshotOptions {
    /// Load this file at start, and save to it at an interval, on `pith snapshot` and on shutdown
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,

    /// The pause between saves. With 0, there are no timed saves
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = parse_time)]
    snapshot_interval: Duration,
}

impl SnapshotOptions {
    /// The most memory that a save or a load takes.
    pub fn buffer_bytes(&self) -> usize {
        self.snapshot.as_ref().map_or(0, |_| (BLOCKS_IN_FLIGHT + 2) * format::MAX_PAYLOAD)
    }
}

pub(crate) struct Snapshots {
    main: Handle,
    /// `None` without `--snapshot`.
    state: Option<Arc<State>>,
}

impl Snapshots {
    /// Claims the files, and fails if they are not this server's to replace.
    pub fn open(options: &SnapshotOptions) -> anyhow::Result<Self> {
        let state = options.snapshot.as_deref().map(|path| {
            let state = State::open(path, options.snapshot_interval).map(Arc::new);
            state.with_context(|| format!("cannot use the snapshot {path:?}"))
        });
        Ok(Self { main: Handle::current(), state: state.transpose()? })
    }

    /// Runs a task on the main thread to its end, whether or not the result is awaited.
    pub fn detach<T: Send + 'static, F: Future<Output = anyhow::Result<T>> + Send + 'static>(
        &self,
        task: F,
    ) -> impl Future<Output = anyhow::Result<T>> + use<T, F> {
        let running = self.main.spawn(task);
        async { running.await.context("the server is stopping")? }
    }

    /// Keeps what a removal covers from being loaded, now or after a crash. Hold the guard until
    /// the removal has swept the shards.
    pub async fn record(
        &self,
        removal: &Removal,
    ) -> (Option<OwnedRwLockReadGuard<()>>, anyhow::Result<()>) {
        let Some(state) = &self.state else { return (None, Ok(())) };
        let sweeping = Arc::clone(&state.sweeps).read_owned().await;
        if state.is_loading.load(Relaxed) {
            state.change_removed(|removed| removed.add(removal));
        }
        (Some(sweeping), state.append(removal.clone()).await)
    }

    pub fn readiness(&self) -> Result<(), &'static str> {
        match &self.state {
            Some(state) if state.is_stopping.load(Relaxed) => Err("stopping"),
            Some(state) if state.is_loading.load(Relaxed) => Err("loading the snapshot"),
            _ => Ok(()),
        }
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let Some(state) = &self.state else { return Vec::new() };
        let saved_at = state.saved_at.load(Relaxed);
        vec![
            ("snapshot_loading", state.is_loading.load(Relaxed).into()),
            ("snapshot_loaded_entries", state.loaded.load(Relaxed)),
            ("snapshot_damaged", state.is_damaged.load(Relaxed).into()),
            ("snapshot_saves", state.saves.load(Relaxed)),
            ("snapshot_failures", state.failures.load(Relaxed)),
            ("snapshot_bytes", state.size.load(Relaxed)),
            ("snapshot_age_seconds", state.opened.elapsed().as_secs().saturating_sub(saved_at)),
        ]
    }
}

/// Begins the load and the timed saves. Call it on the main thread, before any request is served.
pub(crate) fn start(node: &Arc<Node>) {
    let Some(state) = node.snapshots.state.clone() else { return };
    let turn = Arc::clone(&state.turn).try_lock_owned().expect("nothing has asked for a save yet");
    if state.is_loading.load(Relaxed) {
        (0..node.shard_count()).for_each(|index| node.lock(index).begin_restore());
    }
    let (loader, node) = (Arc::clone(node), Arc::clone(node));
    let loading = Arc::clone(&state);
    spawn_blocking(move || {
        loading.load(&loader);
        drop(turn);
    });
    tokio::spawn(async move {
        loop {
            tokio::select! {
                () = tokio::time::sleep(state.interval), if !state.interval.is_zero() => {}
                () = state.journal_is_long.notified() => {}
            }
            // It logs its own failure.
            let _ = save(Arc::clone(&node)).await;
        }
    });
}

/// Returns once the file holds all that was stored before the call.
pub(crate) fn save(node: Arc<Node>) -> impl Future<Output = anyhow::Result<()>> {
    let saver = Arc::clone(&node);
    node.snapshots.detach(async move {
        let state = saver.snapshots.state.clone();
        state.context("the server was started without --snapshot")?.save(saver, false).await
    })
}

/// Saves for the last time, unless that would lose what has yet to be loaded.
pub(crate) async fn finish(node: &Arc<Node>) -> anyhow::Result<()> {
    let Some(state) = node.snapshots.state.clone() else { return Ok(()) };
    state.is_stopping.store(true, Relaxed);
    drop(state.turn.lock().await);
    if state.is_loading.load(Relaxed) {
        info!("stopped during the load, so the snapshot stays as it is");
        return Ok(());
    }
    state.save(Arc::clone(node), true).await
}

fn random() -> u64 {
    RandomState::new().hash_one(0)
}
