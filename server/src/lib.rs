//! The server of the pith cache tier: one pinned thread and one shard for each core.
//!
//! Each of these modules uses only those below it:
//!
//! | Module | What it holds |
//! |---|---|
//! | `sockets` | Listeners, handshakes, the cores' threads, and the limits on what connections hold |
//! | `protocols` | A session for the native protocol and one for Redis, on bytes and a time |
//! | `control` | What concerns the whole node: purges, snapshots, admission and statistics |
//! | `shards` | The shards' locks, and the runner of a batch over several of them |
//!
//! `program` puts them together as `pithd`. [`offline`] does so without sockets or threads.

mod access;
pub mod allocator;
mod control;
pub mod offline;
mod options;
mod program;
mod protocols;
mod shards;
mod sizing;
mod sockets;
#[cfg(test)]
mod testing;

use std::hash::{BuildHasher, RandomState};

pub use control::snapshot;
pub use program::main;

/// For ids and markers that must differ from one run to the next.
fn random() -> u64 {
    RandomState::new().hash_one(0)
}
