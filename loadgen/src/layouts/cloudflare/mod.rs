//! Cloudflare's starting layout and its five steps, from the description in "How we saved 100
//! terabytes of memory by optimizing 1.1.1.1's DNS cache". Each step changes one type parameter.

mod fields;
mod parsed;
mod raw;
mod response;

use std::hash::BuildHasher;
use std::time::Instant;

use hashbrown::HashTable;
use pith_protocol::Key;
use pith_protocol::dns::{Flags, Message, Parser, Record, Section, option};

use self::fields::{Boxed, Exact, Fields, Growable};
use self::parsed::{OneList, ThreeLists};
use self::raw::RawRecords;
use self::response::Response;
use super::Cache;
use crate::layouts::lifetime;

pub type Start = Map<Growable, ThreeLists<Growable>>;
/// Boxed slices instead of `Vec`s.
pub type Step1 = Map<Exact, ThreeLists<Exact>>;
/// One list for the three sections.
pub type Step2 = Map<Exact, OneList<Exact, false>>;
/// No owner where it is the queried name.
pub type Step3 = Map<Exact, OneList<Exact, true>>;
/// Large variants of record data in boxes.
pub type Step4 = Map<Boxed, OneList<Boxed, true>>;
/// Wire bytes in one box.
pub type Step5 = Map<Boxed, RawRecords>;

/// How an entry holds its records.
pub trait Records {
    /// `scratch` is any buffer.
    fn new(message: &Message<'_>, scratch: &mut Vec<u8>) -> Self;

    /// Returns how many records each section has.
    fn write(&self, response: &mut Response<'_>) -> [u16; 3];
}

pub struct Map<F: Fields, R> {
    table: HashTable<(OwnedKey<F>, Entry<F, R>)>,
    hasher: foldhash::fast::RandomState,
    parser: Parser,
    buffer: Vec<u8>,
    started: Instant,
}

struct OwnedKey<F: Fields> {
    name: F::List<u8>,
    qtype: u16,
    /// DO and CD.
    authenticated: [bool; 2],
    /// Empty, and so without an allocation, in every workload.
    tag: F::List<u8>,
}

struct Entry<F: Fields, R> {
    created: u32,
    _inception: Instant,
    ttl: u32,
    hits: u32,
    flags: Flags,
    records: R,
    errors: F::List<F::List<u8>>,
}

impl<F: Fields, R: Records> Map<F, R> {
    pub fn new(entries: usize) -> Self {
        Self {
            table: HashTable::with_capacity(entries),
            hasher: Default::default(),
            parser: Parser::new(),
            buffer: Vec::new(),
            started: Instant::now(),
        }
    }

    #[inline]
    fn hash(&self, key: &Key<'_>) -> u64 {
        key.question.name.with_lowercase(|name| self.hasher.hash_one((name, key.question.qtype)))
    }
}

impl<F: Fields> OwnedKey<F> {
    #[inline]
    fn is(&self, key: &Key<'_>) -> bool {
        let name = key.question.name.as_bytes();
        self.qtype == key.question.qtype
            && self.authenticated == [key.dnssec_ok, key.checking_disabled]
            && self.tag.is_empty()
            && (*self.name == *name || self.name.eq_ignore_ascii_case(name))
    }
}

impl<F: Fields, R: Records> Cache for Map<F, R> {
    #[inline]
    fn put(&mut self, key: &Key<'_>, response: &[u8], now: u32) {
        let hash = self.hash(key);
        let Ok(message) = self.parser.parse(response) else { return };
        let options = message.edns().into_iter().flat_map(|edns| edns.iter());
        let errors = options.filter(|&(code, _)| code == option::EXTENDED_ERROR);
        let entry = Entry {
            created: now,
            _inception: self.started,
            ttl: lifetime(&message),
            hits: 0,
            flags: message.header().flags,
            records: R::new(&message, &mut self.buffer),
            errors: F::list(0, errors.map(|(_, error)| F::bytes(error))),
        };
        let owned = OwnedKey {
            name: key.question.name.with_lowercase(F::bytes),
            qtype: key.question.qtype,
            authenticated: [key.dnssec_ok, key.checking_disabled],
            tag: F::bytes(&[]),
        };
        let rehash = |(key, _): &(OwnedKey<F>, _)| self.hasher.hash_one((&*key.name, key.qtype));
        self.table.entry(hash, |(held, _)| held.is(key), rehash).insert((owned, entry));
    }

    #[inline]
    fn get(&mut self, key: &Key<'_>, now: u32) -> Option<&[u8]> {
        let (_, entry) = self.table.find_mut(self.hash(key), |(held, _)| held.is(key))?;
        let age = Some(now - entry.created).filter(|&age| age < entry.ttl)?;
        entry.hits = entry.hits.saturating_add(1);
        let mut response = Response::new(key.question, age, &mut self.buffer);
        let counts = entry.records.write(&mut response);
        response.finish(entry.flags, counts, key.dnssec_ok, &entry.errors);
        Some(&self.buffer)
    }

    fn delete(&mut self, key: &Key<'_>, _now: u32) {
        if let Ok(found) = self.table.find_entry(self.hash(key), |(held, _)| held.is(key)) {
            found.remove();
        }
    }
}

/// How many records each section has, without OPT.
#[inline]
fn counts(message: &Message<'_>) -> [u16; 3] {
    let mut counts = message.header().records;
    counts[Section::Additional as usize] -= u16::from(message.edns().is_some());
    counts
}

/// Calls `read` with the record's owner, or with `None` if that is the queried name.
#[inline]
fn with_owner<T>(
    message: &Message<'_>,
    record: &Record,
    read: impl FnOnce(Option<&[u8]>) -> T,
) -> T {
    if message.as_bytes()[record.owner_span()] == response::TO_QUESTION {
        return read(None);
    }
    let owner = message.owner(record);
    read((owner.as_name() != message.question().name).then(|| owner.as_name().as_bytes()))
}
