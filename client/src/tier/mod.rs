//! What a process knows about the tier: which nodes there are, and the purges that they must have.

mod member;
mod members;
mod node_clock;
mod node_purges;
mod purges;
mod recent_writes;
mod servers;
mod session;

pub use member::Member;
pub use members::{NodeState, Tier};
pub use node_purges::NodePurges;
pub use purges::Purges;
pub use servers::Servers;
pub use session::Session;
