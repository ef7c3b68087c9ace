//! What the targets share: their seeds, and the ways to compare two DNS messages.

pub mod records;
pub mod seeds;

use pith_cache::{Config, Shard};

pub const NOW: u32 = 1_800_000_000;

/// Each input gets a shard of its own, so that a failure repeats from that input alone.
pub fn shard() -> Shard {
    Shard::new(Config { secret: 1, ..Config::new(Config::MIN_MEMORY) }).unwrap()
}
