//! The Redis front, through which Unbound's `cachedb` reaches the whole tier.
//!
//! Each of Unbound's calls blocks one of its workers. So a `SET` is acknowledged at once and stored
//! behind, and a `GET` that the tier cannot answer in time is a miss.

mod connection;
mod counts;
mod keyed;
mod listener;
mod recent_reads;

pub use listener::{RedisFront, RedisSocket};
