//! Seeded DNS traffic: which answers exist, and in what order they are asked for.
//!
//! A [`Model`] computes the answer of any entry number. [`Answers`] holds many in memory, from a
//! model or a message file. [`Lookups`] draws entry numbers. The same seed gives the same bytes.
//!
//! ```
//! use pith_loadgen::traffic::{Answers, Mix, Model};
//!
//! let answers = Answers::generate(Model::new(Mix::Cloudflare, 1), 1000)?;
//! let entry = answers.get(7);
//! assert!(entry.response.len() > entry.key.question.wire_len());
//! # anyhow::Ok(())
//! ```

mod answers;
mod cloudflare;
mod lookups;
mod name_space;
mod names;
mod records;
mod resolver;
pub mod signatures;
mod zipf;

use pith_protocol::Key;
use pith_protocol::dns::{Edns, Flags, Header, Question};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus as Rng;

pub use answers::Answers;
pub use lookups::{Lookups, Popularity};
pub use name_space::NameSpace;
pub use resolver::synthesize;

/// A response, and the key that it is stored under.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub key: Key<'a>,
    pub response: &'a [u8],
}

impl<'a> Entry<'a> {
    /// `response` must be well formed.
    #[inline(always)]
    pub(crate) fn new(response: &'a [u8], dnssec_ok: bool) -> Self {
        let question = Question::read(response, Header::LEN).expect("the message was checked");
        let checking_disabled = Flags(response[3].into()).has(Flags::CD);
        Self { key: Key { dnssec_ok, checking_disabled, ..question.into() }, response }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Mix {
    /// What a recursive resolver sees: Zipf popularity, CNAME chains, negative and signed answers
    Resolver,
    /// Cloudflare's benchmark: 56% A, 25% AAAA and 19% TXT, looked up uniformly
    Cloudflare,
    /// The resolver mix, with half of all lookups for random subdomains of one zone
    Flood,
}

/// Computes the answer of each entry number. Different numbers have different keys.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    pub mix: Mix,
    pub seed: u64,
}

impl Model {
    /// Entry numbers from here on are random subdomains of one zone, answered with NXDOMAIN.
    pub const FLOOD: u64 = 1 << 56;

    pub fn new(mix: Mix, seed: u64) -> Self {
        Self { mix, seed }
    }

    /// Entry `number`, built in `scratch`.
    pub fn entry<'a>(&self, number: u64, scratch: &'a mut Vec<u8>) -> Entry<'a> {
        scratch.clear();
        match self.mix {
            _ if number >= Self::FLOOD => resolver::write_flood(number, self.seed, scratch),
            Mix::Cloudflare => cloudflare::write(number, self.seed, scratch),
            Mix::Resolver | Mix::Flood => resolver::write(number, self.seed, scratch),
        }
        let dnssec_ok = scratch[11] != 0 && scratch.ends_with(&Edns::new(true, &[]).head());
        Entry::new(scratch, dnssec_ok)
    }
}

/// The time by which caches judge signatures.
pub fn unix_seconds() -> u32 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as u32)
}

/// Random draws that depend on `number` and `seed` alone.
fn draws(number: u64, seed: u64) -> Rng {
    Rng::seed_from_u64(number ^ seed.wrapping_mul(0x9E37_79B9_7F4A_7C15))
}
