//! What the end-to-end tests share: real programs, real sockets and sample responses.

mod build;
pub mod messages;
mod program;
pub mod raw;
pub mod resolvers;

pub use build::{binary, resident_limit};
pub use program::{Daemon, Finished, allow_open_files, corpus, run, soak_seconds, wait_until};
