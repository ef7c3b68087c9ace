//! Finds the latest purge that covers a message, in a time that does not grow with their number.

use foldhash::HashMap;

use super::Purge;
use crate::Generation;
use crate::dns::{Message, Name};

#[derive(Clone, Debug, Default)]
pub struct PurgeIndex {
    /// By wire form in lower case. Only a purge adds a key, so the hash need not resist askers.
    names: HashMap<Box<[u8]>, LastPurged>,
    /// A bit for each [`shape`] in `names`, which spares most lookups their hashing.
    shapes: Vec<u64>,
    all: Generation,
    latest: Generation,
    /// Purges up to this one were forgotten, so they count as covering everything.
    forgotten: Generation,
}

#[derive(Clone, Copy, Debug, Default)]
struct LastPurged {
    as_name: Generation,
    as_zone: Generation,
}

impl PurgeIndex {
    /// Notes that `purge` has `generation`, which is no less than any before it.
    pub fn add(&mut self, generation: Generation, purge: Purge<'_>) {
        self.latest = generation;
        let (Purge::Name(name) | Purge::Zone(name)) = purge else {
            self.all = generation;
            return;
        };
        name.with_lowercase(|name| {
            self.note_shape(name);
            let last = self.names.entry(name.into()).or_default();
            let is_zone = matches!(purge, Purge::Zone(_));
            *(if is_zone { &mut last.as_zone } else { &mut last.as_name }) = generation;
        });
    }

    /// The generation of the newest purge, or 0.
    #[inline]
    pub fn latest(&self) -> Generation {
        self.latest
    }

    /// That of the newest purge of everything, or 0. No other purge covers what is not a message.
    pub fn latest_of_all(&self) -> Generation {
        self.all
    }

    /// Whether a purge after `generation` covers the message, or may have and was forgotten.
    #[inline]
    pub fn covers_after(&self, generation: Generation, message: &Message<'_>) -> bool {
        generation < self.latest
            && (generation < self.forgotten || generation < self.latest_covering(message))
    }

    /// The generation of the newest remembered purge that covers the message, or 0.
    pub fn latest_covering(&self, message: &Message<'_>) -> Generation {
        let mut latest = self.all;
        Purge::any_name(message, |name| {
            latest = latest.max(self.latest_matching(name));
            latest == self.latest
        });
        latest
    }

    /// The generation of the newest remembered purge that matches the name, or 0.
    pub fn latest_matching(&self, name: Name<'_>) -> Generation {
        let mut latest = self.all;
        for (depth, ancestor) in name.ancestors().enumerate() {
            if self.has_shape(ancestor.as_bytes())
                && let Some(last) = ancestor.with_lowercase(|name| self.names.get(name))
            {
                let as_name = if depth == 0 { last.as_name } else { Generation::default() };
                latest = latest.max(last.as_zone).max(as_name);
            }
        }
        latest
    }

    /// How many names and zones it remembers.
    pub fn name_count(&self) -> usize {
        self.names.len()
    }

    /// Forgets the purges up to `generation`.
    pub fn forget_through(&mut self, generation: Generation) {
        self.forgotten = self.forgotten.max(generation);
        self.latest = self.latest.max(generation);
        let mut names = std::mem::take(&mut self.names);
        names.retain(|_, last| last.as_name.max(last.as_zone) > generation);
        names.shrink_to_fit();
        self.shapes = Vec::new();
        names.keys().for_each(|name| self.note_shape(name));
        self.names = names;
    }

    /// If it has over `max_names` names, forgets the oldest purges until at most half are left.
    pub fn limit_to(&mut self, max_names: usize) {
        if self.names.len() > max_names {
            let mut ages: Vec<_> =
                self.names.values().map(|last| last.as_name.max(last.as_zone)).collect();
            let excess = ages.len() - max_names / 2;
            self.forget_through(*ages.select_nth_unstable(excess - 1).1);
        }
    }

    fn note_shape(&mut self, name: &[u8]) {
        self.shapes.resize(SHAPES / 64, 0);
        self.shapes[shape(name) / 64] |= 1 << (shape(name) % 64);
    }

    #[inline]
    fn has_shape(&self, name: &[u8]) -> bool {
        self.shapes.get(shape(name) / 64).is_some_and(|word| word >> (shape(name) % 64) & 1 != 0)
    }
}

const SHAPES: usize = 1 << 15;

/// A name's length and the two ends of its first label, without their letter case.
#[inline]
fn shape(name: &[u8]) -> usize {
    let letter = |at: usize| name.get(at).map_or(0, |byte| usize::from(byte & 31));
    (name.len() & 31) << 10 | letter(1) << 5 | letter(name[0].into())
}
