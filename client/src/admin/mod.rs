//! The calls that reach every node. Each has connections of its own, so lookups never wait for it.

mod connection;
mod every_node;
mod export;
mod list;
mod purge;
mod watch;

pub use every_node::NodeResult;
pub use export::Export;
pub use list::{ListPart, Listing};
pub use purge::{LoggedPurge, PurgeLogs};
pub use watch::{Samples, Watch};
