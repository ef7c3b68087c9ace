//! What the driver counts.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;

/// Is shown the tally as the warm-up ends, and then about a hundred times a second.
pub type Observer<'a> = &'a mut dyn FnMut(&Tally) -> Result<()>;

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
    /// The CPU time that the generator needed, without any that it spent spinning.
    pub work: Duration,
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
            work: Duration::ZERO,
            behind: None,
        }
    }
}

impl Tally {
    /// Counts `count` operations that each took `nanos`.
    pub fn record(&mut self, nanos: u64, count: u64) {
        if count > 0 {
            self.latency.saturating_record_n(nanos, count);
        }
    }

    /// Adds what another thread counted in the same time.
    pub fn add(&mut self, other: &Self) {
        self.hits += other.hits;
        self.misses += other.misses;
        self.stored += other.stored;
        for (reason, puts) in &other.refused {
            *self.refused.entry(reason).or_default() += puts;
        }
        self.latency += &other.latency;
        self.work += other.work;
        self.elapsed = self.elapsed.max(other.elapsed);
        self.behind = self.behind.max(other.behind);
    }

    /// The lookups and latencies that have been counted since `earlier`, unless any were dropped.
    pub fn since(&self, earlier: &Self) -> Result<Self> {
        let mut latency = self.latency.clone();
        latency.subtract(&earlier.latency)?;
        Ok(Self {
            hits: self.hits.saturating_sub(earlier.hits),
            misses: self.misses.saturating_sub(earlier.misses),
            elapsed: self.elapsed.saturating_sub(earlier.elapsed),
            latency,
            ..Self::default()
        })
    }

    /// Operations a second.
    pub fn rate(&self) -> f64 {
        self.operations() as f64 / self.elapsed.as_secs_f64()
    }

    /// `None` if nothing was looked up.
    pub fn hit_ratio(&self) -> Option<f64> {
        let lookups = self.hits + self.misses;
        (lookups > 0).then(|| self.hits as f64 / lookups as f64)
    }

    pub fn operations(&self) -> u64 {
        self.latency.len()
    }

    /// The latency at `quantile`, in microseconds.
    pub fn micros_at(&self, quantile: f64) -> f64 {
        self.latency.value_at_quantile(quantile) as f64 / 1e3
    }
}
