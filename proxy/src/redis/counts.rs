//! The Redis front's metrics.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pith_daemon::monitor::Metrics;

#[derive(Clone, Copy)]
pub enum Event {
    Hit,
    Miss,
    /// A read that the tier did not answer in time.
    Failed,
    Stored,
    /// A write for which no node was answering, or that a purge covered.
    Dropped,
    LoginFailed,
    TurnedAway,
}

/// One worker's counts, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
pub struct Counts([AtomicU64; 7]);

impl Counts {
    pub fn note(&self, event: Event) {
        self.0[event as usize].fetch_add(1, Relaxed);
    }
}

pub fn report<'a>(workers: impl Iterator<Item = &'a Counts> + Clone, metrics: &mut Metrics) {
    let total = |event: Event| {
        workers.clone().map(|counts| counts.0[event as usize].load(Relaxed)).sum::<u64>() as f64
    };
    for (result, event) in [("hit", Event::Hit), ("miss", Event::Miss), ("failed", Event::Failed)] {
        let (name, help) = ("pith_proxy_redis_reads_total", "Redis keys read from the tier.");
        metrics.counter(name, help, &[("result", result)], total(event));
    }
    for (result, event) in [("queued", Event::Stored), ("dropped", Event::Dropped)] {
        let (name, help) = ("pith_proxy_redis_writes_total", "Redis keys written to the tier.");
        metrics.counter(name, help, &[("result", result)], total(event));
    }
    for (reason, event) in [("password", Event::LoginFailed), ("limit", Event::TurnedAway)] {
        let (name, help) = ("pith_proxy_redis_refusals_total", "Redis clients that were refused.");
        metrics.counter(name, help, &[("reason", reason)], total(event));
    }
}
