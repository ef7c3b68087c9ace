//! A compact DNS cache: one shard of pith, for use inside your own resolver.
//!
//! A [`Shard`] takes responses in wire form, applies the rules of caching, and gives them back as
//! whole responses with aged TTLs. It has no threads, I/O or clock. Calls take `now` in Unix
//! seconds, since signatures expire at such times. It should never go backwards: a shard goes by the
//! latest that it has seen. Call [`Shard::upkeep`] about once a second.
//!
//! ```
//! use pith_cache::protocol::Key;
//! use pith_cache::protocol::dns::{Builder, Flags, NameBuf, Parser, Section, rtype};
//! use pith_cache::{Config, Shard};
//!
//! let name: NameBuf = "www.example.com".parse()?;
//! let key = Key::new(name.as_name(), rtype::A);
//! let mut response = Vec::new();
//! Builder::new(&mut response, 0, Flags::RESPONSE, key.question)
//!     .record(Section::Answer, name.as_name(), rtype::A, 300, &[192, 0, 2, 1])
//!     .finish()?;
//!
//! let mut shard = Shard::new(Config::new(64 << 20))?;
//! shard.put(&key, &response, 1000)?;
//! let hit = shard.get(&key, 1100).expect("still fresh");
//! assert_eq!(Parser::new().parse(hit)?.records()[0].ttl, 200);
//! assert!(shard.get(&key, 1300).is_none());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod answer;
mod config;
mod contents;
mod entry_kind;
mod hashing;
mod leases;
mod pack;
mod piece;
mod purges;
mod redis_entry;
mod restore_filter;
mod shard;
mod statistics;
mod store;

pub use answer::Prepared;
pub use config::{Config, ConfigError};
pub use leases::Caller;
pub use pith_protocol as protocol;
pub use redis_entry::Trailer as UnboundTrailer;
pub use redis_entry::{
    DATABASES, MAX_REDIS_KEY, MAX_REDIS_VALUE, PreparedRedisKey, RedisError, RedisKey,
};
pub use shard::{RedisHit, Restored, Shard, StoredEntry, Verdict};
pub use statistics::{LeaseStatistics, Lookups, MemoryUse, MissCauses, Statistics};

/// What a tool needs to train the table that compresses names.
pub mod symbols {
    pub use crate::pack::{MAX_SYMBOL_LEN, MAX_SYMBOLS, Symbols};
}
