//! A node's clock as the client reckons it, so that a store can say when its TTLs were right.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

/// How far one reading may set the reckoning back. It allows for drift, but not for a slow reply.
const DRIFT_MILLIS: u64 = 1;

/// Runs a little behind the node's, by the time that a reply takes.
pub struct NodeClock {
    start: Instant,
    unix_millis_at_start: AtomicU64,
}

impl NodeClock {
    pub fn new(unix_millis: u64, now: Instant) -> Self {
        Self { start: now, unix_millis_at_start: unix_millis.into() }
    }

    pub fn adjust(&self, unix_millis: u64, now: Instant) {
        let read = unix_millis.saturating_sub(self.millis_since_start(now));
        let reckoned = self.unix_millis_at_start.load(Relaxed).saturating_sub(DRIFT_MILLIS);
        self.unix_millis_at_start.store(read.max(reckoned), Relaxed);
    }

    pub fn seconds_at(&self, time: Instant) -> u32 {
        (self.millis_at(time) / 1000) as u32
    }

    pub fn millis_at(&self, time: Instant) -> u64 {
        let before_start = self.start.saturating_duration_since(time).as_millis() as u64;
        let at_start = self.unix_millis_at_start.load(Relaxed).saturating_sub(before_start);
        at_start.saturating_add(self.millis_since_start(time))
    }

    fn millis_since_start(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.start).as_millis() as u64
    }
}
