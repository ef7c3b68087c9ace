//! The calls that reach every node. Each has connections of its own, so lookups never wait for it.

mod every_node;
mod export;
mod line;
mod purge;

pub use every_node::NodeResult;
pub use export::Export;
pub use purge::{LoggedPurge, PurgeLogs};
