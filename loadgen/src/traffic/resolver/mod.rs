//! Traffic shaped like a recursive resolver's.
//!
//! Each constant says where it comes from. "Measured on the crawl" is 17,418 answers to A questions.
//! "Fitted" values give the totals that were counted in 10,621 mixed answers, which
//! `tests/traffic.rs` holds the mix to. The rest is assumed.
//!
//! Entries repeat one another as much in a million as in ten thousand, so a large run is no easier
//! to compress than that sample.

pub(super) mod questions;
mod response;
mod zones;

use pith_protocol::Key;
use pith_protocol::dns::{Builder, Flags, Name, Question, Section, rcode, rtype};
use rand::{RngExt, SeedableRng};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) use self::zones::{Soa, zone_of};
use super::Rng;
use super::names::{Spelling, shuffle};

/// Values, each with its share in thousandths.
type Shares<T> = &'static [(T, u32)];

const FLOODED_ZONE: u16 = 0x5EED;

pub(super) fn write(number: u64, seed: u64, out: &mut Vec<u8>) {
    let mut spelling = Spelling::new();
    response::write(&questions::key(number, seed, &mut spelling), seed, out);
}

pub(super) fn write_flood(number: u64, seed: u64, out: &mut Vec<u8>) {
    let mut spelling = Spelling::new();
    let name = spelling.digits(shuffle(number, 56, seed), 36, 11).zone(FLOODED_ZONE).name();
    let (zone, flags) = (zone_of(name), Flags::RESPONSE.with_rcode(rcode::NXDOMAIN));
    let soa = Soa::of(zone, seed);
    Builder::new(out, 0, flags, Question::new(name, rtype::A))
        .record(Section::Authority, zone, rtype::SOA, soa.ttl, &soa.data)
        .finish()
        .expect("one record fits");
}

/// Appends a plausible response to `key`. The same key always gets the same one.
pub fn synthesize(key: &Key<'_>, out: &mut Vec<u8>) {
    response::write(key, 0, out);
}

/// Draws that are the same wherever `name` comes up, in any letter case.
fn draws_for(name: Name<'_>, seed: u64) -> Rng {
    Rng::seed_from_u64(name.with_lowercase(|name| xxh3_64_with_seed(name, seed)))
}

fn pick<T: Copy>(shares: Shares<T>, rng: &mut Rng) -> T {
    let mut rest = rng.random_range(0..1000_u32);
    let found =
        shares.iter().find(|(_, share)| rest.checked_sub(*share).map(|r| rest = r).is_none());
    found.expect("shares add up to 1000").0
}
