//! Redis entries: keys and values as a Redis client stores them, given back byte for byte.
//!
//! They share the shard's memory with answers, but no lookup of one kind finds the other.
//!
//! ```text
//! +------------+-------+-------+--------------------+
//! | first byte | [key] | value | [Unbound's expiry] |
//! +------------+-------+-------+--------------------+
//! ```

mod encode;
mod expiry;
mod key;
mod stored_key;
mod unbound;
mod value;

pub use encode::{MAX_REDIS_VALUE, RedisEncoder, RedisError};
pub use expiry::{expiry_of, stored_form, times_of};
pub use key::{DATABASES, MAX_REDIS_KEY, RedisKey, database_of};
pub use stored_key::{PreparedRedisKey, RedisKeys};
pub use unbound::{DEFAULT_UNBOUND_SECRET, Trailer};
pub use value::ValueUnpacker;
