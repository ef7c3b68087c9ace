//! A shard's settings.

use std::hash::{BuildHasher, RandomState};

use pith_protocol::Generation;

use crate::redis_entry::DEFAULT_UNBOUND_SECRET;

#[derive(Clone, Copy)]
pub struct Config {
    /// Bytes for everything that the shard holds. They are touched only as it fills.
    pub memory: usize,
    /// Every TTL is clamped to this many seconds.
    pub max_ttl: u32,
    /// How many seconds an expired answer is kept, while there is room, for callers that ask for it.
    pub stale_for: u32,
    /// Keys the index's hash, so that names which collide cannot be known in advance. Fix it only
    /// to make a simulation repeat.
    pub secret: u64,
    /// The shard's generation until its first purge. Writes that bring an earlier one are refused.
    pub generation: Generation,
    /// Unbound's `secret-seed` setting. A Redis key that Unbound derived with it takes no memory.
    pub unbound_secret: &'static [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error(
        "a shard has {memory} bytes of memory but needs {} to {}",
        Config::MIN_MEMORY,
        Config::MAX_MEMORY
    )]
    Memory { memory: usize },
    #[error("the longest TTL is {max_ttl} s but must be 1 to {} s", Config::MAX_SECONDS)]
    MaxTtl { max_ttl: u32 },
    #[error("stale answers are kept for {stale_for} s but the limit is {} s", Config::MAX_SECONDS)]
    StaleFor { stale_for: u32 },
}

impl Config {
    pub const MIN_MEMORY: usize = 4 << 20;
    pub const MAX_MEMORY: usize = 256 << 30;
    /// A year.
    pub const MAX_SECONDS: u32 = 366 * DAY;

    /// TTLs of up to a day, stale answers for a day, a random secret, and a random generation,
    /// which differs from any before a restart.
    pub fn new(memory: usize) -> Self {
        let random = || RandomState::new().hash_one(0);
        Self {
            memory,
            max_ttl: DAY,
            stale_for: DAY,
            secret: random(),
            generation: Generation(random() >> 1 | 1),
            unbound_secret: DEFAULT_UNBOUND_SECRET,
        }
    }

    pub fn check(&self) -> Result<(), ConfigError> {
        let Self { memory, max_ttl, stale_for, .. } = *self;
        if !(Self::MIN_MEMORY..=Self::MAX_MEMORY).contains(&memory) {
            return Err(ConfigError::Memory { memory });
        }
        if !(1..=Self::MAX_SECONDS).contains(&max_ttl) {
            return Err(ConfigError::MaxTtl { max_ttl });
        }
        if stale_for > Self::MAX_SECONDS {
            return Err(ConfigError::StaleFor { stale_for });
        }
        Ok(())
    }
}

const DAY: u32 = 86_400;
