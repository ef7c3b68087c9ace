//! What pith's servers and clients agree on: keys, frames, routing and a view of DNS messages.
//!
//! Nothing here touches a socket. `docs/protocol.md` in the repository specifies the bytes.

#![forbid(unsafe_code)]

pub mod dns;
pub mod frame;
mod generation;
mod inspect;
mod key;
pub mod message_file;
mod node;
mod purge;
mod redis_entry;
mod refusal;
mod reply;
mod request;
pub mod route;
mod stats;
mod subnet;

pub use generation::Generation;
pub use inspect::{EntryPlace, Event, Freshness, ListPage, ListedEntry, Sample, SamplePage};
pub use key::{Key, KeyBuf};
pub use node::NodeInfo;
pub use purge::{
    Purge, PurgeBuf, PurgeId, PurgeIndex, PurgeLog, PurgePage, PurgeRecord, PurgeRecordBuf, Purged,
};
pub use redis_entry::{RedisKey, Value};
pub use refusal::Refusal;
pub use reply::{Advice, ErrorCode, Lookup, Reply};
pub use request::{GetOptions, Hello, LeaseId, Release, Request};
pub use stats::{Counters, Stats};
pub use subnet::{Subnet, SubnetError};

/// The protocol version that the handshake carries.
pub const VERSION: u8 = 1;

/// Where `pithd` listens, and clients connect, unless told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7484";
