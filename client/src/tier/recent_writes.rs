//! When this process last wrote each entry, so that a copy of what was read before cannot undo that.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use pith_protocol::route::Route;
use tokio::time::Instant;

/// Entries that share a slot cost one another a copy at worst.
const SLOTS: usize = 8192;

pub struct RecentWrites {
    started_at: Instant,
    /// Nanoseconds since the start, plus one.
    written_at: Box<[AtomicU64]>,
}

impl RecentWrites {
    pub fn new() -> Self {
        Self { started_at: Instant::now(), written_at: (0..SLOTS).map(|_| 0.into()).collect() }
    }

    /// What was read up to `time` will not be copied.
    #[inline]
    pub fn note(&self, route: Route, time: Instant) {
        self.written_at[route.0 as usize % SLOTS].fetch_max(self.stamp(time), SeqCst);
    }

    pub fn has_any_since(&self, route: Route, time: Instant) -> bool {
        self.written_at[route.0 as usize % SLOTS].load(SeqCst) >= self.stamp(time)
    }

    #[inline]
    fn stamp(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.started_at).as_nanos() as u64 + 1
    }
}
