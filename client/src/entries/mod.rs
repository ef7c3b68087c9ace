//! The calls that concern one entry.

mod batch;
mod get;
mod lease;
mod put;
mod resolve;
mod values;

pub use lease::{Found, Lease, Next, Waiting};
pub use resolve::{Answer, ResolveError, Source, is_failure};
