//! Sends a script's requests, and checks and counts every reply.
//!
//! A [`Driver`] writes batches straight to sockets, which costs least. [`ClientDriver`] goes through
//! `pith-client`, for what only the client knows: second copies, and nodes that fail.
//! [`on_threads`] runs several of either at once.

mod batches;
mod client;
mod connection;
mod lanes;
mod link;
mod plan;
mod script;
mod session;
mod stores;
mod synthetic;
mod tally;
mod threads;

pub use batches::Driver;
pub use client::ClientDriver;
pub use link::{Endpoint, Link};
pub use plan::{Pace, Plan, Shape};
pub use script::{Action, Op, Script};
pub use synthetic::{Order, Pool, Synthetic};
pub use tally::{Observer, Tally};
pub use threads::on_threads;
