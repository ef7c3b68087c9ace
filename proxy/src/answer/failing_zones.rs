//! Learns which zones upstream cannot resolve in time.
//!
//! The sidecar does not see zone cuts, so any name with names under it counts as a zone. A zone is
//! failing once several of its children have had a failure, with no answer from the zone since.
//! Counting children keeps `dead.example.com` from condemning all of `example.com`.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use pith_protocol::dns::Name;

/// How many children must fail. A top-level domain has unrelated ones, so it takes more.
const CHILDREN: usize = 3;
const CHILDREN_OF_TOP_LEVEL: usize = 16;
/// A zone is forgotten after this long with no failure (RFC 8767, section 5).
const MEMORY: Duration = Duration::from_secs(30);
const MAX_ZONES: usize = 4096;

/// Names are known by their hashes. A collision would only make a stale answer early.
#[derive(Default)]
pub struct FailingZones {
    zones: HashMap<u64, Zone, foldhash::fast::RandomState>,
    hasher: RandomState,
}

struct Zone {
    failed_children: Vec<u64>,
    is_failing: bool,
    last_failure: Instant,
}

impl FailingZones {
    pub fn note_failure(&mut self, name: Name<'_>, now: Instant) {
        if self.zones.len() >= MAX_ZONES {
            self.zones.retain(|_, zone| zone.is_failing && zone.is_recent(now));
            if self.zones.len() >= MAX_ZONES / 2 {
                self.zones.clear();
            }
        }
        for (child, parent) in name.ancestors().zip(zones_of(name).skip(1)) {
            let (child, id) = (self.hasher.hash_one(child), self.hasher.hash_one(parent));
            let new = || Zone { failed_children: Vec::new(), is_failing: false, last_failure: now };
            let zone = self.zones.entry(id).or_insert_with(new);
            if !zone.is_recent(now) {
                *zone = new();
            }
            zone.last_failure = now;
            if !zone.is_failing && !zone.failed_children.contains(&child) {
                zone.failed_children.push(child);
                let is_top_level = zones_of(parent).count() == 1;
                let enough = if is_top_level { CHILDREN_OF_TOP_LEVEL } else { CHILDREN };
                zone.is_failing = zone.failed_children.len() >= enough;
            }
        }
    }

    pub fn note_answer(&mut self, name: Name<'_>) {
        if !self.zones.is_empty() {
            zones_of(name).for_each(|zone| _ = self.zones.remove(&self.hasher.hash_one(zone)));
        }
    }

    pub fn is_failing(&self, name: Name<'_>, now: Instant) -> bool {
        let mut known =
            zones_of(name).filter_map(|zone| self.zones.get(&self.hasher.hash_one(zone)));
        !self.zones.is_empty() && known.any(|zone| zone.is_failing && zone.is_recent(now))
    }
}

impl Zone {
    fn is_recent(&self, now: Instant) -> bool {
        now < self.last_failure + MEMORY
    }
}

/// The name and its ancestors, without the root.
fn zones_of(name: Name<'_>) -> impl Iterator<Item = Name<'_>> {
    name.ancestors().take_while(|zone| zone.as_bytes().len() > 1)
}

#[cfg(test)]
mod tests {
    use pith_protocol::dns::NameBuf;

    use super::*;

    #[test]
    fn three_failed_children_condemn_their_zone_alone_until_it_answers_or_is_forgotten() {
        let (mut zones, now) = (FailingZones::default(), Instant::now());
        let name = |text: &str| text.parse::<NameBuf>().unwrap();
        let is_failing =
            |zones: &FailingZones, text, at| zones.is_failing(name(text).as_name(), at);
        for text in ["a.dead.example.com", "x.a.dead.example.com", "B.Dead.example.com"] {
            zones.note_failure(name(text).as_name(), now);
        }
        assert!(!is_failing(&zones, "d.dead.example.com", now));
        zones.note_failure(name("c.dead.example.com").as_name(), now);
        zones.note_answer(name("well.example.com").as_name());
        for (text, at, want) in [
            ("d.dead.example.com", now, true),
            ("dead.example.com", now, true),
            ("www.example.com", now, false),
            ("d.dead.example.com", now + MEMORY, false),
        ] {
            assert_eq!(is_failing(&zones, text, at), want, "{text}");
        }
        zones.note_answer(name("a.dead.example.com").as_name());
        assert!(!is_failing(&zones, "d.dead.example.com", now));
    }
}
