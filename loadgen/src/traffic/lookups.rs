//! Draws the entry numbers that are looked up.

use anyhow::{Result, anyhow, ensure};
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use super::{Mix, Model, Rng};

/// A prime above any entry count. Stepping by it keeps popular entries from being stored side by
/// side, which would flatter a cache that keeps them in order.
const STRIDE: u64 = 4_294_967_291;

/// How lookups spread over entries.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Popularity {
    /// The Zipf exponent. 0 is uniform.
    pub exponent: f64,
    /// The share of ordinary lookups that are for a name that is never asked for again.
    pub one_time: f64,
    /// The share of all lookups that are for a random subdomain.
    pub flood: f64,
}

impl Popularity {
    pub const UNIFORM: Self = Self { exponent: 0.0, one_time: 0.0, flood: 0.0 };

    pub fn of(mix: Mix) -> Self {
        match mix {
            Mix::Cloudflare => Self::UNIFORM,
            Mix::Resolver => Self { exponent: 1.0, one_time: 0.05, flood: 0.0 },
            Mix::Flood => Self { flood: 0.5, ..Self::of(Mix::Resolver) },
        }
    }

    /// The same skew over the stored entries alone, so that every lookup can hit.
    pub fn stored_only(self) -> Self {
        Self { exponent: self.exponent, ..Self::UNIFORM }
    }
}

/// An endless series of entry numbers. Those below `entries` recur, and all others come once.
#[derive(Clone, Debug)]
pub struct Lookups {
    rng: Rng,
    popularity: Popularity,
    zipf: Option<Zipf<f64>>,
    entries: u64,
    unseen: u64,
}

impl Lookups {
    pub fn new(entries: usize, popularity: Popularity, seed: u64) -> Result<Self> {
        ensure!(entries > 0, "there are no entries to look up");
        let exponent = popularity.exponent;
        let zipf = Zipf::new(entries as f64, exponent)
            .map_err(|_| anyhow!("the Zipf exponent is {exponent} but must be 0 or more"))?;
        let entries = entries as u64;
        Ok(Self {
            rng: Rng::seed_from_u64(seed),
            popularity,
            zipf: (exponent > 0.0).then_some(zipf),
            entries,
            unseen: entries,
        })
    }

    #[inline]
    pub fn draw(&mut self) -> u64 {
        let Popularity { one_time, flood, .. } = self.popularity;
        let is_flood = flood > 0.0 && self.rng.random::<f64>() < flood;
        if is_flood || (one_time > 0.0 && self.rng.random::<f64>() < one_time) {
            self.unseen += 1;
            return self.unseen + if is_flood { Model::FLOOD } else { 0 };
        }
        match self.zipf {
            Some(zipf) => (self.rng.sample(zipf) as u64 - 1) * STRIDE % self.entries,
            None => self.rng.random_range(0..self.entries),
        }
    }
}

impl Iterator for Lookups {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        Some(self.draw())
    }
}
