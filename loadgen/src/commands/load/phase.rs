//! The figures of a fill, or of the lookups after it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::driver::Tally;
use crate::figures::{Figures, count};
use crate::target::Measured;

/// One stretch of load.
#[derive(Serialize)]
pub struct Phase {
    #[serde(flatten)]
    pub figures: Figures,
    seconds: f64,
    operations: u64,
    hits: u64,
    misses: u64,
    stored: u64,
    refused: BTreeMap<&'static str, u64>,
    generator_bound: bool,
    held_its_pace: bool,
    #[serde(skip)]
    pub tally: Tally,
}

impl Phase {
    pub fn new(measured: Measured, shards: usize) -> Self {
        let (generator_bound, held_its_pace) =
            (measured.is_generator_bound(shards), measured.held_its_pace());
        let Measured { tally, figures, .. } = measured;
        Self {
            generator_bound,
            held_its_pace,
            figures,
            seconds: tally.elapsed.as_secs_f64(),
            operations: tally.operations(),
            hits: tally.hits,
            misses: tally.misses,
            stored: tally.stored,
            refused: tally.refused.clone(),
            tally,
        }
    }

    pub fn notes(&self, name: &str) -> impl Iterator<Item = String> {
        let bound = self.generator_bound.then(|| {
            format!("{name}: the generator was the bottleneck, so the server can go faster. Its CPU per operation still holds.")
        });
        let late = (!self.held_its_pace).then(|| {
            format!(
                "{name}: the pace was not held. Requests were {:.2?} behind at the end.",
                self.tally.behind.unwrap_or_default()
            )
        });
        let refused = self.refused.iter().map(move |(reason, &puts)| {
            format!("{name}: the server refused {} of the puts as {reason}.", count(puts))
        });
        bound.into_iter().chain(late).chain(refused)
    }
}
