//! Which question each entry number stands for.
//!
//! Numbers come in blocks of 100. The questions about one name have consecutive numbers, because a
//! browser asks them together.

use std::ops::Range;

use pith_protocol::Key;
use pith_protocol::dns::rtype::{A, AAAA, HTTPS, MX, PTR, TXT};
use rand::RngExt;

use super::draws_for;
use crate::traffic::names::{Spelling, shuffle};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A domain itself.
    Apex,
    /// A domain's web site.
    Site,
    /// Another host under the domain of a site.
    Host,
    /// The reverse name of an address.
    Reverse,
}

/// Fitted: how many names of each kind a block has, and the types that each is asked in.
const KINDS: [(usize, Kind, &[u16]); 5] = [
    (18, Kind::Site, &[A, AAAA, HTTPS]),
    (3, Kind::Apex, &[A, AAAA, MX, TXT]),
    (2, Kind::Site, &[A, AAAA]),
    (28, Kind::Host, &[A]),
    (2, Kind::Reverse, &[PTR]),
];
const BLOCK_ENTRIES: u64 = 100;
const BLOCK_NAMES: u64 = 53;
/// The first names of a block each have a domain of their own.
const BLOCK_DOMAINS: u64 = 23;

/// Fitted to the mean length of a name.
const WWW_SHARE: f64 = 0.7;
const DEEP_HOST_SHARE: f64 = 0.75;
/// Assumed: the share of names that are signed, and asked for with DO.
const SIGNED_SHARE: f64 = 0.01;

/// One name of a block.
#[derive(Clone, Copy)]
struct Asked {
    first_entry: u64,
    kind: Kind,
    types: &'static [u16],
}

const NAMES: [Asked; BLOCK_NAMES as usize] = {
    let mut names = [Asked { first_entry: 0, kind: Kind::Host, types: &[] }; _];
    let (mut row, mut name, mut first_entry) = (0, 0, 0);
    while row < KINDS.len() {
        let (count, kind, types) = KINDS[row];
        let end = name + count;
        while name < end {
            names[name] = Asked { first_entry, kind, types };
            (name, first_entry) = (name + 1, first_entry + types.len() as u64);
        }
        row += 1;
    }
    assert!(name == names.len() && first_entry == BLOCK_ENTRIES);
    names
};

/// The entry numbers of the questions about name number `name`.
#[inline]
pub fn entries_of(name: u64) -> Range<u64> {
    let Asked { first_entry, types, .. } = NAMES[(name % BLOCK_NAMES) as usize];
    let first = name / BLOCK_NAMES * BLOCK_ENTRIES + first_entry;
    first..first + types.len() as u64
}

/// The number of the name that entry `number` asks about.
pub fn name_of(number: u64) -> u64 {
    let later = NAMES.partition_point(|name| name.first_entry <= number % BLOCK_ENTRIES);
    number / BLOCK_ENTRIES * BLOCK_NAMES + later as u64 - 1
}

pub(super) fn key(number: u64, seed: u64, spelling: &mut Spelling) -> Key<'_> {
    let name = name_of(number);
    let (block, place) = (name / BLOCK_NAMES, name % BLOCK_NAMES);
    let Asked { first_entry, kind, types } = NAMES[place as usize];
    let rng = &mut crate::traffic::draws(name, seed);
    // It differs for each name of the block, so hosts of one domain stay apart.
    let host = (shuffle(block, 8, seed) + place) as u8;
    match kind {
        Kind::Reverse if name >> 32 == 0 => {
            for byte in (shuffle(name, 32, seed) as u32).to_be_bytes() {
                spelling.digits(byte.into(), 10, byte.max(1).ilog10() + 1);
            }
            spelling.label("in-addr").label("arpa");
        }
        _ => {
            match kind {
                Kind::Apex => &mut *spelling,
                Kind::Site if rng.random_bool(WWW_SHARE) => spelling.label("www"),
                Kind::Host if rng.random_bool(DEEP_HOST_SHARE) => {
                    spelling.token(3..=10, rng).words(&[host])
                }
                _ => spelling.words(&[host]),
            }
            .domain(block * BLOCK_DOMAINS + place % BLOCK_DOMAINS, seed);
        }
    }
    let (name, qtype) = (spelling.name(), types[(number % BLOCK_ENTRIES - first_entry) as usize]);
    Key { dnssec_ok: draws_for(name, !seed).random_bool(SIGNED_SHARE), ..Key::new(name, qtype) }
}
