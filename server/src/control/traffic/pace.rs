//! Sets how few lookups are sampled, so that samples come at a steady rate under any load.

use std::time::Duration;

/// How fast the bucket empties.
const STEPS_PER_SECOND: f64 = 4.0;
/// Keeps a weight, and a sum of a few, within 32 bits.
const MAX_HALVINGS: usize = 24;

/// A leaky bucket of sample bytes. Each `step` of bytes in it halves the share that is sampled, so
/// a burst takes a step for each doubling of its size.
#[derive(Clone, Copy)]
pub struct Pace {
    step: usize,
    level: usize,
}

impl Pace {
    pub fn new(step: usize) -> Self {
        Self { step, level: 0 }
    }

    /// One lookup in so many is sampled. It is a power of two.
    pub fn weight(&self) -> u32 {
        1 << (self.level / self.step)
    }

    pub fn add(&mut self, bytes: usize) {
        self.level = (self.level + bytes).min(MAX_HALVINGS * self.step);
    }

    pub fn leak(&mut self, elapsed: Duration) {
        let bytes = elapsed.as_secs_f64() * STEPS_PER_SECOND * self.step as f64;
        self.level = self.level.saturating_sub(bytes as usize);
    }
}
