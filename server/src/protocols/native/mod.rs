//! The native protocol, which docs/protocol.md specifies.

mod answers;
mod apply;
mod follow;
mod hello;
mod list;
mod redis_entries;
mod session;
mod slow;
#[cfg(test)]
mod tests;

pub use hello::{Greeting, overloaded};
pub use session::NativeSession;
