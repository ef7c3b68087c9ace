//! Draws ranks by Zipf's law in a few nanoseconds.

use anyhow::{Result, anyhow};
use rand::RngExt;
use rand_distr::weighted::WeightedAliasIndex;

use super::Rng;

/// Ranks that are within one part in this many of each other are taken to be equally likely.
const RESOLUTION: u64 = 256;

#[derive(Clone, Debug)]
pub(super) struct Zipf {
    /// Where each span of ranks starts, and then where the last one ends.
    bounds: Vec<u64>,
    spans: WeightedAliasIndex<f64>,
}

impl Zipf {
    pub fn new(count: u64, exponent: f64) -> Result<Self> {
        let next = |&rank: &u64| (rank < count).then(|| count.min(rank + 1 + rank / RESOLUTION));
        let bounds: Vec<_> = std::iter::successors(Some(0), next).collect();
        let weights = bounds.windows(2).map(|span| {
            let middle = (span[0] + span[1] + 1) as f64 / 2.0;
            (span[1] - span[0]) as f64 * middle.powf(-exponent)
        });
        let spans = WeightedAliasIndex::new(weights.collect())
            .map_err(|_| anyhow!("{exponent} is not a usable Zipf exponent"))?;
        Ok(Self { bounds, spans })
    }

    /// A rank, counted from 0.
    #[inline]
    pub fn draw(&self, rng: &mut Rng) -> u64 {
        let span = rng.sample(&self.spans);
        let (start, end) = (self.bounds[span], self.bounds[span + 1]);
        start + ((u64::from(rng.random::<u32>()) * (end - start)) >> u32::BITS)
    }
}
