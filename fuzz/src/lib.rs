//! What the targets share: their seeds, a shard, a node, and the ways to compare two DNS messages.

pub mod frames;
pub mod node;
pub mod records;
pub mod redis;
pub mod seeds;

use pith_cache::{Config, Shard};
use pith_protocol::Generation;

pub const NOW: u32 = 1_800_000_000;
pub const GENERATION: Generation = Generation(7);

/// Each input gets a shard of its own, so that a failure repeats from that input alone.
pub fn shard() -> Shard {
    Shard::new(config()).unwrap()
}

fn config() -> Config {
    Config { secret: 1, generation: GENERATION, ..Config::new(Config::MIN_MEMORY) }
}
