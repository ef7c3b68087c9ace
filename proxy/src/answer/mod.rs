//! Finds the answer to a query: in the near cache, in the tier, or upstream.
//!
//! `intake` answers near hits on the spot. Every other query boards a *flight*: the one task that
//! looks up and resolves its question, for all who ask it meanwhile on any thread.

mod failing_zones;
mod failures;
mod flight;
mod flights;
pub mod intake;
pub mod near_cache;
mod places;
mod popularity;
mod question;
pub mod reports;
pub mod state;

pub use flights::{Delivery, Mailbox};
