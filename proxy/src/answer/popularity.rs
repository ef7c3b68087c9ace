//! Chooses the near hits that the tier is told about.
//!
//! The tier keeps and refreshes the entries that it sees asked for, and near hits would hide exactly
//! the most popular ones. A small sample is enough, as long as one hot name cannot fill it.

use std::hash::BuildHasher;

use pith_protocol::Key;

use super::question::Question;

/// How many hits one report holds.
const MAX_REPORT: usize = 256;
/// The tier calls an entry popular after two hits.
const HITS_A_SECOND: u8 = 2;
const SLOTS: usize = 4096;

/// One thread's next report.
pub struct Popularity {
    /// By the hash of a key and a second: some more of that hash, and how often it was chosen.
    chosen: Box<[(u16, u8); SLOTS]>,
    hasher: foldhash::fast::RandomState,
    pub report: Vec<Question>,
}

impl Popularity {
    pub fn new() -> Self {
        Self { chosen: Box::new([(0, 0); SLOTS]), hasher: Default::default(), report: Vec::new() }
    }

    /// Whether a hit in this second belongs in the report.
    #[inline]
    pub fn wants(&mut self, key: &Key<'_>, second: u32) -> bool {
        if self.report.len() >= MAX_REPORT {
            return false;
        }
        let hash = self.hasher.hash_one((key, second));
        let (slot, tag) = (&mut self.chosen[hash as usize % SLOTS], (hash >> 48) as u16);
        *slot = (tag, if slot.0 == tag { slot.1.saturating_add(1) } else { 1 });
        slot.1 <= HITS_A_SECOND
    }
}

#[cfg(test)]
mod tests {
    use pith_protocol::dns::{Name, rtype};

    use super::*;

    #[test]
    fn a_hot_name_is_chosen_twice_a_second() {
        let (mut popularity, key) = (Popularity::new(), Key::new(Name::ROOT, rtype::NS));
        for second in 0..3 {
            assert_eq!((0..1000).filter(|_| popularity.wants(&key, second)).count(), 2);
        }
    }
}
