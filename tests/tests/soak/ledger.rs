//! What was last done to each key, and so what a lookup may return.
//!
//! A miss is always allowed, since the cache evicts. A hit must be the last version, to the byte.

use std::collections::BTreeMap;
use std::time::Instant;

use pith_protocol::Key;
use pith_protocol::dns::{Flags, NameBuf, Section, rtype};
use pith_tests::messages::{name, response};

pub const KEYS: usize = 60_000;
pub const ZONES: usize = 128;
pub const STALE_FOR: u32 = 3;
const STALE_TTL: u32 = 30;

/// One of a tenant's keys. Its name is in one zone, and its answer may lead into another.
#[derive(Clone, Copy, Debug)]
pub struct Subject {
    pub tenant: u8,
    pub index: usize,
}

impl Subject {
    pub fn name(self) -> NameBuf {
        self.name_in(self.index % ZONES)
    }

    /// A response that no other key or version has.
    pub fn response(self, version: u32, ttl: u32) -> Vec<u8> {
        let (name, mark) = (self.name(), format!("{}/{}/{version} ", self.tenant, self.index));
        let copies = [1, 1, 1, 2, 3, 5, 8, 20, 60, 300][version as usize % 10];
        let text = [&[mark.len() as u8], mark.as_bytes()].concat().repeat(copies);
        response(&Key::new(name.as_name(), rtype::TXT), Flags::RESPONSE, |builder| {
            let target = self.alias_zone().map(|zone| self.name_in(zone));
            let owner = target.as_ref().unwrap_or(&name).as_name();
            if target.is_some() {
                builder.record(
                    Section::Answer,
                    name.as_name(),
                    rtype::CNAME,
                    ttl,
                    owner.as_bytes(),
                );
            }
            builder.record(Section::Answer, owner, rtype::TXT, ttl, &text);
        })
    }

    fn name_in(self, zone: usize) -> NameBuf {
        name(&format!("k{}.{}", self.index, zone_name(self.tenant, zone)))
    }

    fn alias_zone(self) -> Option<usize> {
        self.index.is_multiple_of(3).then_some((self.index + 1) % ZONES)
    }
}

pub fn zone_name(tenant: u8, zone: usize) -> String {
    format!("z{zone}.t{tenant}.test")
}

#[derive(Clone, Copy, Debug)]
pub enum State {
    Unwritten,
    /// The server took the write no later than `acknowledged`.
    Written {
        version: u32,
        ttl: u32,
        acknowledged: Instant,
    },
    Deleted,
    Purged,
}

pub struct Hit<'a> {
    pub message: &'a [u8],
    /// How many seconds the server says are left.
    pub ttl: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Fresh,
    Stale,
    /// The message's own TTLs do not age.
    Pair,
}

/// The keys of one tenant, in one protocol's key space.
pub struct Ledger {
    tenant: u8,
    pub states: Vec<State>,
    pub tally: Tally,
}

impl Ledger {
    pub fn new(tenant: u8) -> Self {
        Self { tenant, states: vec![State::Unwritten; KEYS], tally: Tally::default() }
    }

    pub fn purge_zone(&mut self, zone: usize) {
        let tenant = self.tenant;
        let is_covered = |&index: &usize| {
            index % ZONES == zone || Subject { tenant, index }.alias_zone() == Some(zone)
        };
        (0..KEYS).filter(is_covered).for_each(|index| self.purge(index));
    }

    pub fn purge(&mut self, index: usize) {
        if let state @ State::Written { .. } = &mut self.states[index] {
            *state = State::Purged;
        }
    }

    /// Judges a lookup that the server took no earlier than `sent`.
    pub fn check(&mut self, subject: Subject, sent: Instant, hit: Option<Hit<'_>>) {
        let state = self.states[subject.index];
        let outcome = match (state, hit) {
            (State::Written { version, ttl, acknowledged }, hit) => {
                let age = (sent - acknowledged).as_secs() as u32;
                match hit {
                    Some(hit) => check_hit(subject, version, ttl, age, &hit),
                    None if age >= ttl => "miss after expiry",
                    None => "miss after eviction",
                }
            }
            (_, Some(_)) => panic!("{subject:?} is served, but is {state:?}"),
            (State::Unwritten, None) => "miss before any write",
            (State::Deleted, None) => "miss after a delete",
            (State::Purged, None) => "miss after a purge",
        };
        self.tally.add(outcome);
    }
}

fn check_hit(subject: Subject, version: u32, ttl: u32, age: u32, hit: &Hit<'_>) -> &'static str {
    let (is_in_time, written_ttl, outcome) = match hit.kind {
        Kind::Fresh => (hit.ttl > 0 && age + hit.ttl <= ttl, hit.ttl, "fresh hit"),
        Kind::Stale => (age < ttl + STALE_FOR, STALE_TTL, "stale hit"),
        Kind::Pair => (age < ttl && age + hit.ttl <= ttl, ttl, "fresh hit"),
    };
    assert!(
        is_in_time,
        "{subject:?} has {} s left as {:?}, {age} s after a write with TTL {ttl}",
        hit.ttl, hit.kind
    );
    assert!(
        hit.message == subject.response(version, written_ttl),
        "{subject:?} is not version {version}: {}",
        hit.message.escape_ascii()
    );
    outcome
}

/// How often each outcome was seen.
#[derive(Debug, Default)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    pub fn add(&mut self, outcome: &'static str) {
        *self.0.entry(outcome).or_default() += 1;
    }

    pub fn count(&self, outcome: &str) -> u64 {
        self.0.get(outcome).copied().unwrap_or(0)
    }

    /// A soak that never met one of these has shown nothing about it.
    pub fn assert_covers(&self, further: &[&str]) {
        let misses = [
            "miss after expiry",
            "miss after eviction",
            "miss after a delete",
            "miss after a purge",
        ];
        for outcome in misses.iter().chain(&["fresh hit"]).chain(further) {
            assert!(self.count(outcome) > 0, "there was no {outcome}");
        }
    }
}
