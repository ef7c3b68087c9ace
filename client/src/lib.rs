//! The async client of the pith DNS cache tier.
//!
//! A [`Client`] is cheap to clone and safe to share. It sends each name to its node and shard, puts
//! concurrent calls into one write, and reconnects by itself. No call waits past the deadline, and
//! while a node is down its calls fail at once: treat an error as a miss. A resolver needs only
//! [`Client::get_or_resolve`].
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

mod admin;
mod calls;
mod client;
mod config;
mod connection;
mod error;
mod lease;
mod node;
mod resolve;
mod topology;
mod wire;

pub use admin::{Export, NodeResult};
pub use bytes::Bytes;
pub use client::Client;
pub use config::{Config, Security};
pub use error::Error;
pub use lease::{Found, Lease, Next, Waiting};
pub use pith_protocol as protocol;
pub use resolve::{Answer, ResolveError, Source, is_failure};
pub use tokio_rustls::rustls;
