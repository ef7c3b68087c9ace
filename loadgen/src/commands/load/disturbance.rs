//! What a node's death, freezing or joining did to the lookups.

use anyhow::{Context, Result};
use serde::Serialize;

use crate::figures::{percent, three_digits};
use crate::target::{Event, Measured, Timeline};

#[derive(Serialize)]
pub struct Disturbance {
    pub kind: Event,
    /// On the timeline.
    pub seconds: f64,
    pub hit_ratio_before: f64,
    /// Over all the rest of the run.
    pub hit_ratio_after: f64,
    /// In any moment of the timeline from the event on.
    lowest_hit_ratio: f64,
    p99_micros_before: f64,
    p99_micros_after: f64,
    pub max_micros_after: f64,
}

impl Disturbance {
    pub const LABELS: [&str; 6] = [
        "hit ratio before",
        "hit ratio after",
        "hit ratio at its lowest",
        "p99 µs before",
        "p99 µs after",
        "max µs after",
    ];

    pub fn of(kind: Event, lookups: &Measured, timeline: &Timeline) -> Result<Self> {
        let (before, seconds) =
            lookups.before_event.as_ref().zip(timeline.event_seconds).context("no event came")?;
        let after = lookups.tally.since(before)?;
        let ratios = before.hit_ratio().zip(after.hit_ratio());
        let (hit_ratio_before, hit_ratio_after) =
            ratios.context("there must be lookups before and after the event; move --event-at")?;
        let later = timeline.moments.iter().filter(|moment| moment.seconds > seconds);
        Ok(Self {
            kind,
            seconds,
            hit_ratio_before,
            hit_ratio_after,
            lowest_hit_ratio: later.filter_map(|at| at.hit_ratio).fold(hit_ratio_after, f64::min),
            p99_micros_before: before.micros_at(0.99),
            p99_micros_after: after.micros_at(0.99),
            max_micros_after: after.micros_at(1.0),
        })
    }

    /// In the order of the [`LABELS`](Self::LABELS).
    pub fn cells(&self) -> Vec<String> {
        let ratios = [self.hit_ratio_before, self.hit_ratio_after, self.lowest_hit_ratio];
        let micros = [self.p99_micros_before, self.p99_micros_after, self.max_micros_after];
        [ratios.map(percent), micros.map(three_digits)].concat()
    }
}
