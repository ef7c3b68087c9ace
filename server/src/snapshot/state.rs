//! Keeps the load, the saves and the journal of one snapshot in order.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, RwLockReadGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, Notify, RwLock};
use tokio::task::spawn_blocking;
use tracing::{error, info, warn};

use super::files::{self, Files};
use super::format::{OpenError, Reader};
use super::journal::Journal;
use super::removed::Removed;
use super::{Removal, load, save};
use crate::node::Node;

/// Each time the journal grows by this many records, a save empties it.
const JOURNAL_RECORDS: u64 = 4096;

pub struct State {
    files: Files,
    pub interval: Duration,
    /// Held by the load, and then by each save. It has the time that the last good save began.
    pub turn: Arc<Mutex<Option<Instant>>>,
    /// Shared by the removals under way.
    pub sweeps: Arc<RwLock<()>>,
    journal: Arc<Mutex<Journal>>,
    pub journal_is_long: Notify,
    /// What the load must leave out.
    removed: std::sync::RwLock<Removed>,
    /// Until the load takes it.
    unread: std::sync::Mutex<Option<Reader<File>>>,
    pub is_loading: AtomicBool,
    pub is_damaged: AtomicBool,
    pub is_stopping: AtomicBool,
    pub loaded: AtomicU64,
    pub saves: AtomicU64,
    pub failures: AtomicU64,
    pub size: AtomicU64,
    pub opened: Instant,
    /// Seconds from `opened` to the end of the last good save.
    pub saved_at: AtomicU64,
}

impl State {
    pub fn open(path: &Path, interval: Duration) -> anyhow::Result<Self> {
        // A limit on file sizes should fail a save as a full disk does, and not end the process.
        let _ = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        let files = Files::claim(path)?;
        let (reader, mut damage) = match files::open_snapshot(&files.snapshot)?.map(Reader::open) {
            Some(Err(error @ OpenError::DamagedHeader)) => (None, Some(error.into())),
            reader => (reader.transpose()?, None),
        };

        let mut last_shown = reader.as_ref().map(|reader| reader.header().last_removal);
        let (mut removed, mut has_gap) = (Removed::default(), false);
        let journal = Journal::open(&files.journal, |record| {
            match &record.removal {
                Some(removal) => removed.add(removal),
                None => has_gap = true,
            }
            if last_shown.take_if(|&mut id| id == record.id && id != 0).is_some() {
                (removed, has_gap) = Default::default();
            }
        });
        let journal = journal.with_context(|| format!("cannot read {:?}", files.journal))?;
        if has_gap && reader.is_some() {
            damage = Some(anyhow!("a purge in its journal is unreadable, so no entry is loaded"));
        }

        let reader = reader.filter(|_| !has_gap);
        let state = Self {
            files,
            interval,
            turn: Arc::default(),
            sweeps: Arc::default(),
            journal: Arc::new(Mutex::new(journal)),
            journal_is_long: Notify::new(),
            removed: removed.into(),
            is_loading: reader.is_some().into(),
            unread: reader.into(),
            is_damaged: false.into(),
            is_stopping: false.into(),
            loaded: 0.into(),
            saves: 0.into(),
            failures: 0.into(),
            size: 0.into(),
            opened: Instant::now(),
            saved_at: 0.into(),
        };
        damage.inspect(|damage| state.report(damage));
        Ok(state)
    }

    /// Blocks. If the server stops meanwhile, `is_loading` stays set.
    pub fn load(self: &Arc<Self>, node: &Node) {
        let Some(reader) = self.unread.lock().expect(NO_PANIC).take() else { return };
        let started = Instant::now();
        let result = load::read(node, self, reader);
        if self.is_stopping.load(Relaxed) {
            return;
        }
        result.unwrap_or_else(|damage| self.report(&damage));
        let (entries, seconds) = (self.loaded.load(Relaxed), started.elapsed().as_secs_f64());
        info!(path = self.files.snapshot.to_str(), entries, seconds, "loaded the snapshot");
        (0..node.shard_count()).for_each(|index| node.lock(index).end_restore());
        self.is_loading.store(false, Relaxed);
        self.change_removed(|removed| *removed = Removed::default());
    }

    fn report(&self, damage: &anyhow::Error) {
        self.is_damaged.store(true, Relaxed);
        error!(path = self.files.snapshot.to_str(), "the snapshot is damaged: {damage}");
        match self.files.keep_damaged() {
            Ok(path) => info!(path = path.to_str(), "kept the damaged snapshot"),
            Err(error) => warn!(%error, "cannot keep the damaged snapshot"),
        }
    }

    pub async fn save(self: Arc<Self>, node: Arc<Node>, is_last: bool) -> anyhow::Result<()> {
        let asked = Instant::now();
        let mut last_began = self.turn.lock().await;
        if last_began.is_some_and(|began| began > asked) {
            return Ok(());
        }
        let shown = {
            let _no_sweeps = self.sweeps.write().await;
            self.journal.lock().await.end()
        };
        let (state, began) = (Arc::clone(&self), Instant::now());
        let written = spawn_blocking(move || {
            let is_stopping = || state.is_stopping.load(Relaxed);
            let size = save::write(&node, &state.files, shown.last_id, is_last, is_stopping)?;
            if let Err(error) = state.journal.blocking_lock().forget_until(shown) {
                warn!(%error, "cannot shorten the journal");
            }
            anyhow::Ok(size)
        });
        let path = &self.files.snapshot;
        let bytes = written.await?.inspect_err(|error| {
            self.failures.fetch_add(1, Relaxed);
            error!(path = path.to_str(), %error, "cannot save the snapshot");
        });
        let bytes = bytes.with_context(|| format!("cannot save the snapshot {path:?}"))?;
        *last_began = Some(began);
        self.saves.fetch_add(1, Relaxed);
        self.size.store(bytes, Relaxed);
        self.saved_at.store(self.opened.elapsed().as_secs(), Relaxed);
        info!(
            path = path.to_str(),
            bytes,
            seconds = began.elapsed().as_secs_f64(),
            "saved the snapshot"
        );
        Ok(())
    }

    pub async fn append(&self, removal: Removal) -> anyhow::Result<()> {
        let mut journal = Arc::clone(&self.journal).lock_owned().await;
        let end = spawn_blocking(move || journal.append(&removal).map(|()| journal.end())).await?;
        let end = end.with_context(|| format!("cannot write {:?}", self.files.journal))?;
        if end.records.is_multiple_of(JOURNAL_RECORDS) {
            self.journal_is_long.notify_one();
        }
        Ok(())
    }

    pub fn removed(&self) -> RwLockReadGuard<'_, Removed> {
        self.removed.read().expect(NO_PANIC)
    }

    pub fn change_removed(&self, change: impl FnOnce(&mut Removed)) {
        change(&mut self.removed.write().expect(NO_PANIC));
    }
}

const NO_PANIC: &str = "nothing panics under this lock";
