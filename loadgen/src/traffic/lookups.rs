//! Draws the entry numbers that are looked up.

use std::ops::Range;

use anyhow::{Result, ensure};
use rand::{RngExt, SeedableRng};

use super::resolver::questions;
use super::zipf::Zipf;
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
    /// Whether the entries are the resolver mix's, in which a name is asked in all its types in a row.
    pub by_name: bool,
}

impl Popularity {
    pub const UNIFORM: Self = Self { exponent: 0.0, one_time: 0.0, flood: 0.0, by_name: false };

    pub fn of(mix: Mix) -> Self {
        match mix {
            Mix::Cloudflare => Self::UNIFORM,
            Mix::Resolver => Self { exponent: 1.0, one_time: 0.05, flood: 0.0, by_name: true },
            Mix::Flood => Self { flood: 0.5, ..Self::of(Mix::Resolver) },
        }
    }

    /// The same skew over the stored entries alone, so that every lookup can hit.
    pub fn stored_only(self) -> Self {
        Self { one_time: 0.0, flood: 0.0, ..self }
    }
}

/// An endless series of entry numbers. Those below `entries` recur, and all others come once.
#[derive(Clone, Debug)]
pub struct Lookups {
    rng: Rng,
    popularity: Popularity,
    zipf: Option<Zipf>,
    entries: u64,
    /// How many names recur. Unless lookups go by name, each entry counts as one.
    names: u64,
    last_unseen: u64,
    /// How many series share the names that come once.
    shares: u64,
    /// What is still to be asked about the latest name.
    rest: Range<u64>,
}

impl Lookups {
    pub fn new(entries: usize, popularity: Popularity, seed: u64) -> Result<Self> {
        ensure!(entries > 0, "there are no entries to look up");
        let (entries, exponent) = (entries as u64, popularity.exponent);
        let names = if popularity.by_name { questions::name_of(entries - 1) + 1 } else { entries };
        Ok(Self {
            rng: Rng::seed_from_u64(seed),
            popularity,
            zipf: (exponent > 0.0).then(|| Zipf::new(names, exponent)).transpose()?,
            entries,
            names,
            last_unseen: names,
            shares: 1,
            rest: 0..0,
        })
    }

    /// Series number `share` of `shares` that are alike, and have no one-time name in common.
    pub fn share(&self, share: u64, shares: u64) -> Self {
        let rng = Rng::seed_from_u64(self.rng.clone().random::<u64>().wrapping_add(share));
        Self { rng, last_unseen: self.last_unseen + share, shares, ..self.clone() }
    }

    #[inline]
    pub fn draw(&mut self) -> u64 {
        if self.happens(self.popularity.flood) {
            return Model::FLOOD + self.unseen();
        }
        if self.rest.is_empty() {
            self.rest = self.draw_name();
        }
        self.rest.start += 1;
        self.rest.start - 1
    }

    /// The entries of the next name.
    #[inline]
    fn draw_name(&mut self) -> Range<u64> {
        let is_one_time = self.happens(self.popularity.one_time);
        let (name, end) = match &self.zipf {
            _ if is_one_time => (self.unseen(), u64::MAX),
            Some(zipf) => (zipf.draw(&mut self.rng) * STRIDE % self.names, self.entries),
            None => (self.rng.random_range(0..self.names), self.entries),
        };
        let all =
            if self.popularity.by_name { questions::entries_of(name) } else { name..name + 1 };
        all.start..all.end.min(end)
    }

    #[inline]
    fn happens(&mut self, share: f64) -> bool {
        share > 0.0 && self.rng.random::<f64>() < share
    }

    fn unseen(&mut self) -> u64 {
        self.last_unseen += self.shares;
        self.last_unseen
    }
}

impl Iterator for Lookups {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        Some(self.draw())
    }
}
