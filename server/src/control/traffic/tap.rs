//! Picks the lookups to sample. One that is passed over costs a random number and no lock.

use pith_protocol::{Advice, Key, Lookup};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::sampler::{Outcome, Sampler};

/// Sees one batch's lookups and stores. Do not show it gets of a second copy.
pub struct Tap<'a> {
    sampler: &'a Sampler,
    /// By [`Outcome`].
    weights: [u32; 2],
    random: fastrand::Rng,
}

impl<'a> Tap<'a> {
    pub(super) fn new(sampler: &'a Sampler) -> Self {
        Self { sampler, weights: sampler.weights(), random: fastrand::Rng::new() }
    }

    #[inline]
    pub fn answer_lookup(&mut self, key: &Key<'_>, lookup: &Lookup<&[u8]>) {
        if let Some(answer) = lookup.answer {
            return self.hit(answer);
        }
        let Some(weight) = self.pick(Outcome::Miss) else { return };
        self.sampler.record_miss(Some(key.question.name), weight);
        // A caller that waits asks again, and one that holds off gets no answer.
        if !matches!(lookup.advice, Advice::Wait | Advice::HoldOff) {
            self.sampler.open_misses.add(hash_of(key), weight);
        }
    }

    #[inline]
    pub fn answer_store(&mut self, key: &Key<'_>, response: &[u8]) {
        if let Some(weight) = self.sampler.open_misses.take(hash_of(key)) {
            self.sampler.record_fill(response, weight, false);
        }
    }

    #[inline]
    pub fn redis_lookup(&mut self, key: &[u8], value: Option<&[u8]>) {
        if let Some(value) = value {
            return self.hit(value);
        }
        let Some(weight) = self.pick(Outcome::Miss) else { return };
        self.sampler.record_miss(None, weight);
        self.sampler.open_misses.add(xxh3_64(key), weight);
    }

    #[inline]
    pub fn redis_store(&mut self, key: &[u8], value: &[u8]) {
        if let Some(weight) = self.sampler.open_misses.take(xxh3_64(key)) {
            self.sampler.record_fill(value, weight, true);
        }
    }

    #[inline]
    fn hit(&mut self, found: &[u8]) {
        if let Some(weight) = self.pick(Outcome::Hit) {
            self.sampler.record_hit(found, weight);
        }
    }

    /// The sample's weight, if this lookup is to be one. Taking every nth lookup instead would
    /// keep in step with traffic that repeats.
    #[inline]
    fn pick(&mut self, outcome: Outcome) -> Option<u32> {
        let weight = self.weights[outcome as usize];
        (self.random.u32(..) & (weight - 1) == 0).then_some(weight)
    }
}

fn hash_of(key: &Key<'_>) -> u64 {
    let rest = u64::from(key.namespace) << 16 | u64::from(key.question.qtype);
    key.question.name.with_lowercase(|name| xxh3_64_with_seed(name, rest))
}
