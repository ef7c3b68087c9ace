//! A histogram that one thread fills cheaply and any thread reads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The first bucket ends at 2¹⁰ ns, and each next one at twice that.
const FIRST_BITS: u32 = 10;
const BUCKETS: usize = 24;

#[derive(Default)]
pub struct Latency {
    counts: [AtomicU64; BUCKETS],
    nanos: AtomicU64,
}

impl Latency {
    /// Counts `requests` that each took this long. Only one thread may call it.
    #[inline]
    pub fn record(&self, elapsed: Duration, requests: u64) {
        let nanos = elapsed.as_nanos() as u64;
        let bucket = (u64::BITS - (nanos >> FIRST_BITS).leading_zeros()) as usize;
        for (cell, amount) in
            [(&self.counts[bucket.min(BUCKETS - 1)], requests), (&self.nanos, nanos * requests)]
        {
            cell.store(cell.load(Relaxed).wrapping_add(amount), Relaxed);
        }
    }

    /// Each bucket's upper bound in seconds, and its own count. The last has no bound.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        self.counts.iter().zip(FIRST_BITS..).map(|(count, bits)| {
            let is_last = bits + 1 == FIRST_BITS + BUCKETS as u32;
            (
                if is_last { f64::INFINITY } else { (1_u64 << bits) as f64 / 1e9 },
                count.load(Relaxed),
            )
        })
    }

    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }
}
