//! What the reader of each file format does.

use crate::capture::pairing::Pairing;

pub trait Format: Send {
    /// Reads the record at the start of `bytes`.
    fn step(&mut self, bytes: &[u8], out: &mut Pairing) -> Step;

    /// The file has ended. True if `rest`, the bytes that no step took, could be used.
    fn finish(&mut self, rest: &[u8], _out: &mut Pairing) -> bool {
        rest.is_empty()
    }
}

/// What a reader made of the bytes that it was shown.
pub enum Step {
    /// It has dealt with a record of this length.
    Took(usize),
    /// The next record is not all there.
    NeedsMore,
    /// The next record makes no sense, so none after it can be found.
    Damaged,
}
