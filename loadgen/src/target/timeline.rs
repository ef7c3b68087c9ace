//! What a server did, moment by moment.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::driver::Tally;

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Timeline {
    pub moments: Vec<Moment>,
    /// When a node was killed, frozen or added.
    #[serde(skip)]
    pub event_seconds: Option<f64>,
    #[serde(skip)]
    started: Instant,
}

/// The figures of the load cover the time since the moment before, and are absent without load.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Moment {
    pub seconds: f64,
    pub resident_bytes: u64,
    pub operations_per_second: Option<f64>,
    pub hit_ratio: Option<f64>,
    pub p99_micros: Option<f64>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { moments: Vec::new(), event_seconds: None, started: Instant::now() }
    }
}

impl Timeline {
    /// Since the server was started or first reached.
    pub fn seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    /// Adds the present moment. `latest` is the load since the last one.
    pub fn note(&mut self, resident_bytes: u64, latest: Option<&Tally>) {
        self.moments.push(Moment {
            seconds: self.seconds(),
            resident_bytes,
            operations_per_second: latest.map(Tally::rate),
            hit_ratio: latest.and_then(Tally::hit_ratio),
            p99_micros: latest.filter(|t| t.operations() > 0).map(|tally| tally.micros_at(0.99)),
        });
    }
}
