//! What the client does with a name's two homes. Each part has one job, and serves answers and
//! Redis entries alike.

mod entry;
mod failover;
mod mirror;
mod second_home;
mod store;

pub use entry::{Held, Subject, check_size};
pub use failover::Asked;
pub use mirror::Mirror;
pub use second_home::OtherHome;
pub use store::{Fetched, SecondHome};
