//! Samples the node's lookups for `pith top`, for as long as a watcher keeps asking.
//!
//! The node only picks samples and hands them out. Watchers do the counting, so a node's work and
//! memory depend neither on the number of names nor on the number of lookups.

mod open_misses;
mod pace;
mod ring;
mod sampler;
mod tap;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pith_protocol::SamplePage;
use sampler::Sampler;
pub use sampler::sampler_bytes;
pub use tap::Tap;

/// Sampling stops within this many seconds of the last request, however its watcher has gone.
const WATCH_SECONDS: u32 = 3;
const NOT_WATCHED: u32 = 0;

pub struct Traffic {
    node_memory: usize,
    /// The second at which sampling stops.
    watched_until: AtomicU32,
    /// Made for the first watcher.
    sampler: OnceLock<Sampler>,
}

impl Traffic {
    pub fn new(node_memory: usize) -> Self {
        Self { node_memory, watched_until: NOT_WATCHED.into(), sampler: OnceLock::new() }
    }

    /// What to show one batch's lookups and stores to, if anyone is watching.
    #[inline]
    pub fn tap(&self) -> Option<Tap<'_>> {
        if self.watched_until.load(Relaxed) == NOT_WATCHED {
            return None;
        }
        self.sampler.get().map(Tap::new)
    }

    /// Starts or prolongs the sampling, and shows `read` the samples after `cursor`.
    pub fn watch<T>(
        &self,
        cursor: u64,
        now: Duration,
        read: impl FnOnce(SamplePage<'_>) -> T,
    ) -> T {
        let sampler = self.sampler.get_or_init(|| Sampler::new(self.node_memory));
        self.watched_until.fetch_max(now.as_secs() as u32 + WATCH_SECONDS, Relaxed);
        sampler.read(cursor, now, read)
    }

    /// Stops the sampling and forgets its names, once no watcher has asked for a while.
    pub fn upkeep(&self, now: u32) {
        let has_lapsed = |until| (until != NOT_WATCHED && until <= now).then_some(NOT_WATCHED);
        if self.watched_until.fetch_update(Relaxed, Relaxed, has_lapsed).is_ok() {
            self.sampler.get().inspect(|sampler| sampler.reset());
        }
    }
}
