//! Finds the zones and askers with the most lookups, in bounded memory.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::hash::Hash;
use std::net::IpAddr;

use foldhash::HashMap;
use pith_protocol::dns::Name;
use serde::Serialize;

/// Counts are exact up to this many different zones, or askers.
const MAX_COUNTED: usize = 100_000;
const SHOWN: usize = 10;

#[derive(Default)]
pub struct Busiest {
    /// By name in wire form and lower case.
    zones: Counts<Vec<u8>>,
    askers: Counts<IpAddr>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Ranked {
    pub name: String,
    pub lookups: u64,
}

impl Busiest {
    pub(super) fn count(&mut self, name: Name<'_>, asker: Option<IpAddr>, times: u64) {
        name.with_lowercase(|name| self.zones.add(registered_domain(name), times));
        asker.iter().for_each(|asker| self.askers.add(asker, times));
    }

    pub fn zones(&self) -> Vec<Ranked> {
        self.zones.top(|wire| Name::new(wire).expect("it is the end of a name").to_string())
    }

    pub fn askers(&self) -> Vec<Ranked> {
        self.askers.top(IpAddr::to_string)
    }

    /// How far below the truth a count may be.
    pub fn max_undercount(&self) -> u64 {
        self.zones.max_undercount.max(self.askers.max_undercount)
    }
}

/// The end of a name that someone registered, by the Public Suffix List, or else all of it.
fn registered_domain(wire: &[u8]) -> &[u8] {
    let mut dotted = [0; Name::MAX_LEN];
    let mut at = 0;
    while let len @ 1.. = usize::from(wire[at]) {
        for (to, &byte) in dotted[at + 1..].iter_mut().zip(&wire[at + 1..][..len]) {
            *to = if byte == b'.' { b'_' } else { byte };
        }
        dotted[at] = b'.';
        at += 1 + len;
    }
    match dotted.get(1..at).and_then(psl::domain) {
        Some(domain) => &wire[at - domain.as_bytes().len() - 1..],
        None => wire,
    }
}

/// When it is full it forgets the less busy half, so what is busy stays.
struct Counts<K> {
    counts: HashMap<K, u64>,
    max_undercount: u64,
}

impl<K> Default for Counts<K> {
    fn default() -> Self {
        Self { counts: HashMap::default(), max_undercount: 0 }
    }
}

impl<K: Hash + Ord> Counts<K> {
    fn add<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(&mut self, key: &Q, times: u64)
    where
        K: Borrow<Q>,
    {
        if let Some(count) = self.counts.get_mut(key) {
            return *count += times;
        }
        if self.counts.len() == MAX_COUNTED {
            let mut counts: Vec<_> = self.counts.values().copied().collect();
            let median = *counts.select_nth_unstable(MAX_COUNTED / 2).1;
            self.counts.retain(|_, count| *count > median);
            self.max_undercount += median;
        }
        self.counts.insert(key.to_owned(), times);
    }

    fn top(&self, name_of: impl Fn(&K) -> String) -> Vec<Ranked> {
        let mut all: Vec<_> =
            self.counts.iter().map(|(key, &count)| (Reverse(count), key)).collect();
        all.sort_unstable();
        let ranked = |&(Reverse(lookups), key)| Ranked { name: name_of(key), lookups };
        all.iter().take(SHOWN).map(ranked).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_key_that_comes_late_survives_a_flood_of_others() {
        let (mut counts, total) = (Counts::default(), 4 * MAX_COUNTED);
        for key in 1..=total {
            counts.add(&key, 1);
            if key > total / 2 && key % 1000 == 0 {
                counts.add(&0, 1);
            }
            assert!(counts.counts.len() <= MAX_COUNTED);
        }
        let Ranked { name, lookups } = &counts.top(usize::to_string)[0];
        assert_eq!(name, "0");
        assert!((*lookups..=lookups + counts.max_undercount).contains(&200), "{lookups}");
        assert!(counts.max_undercount <= 4);
    }
}
