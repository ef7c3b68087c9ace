//! Sockets and threads. Only `program` uses this module.
//!
//! The main thread accepts connections and shakes hands. It then hands each socket to a core, which
//! moves bytes between it and a session from then on.

mod backlog;
mod busy_poll;
mod connection;
mod cores;
mod handshake;
mod large_requests;
mod listener;
mod stream;
mod worker;

pub use cores::{Cores, StartingCores};
pub use handshake::{accept_native, accept_redis};
pub use listener::Listener;
