//! A map that forgets what has not been touched lately, so that its memory is bounded.

use std::collections::BTreeMap;

/// How many bytes may be added to one generation.
const BUDGET: usize = 16 << 20;
/// What an entry is taken to cost before anything is added to it.
const ENTRY_COST: usize = 256;

/// Two generations. An entry that stays untouched for a whole one is given back to the caller.
/// They are ordered maps, so that the same file always gives the same result.
pub(super) struct Recent<K, V> {
    young: BTreeMap<K, V>,
    old: BTreeMap<K, V>,
    spent: usize,
}

impl<K: Ord, V> Recent<K, V> {
    pub fn new() -> Self {
        Self { young: BTreeMap::new(), old: BTreeMap::new(), spent: 0 }
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.young.remove(key).or_else(|| self.old.remove(key))
    }

    /// Keeps a value that holds `bytes`, and returns the entries that have been forgotten.
    pub fn insert(&mut self, key: K, value: V, bytes: usize) -> BTreeMap<K, V> {
        self.young.insert(key, value);
        self.spent += ENTRY_COST + bytes;
        if self.spent < BUDGET {
            return BTreeMap::new();
        }
        self.spent = 0;
        std::mem::replace(&mut self.old, std::mem::take(&mut self.young))
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (K, V)> + use<K, V> {
        std::mem::take(&mut self.old).into_iter().chain(std::mem::take(&mut self.young))
    }
}
