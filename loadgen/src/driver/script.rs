//! What the driver sends, and in what order.

use crate::dialect::Hit;
use crate::traffic::Entry;

/// A whole word, so that an [`Op`] is copied in the same pieces as it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Action {
    Get,
    Put,
    /// A get, then a put if it misses, as a resolver does.
    Resolve,
    /// A `Resolve` that waited for another's put, and is made again.
    Retry,
    /// The put that follows a miss.
    Fill,
}

impl Action {
    #[inline]
    pub fn is_put(self) -> bool {
        matches!(self, Self::Put | Self::Fill)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Op {
    pub action: Action,
    /// Names the entry to the script.
    pub number: u64,
    /// When it should be sent, in nanoseconds from the start.
    pub due: u64,
}

pub trait Script: Send {
    fn next_op(&mut self) -> Option<Op>;

    fn entry(&mut self, number: u64) -> Entry<'_>;

    /// The same for all ops whose entries have one key.
    fn key_of(&self, number: u64) -> u64 {
        number
    }

    /// The entry will be asked for shortly.
    fn prefetch(&self, _number: u64) {}

    /// The entry is about to be sent in a put.
    fn storing(&mut self, _number: u64) {}

    /// Whether `hit` is right, for a script in which a key may have more than one answer.
    fn judge(&mut self, _number: u64, _hit: Hit<'_>) -> Option<bool> {
        None
    }

    /// The op is over, so its entry will not be asked for again.
    fn retire(&mut self, _number: u64) {}

    /// No more ops will be taken, though other threads may go on with their own scripts.
    fn stop(&mut self) {}
}
