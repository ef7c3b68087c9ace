//! What the end-to-end tests share: real programs, real sockets and sample responses.
//!
//! The programs are those that `cargo test --workspace` has just built.

pub mod messages;
mod program;
pub mod raw;
pub mod resolvers;

pub use program::{Daemon, Finished, binary, corpus, run, wait_until};
