//! Every purge that the client has heard of, from any node.
//!
//! The client numbers them in its own order. A generation here is such a number, and means nothing
//! to a node.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pith_protocol::dns::Parser;
use pith_protocol::{Generation, PurgeIndex, PurgeLog, PurgeRecord};
use slab::Slab;
use tokio::sync::Notify;

/// More than a full log holds.
const MAX_NAMES: usize = 100_000;

const NO_FOLLOWER: u64 = u64::MAX;

pub struct Purges {
    known: Mutex<Known>,
    latest: AtomicU64,
    /// The least generation that a follower has finished.
    finished: AtomicU64,
    grown: Notify,
}

struct Known {
    log: PurgeLog,
    index: PurgeIndex,
    /// How far each follower has finished.
    followers: Slab<Generation>,
}

impl Purges {
    pub fn new() -> Self {
        let log = PurgeLog::new(Generation(0));
        Self {
            known: Mutex::new(Known { log, index: PurgeIndex::default(), followers: Slab::new() }),
            latest: 0.into(),
            finished: NO_FOLLOWER.into(),
            grown: Notify::new(),
        }
    }

    #[inline]
    pub fn latest(&self) -> Generation {
        Generation(self.latest.load(SeqCst))
    }

    /// The last purge that can no longer be in what this process fetches: its followers have
    /// finished with it.
    #[inline]
    pub fn finished(&self) -> Generation {
        self.latest().min(Generation(self.finished.load(SeqCst)))
    }

    pub fn has_followers(&self) -> bool {
        self.finished.load(SeqCst) != NO_FOLLOWER
    }

    /// Whether a purge after `generation` covers a response, or a Redis value.
    #[inline]
    pub fn cover_after(&self, generation: Generation, bytes: &[u8]) -> bool {
        generation < self.latest() && self.search_after(generation, bytes)
    }

    pub fn hear(&self, record: PurgeRecord<'_>) {
        let mut known = self.lock();
        if let Some(generation) = known.log.insert(record) {
            record.targets().for_each(|target| known.index.add(generation, target));
            known.index.limit_to(MAX_NAMES);
            self.latest.store(generation.0, SeqCst);
            self.grown.notify_waiters();
        }
    }

    pub fn read_log<T>(&self, read: impl FnOnce(&PurgeLog) -> T) -> T {
        read(&self.lock().log)
    }

    /// Returns once there is a purge after `generation`.
    pub async fn grown_past(&self, generation: Generation) {
        let grown = self.grown.notified();
        if self.latest() <= generation {
            grown.await;
        }
    }

    /// Changes the list of followers, or how far they have come.
    pub fn update_followers<T>(&self, change: impl FnOnce(&mut Slab<Generation>) -> T) -> T {
        let followers = &mut self.lock().followers;
        let result = change(followers);
        let slowest = followers.iter().map(|(_, finished)| finished.0).min();
        self.finished.store(slowest.unwrap_or(NO_FOLLOWER), SeqCst);
        result
    }

    #[cold]
    fn search_after(&self, generation: Generation, bytes: &[u8]) -> bool {
        match Parser::new().parse_prefix(bytes) {
            Ok(message) => self.lock().index.covers_after(generation, &message),
            Err(_) => generation < self.lock().index.latest_of_all(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
