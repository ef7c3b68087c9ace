//! What a node shows an operator: the entries that a purge would remove, and samples of its lookups.

mod items;
mod listing;
mod samples;

pub use listing::{EntryPlace, Freshness, ListPage, ListedEntry};
pub use samples::{Event, Sample, SamplePage};
