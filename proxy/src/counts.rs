//! What each thread counts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pith_daemon::Latency;

use crate::message::outline::Outline;
use crate::message::reply::Outcome;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// In the order of [`Outcome`].
pub const OUTCOMES: [&str; 9] =
    ["hit", "stale", "miss", "passed", "failed", "held_off", "overloaded", "rejected", "denied"];

/// By number, and then all the rest.
pub const RCODES: [&str; 8] =
    ["NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "other"];

#[derive(Default)]
pub struct Counts {
    pub queries: [Counter; OUTCOMES.len()],
    pub replies: [Counter; RCODES.len()],
    pub near_hits: Counter,
    pub tier_errors: Counter,
    pub latency: Latency,
}

/// A count that one thread adds to and any thread reads.
#[derive(Default)]
pub struct Counter(AtomicU64);

/// Keeps a warning that every query could cause from filling the log.
pub struct Occasional(Mutex<Option<Instant>>);

impl Counts {
    #[inline]
    pub fn count_query(&self, outcome: Outcome) {
        self.queries[outcome as usize].add(1);
    }

    #[inline]
    pub fn count_reply(&self, outcome: Outcome, reply: &[u8]) {
        // Only a rejection can have an extended code: BADVERS.
        let is_extended = matches!(outcome, Outcome::Rejected | Outcome::Denied)
            && Outline::read(reply).is_some_and(|reply| reply.extended_rcode() != 0);
        let code = if is_extended { usize::MAX } else { usize::from(reply[3] & 0xF) };
        self.replies[code.min(RCODES.len() - 1)].add(1);
    }
}

impl Counter {
    #[inline]
    pub fn add(&self, count: u64) {
        self.0.store(self.get() + count, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Occasional {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn then(&self, warn: impl FnOnce()) {
        if let Some(mut last) = self.0.try_lock()
            && last.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL)
        {
            *last = Some(Instant::now());
            warn();
        }
    }
}
