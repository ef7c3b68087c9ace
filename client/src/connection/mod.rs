//! One connection to one node: its calls, their deadlines and its health. It knows of no tier.

mod backoff;
mod calls;
mod health;
mod table;
mod traffic;
mod wire;

pub use backoff::Backoff;
pub use calls::{Call, Calls, CloseOnDrop};
pub use traffic::carry;
pub use wire::{Endpoint, Greeting, Received, Wire};
