//! Orders stores against purges.

/// A position in a [`PurgeLog`](crate::PurgeLog), which grows by one with each purge. A store names
/// the position at which its answer was fetched, and is refused if a later purge covers it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Generation(pub u64);

impl Generation {
    /// Stores whatever purges have happened. No node has this generation.
    pub const ANY: Self = Self(0);
}
