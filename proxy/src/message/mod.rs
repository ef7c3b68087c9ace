//! All that is read from askers and said to them. Nothing here touches a socket or a clock.

pub mod outline;
pub mod query;
pub mod reply;
mod rotation;
