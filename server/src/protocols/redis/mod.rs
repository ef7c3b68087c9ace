//! Enough of Redis for the resolvers that keep their shared cache in it. `pith-resp` reads the
//! requests, and this module carries them out.
//!
//! A Redis client cannot choose a shard, so its core borrows whichever shards a batch needs.

mod glob;
mod in_order;
mod info;
mod keyed;
mod scan;
mod session;
#[cfg(test)]
mod tests;

pub use session::RedisSession;

const _: () = assert!(pith_resp::DATABASES as usize == pith_cache::DATABASES);
