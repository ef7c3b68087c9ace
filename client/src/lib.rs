//! The async client of the pith DNS cache tier.
//!
//! A [`Client`] is cheap to clone and safe to share. It sends each name to its node and shard, puts
//! concurrent calls into one write, and reconnects by itself. A node that does not answer within
//! the deadline loses its names to the others until it does. While no node answers, calls fail at
//! once: treat an error as a miss. A resolver needs only [`Client::get_or_resolve`].
//!
//! ```no_run
//! use pith_client::protocol::Key;
//! use pith_client::protocol::dns::{NameBuf, rtype};
//! use pith_client::{Client, Config};
//!
//! # async fn example(response: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect(Config::new(["127.0.0.1:7484"])).await?;
//! let name: NameBuf = "www.example.com".parse()?;
//! let key = Key::new(name.as_name(), rtype::A);
//! client.put(&key, response).await?;
//! assert!(client.get(&key).await?.is_some());
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod address;
mod admin;
mod client;
mod config;
mod connection;
mod entries;
mod error;
mod follower;
mod node_connections;
mod policy;
mod routes;
mod tier;
mod transport;

pub use address::NodeAddress;
pub use admin::{Export, ListPart, Listing, LoggedPurge, NodeResult, PurgeLogs, Samples, Watch};
pub use bytes::Bytes;
pub use client::Client;
pub use config::{Config, Security};
pub use entries::{Answer, Found, Lease, Next, ResolveError, Source, Waiting, is_failure};
pub use error::Error;
pub use follower::{HeardPurge, PurgeFollower, PurgeMark};
pub use pith_protocol as protocol;
pub use tier::NodeState;
pub use tokio_rustls::rustls;
pub use transport::{Dialer, Stream};
