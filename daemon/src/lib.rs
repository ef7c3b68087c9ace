//! What `pithd` and `pith-proxy` do alike as long-running programs.

mod clock;
pub mod flags;
mod latency;
mod logging;
pub mod monitor;
pub mod process;
mod reload;
mod secrets;

pub use clock::Clock;
pub use latency::Latency;
pub use logging::Logging;
pub use reload::Reloads;
pub use secrets::{HANDSHAKE_DEADLINE, Secrets};
