//! What the driver counts.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;

#[derive(Clone, Debug)]
pub struct Tally {
    /// False during the warm-up, whose counts are dropped.
    pub is_warm: bool,
    pub hits: u64,
    pub misses: u64,
    pub stored: u64,
    /// Puts that the server declined, by reason.
    pub refused: BTreeMap<&'static str, u64>,
    /// In nanoseconds, of every request that has had its reply.
    pub latency: Histogram<u64>,
    pub elapsed: Duration,
    /// How much of that time the generator had nothing to do.
    pub idle: Duration,
    /// How far behind its schedule the run was when it stopped sending, if it had a schedule.
    pub behind: Option<Duration>,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            is_warm: false,
            hits: 0,
            misses: 0,
            stored: 0,
            refused: BTreeMap::new(),
            latency: Histogram::new_with_max(3600 * 1_000_000_000, 2)
                .expect("the bounds are valid"),
            elapsed: Duration::ZERO,
            idle: Duration::ZERO,
            behind: None,
        }
    }
}

impl Tally {
    pub fn operations(&self) -> u64 {
        self.latency.len()
    }

    /// The latency at `quantile`, in microseconds.
    pub fn micros_at(&self, quantile: f64) -> f64 {
        self.latency.value_at_quantile(quantile) as f64 / 1e3
    }
}
