//! Finds the entry that serves a key.

use pith_protocol::Key;
use pith_protocol::dns::Header;

use super::head::Outcome;
use super::{Audience, Head, Prepared, subnets};
use crate::contents::Bodies;
use crate::pack::{Buffer, Reader, Symbols, Writer};
use crate::store::{Glimpse, Meta, Place, Store};

#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub place: Place,
    pub meta: Meta,
    pub outcome: Outcome,
    /// The scope that a hit echoes.
    pub scope: u8,
    /// The place and hits of the entry that lists it, which must stay as popular as its answers.
    pub directory: Option<(Place, u8)>,
    /// What follows the name.
    pub rest: Reader<'a>,
}

#[inline(always)]
pub fn hash(store: &Store<Bodies>, key: &Key<'_>, audience: &[u8]) -> u64 {
    let mut hasher = store.contents.hasher();
    key.question.name.with_lowercase(
        #[inline(always)]
        |name| Head::of(key, audience).write_to(&mut hasher, name),
    );
    std::hash::Hasher::finish(&hasher)
}

/// The entry that a lookup should use, fresh or stale. `scratch` is overwritten.
#[inline(never)]
pub fn serving<'a>(
    store: &'a Store<Bodies>,
    prepared: Prepared<'_>,
    now: u32,
    scratch: &mut Buffer,
) -> Option<Found<'a>> {
    let Prepared { key, hash, glimpse } = prepared;
    if let Some(source) = key.source() {
        return subnets::serving(store, prepared, source, now, scratch);
    }
    let plain = exact(store, key, Audience::PLAIN, (hash, glimpse), now, scratch);
    if store.contents.for_everyone == 0 || plain.is_some_and(|found| found.meta.deadline > now) {
        return plain;
    }
    let general = variant(store, key, Audience::Everyone, now, scratch);
    plain.into_iter().chain(general).max_by_key(|found| found.meta.deadline)
}

/// The key's entry for one audience, unless it is past even being stale.
#[inline(never)]
pub fn variant<'a>(
    store: &'a Store<Bodies>,
    key: &Key<'_>,
    audience: Audience,
    now: u32,
    scratch: &mut Buffer,
) -> Option<Found<'a>> {
    let bytes = audience.to_bytes();
    let found = exact(store, key, &bytes, (hash(store, key, &bytes), Glimpse::NONE), now, scratch)?;
    Some(Found { scope: audience.scope(), ..found })
}

/// The list of a question's subnets. `prepared` must have a subnet.
#[inline(never)]
pub fn directory<'a>(
    store: &'a Store<Bodies>,
    Prepared { key, hash, glimpse }: Prepared<'_>,
    now: u32,
    scratch: &mut Buffer,
) -> Option<Found<'a>> {
    exact(store, key, Audience::DIRECTORY, (hash, glimpse), now, scratch)
}

#[inline(always)]
fn exact<'a>(
    store: &'a Store<Bodies>,
    key: &Key<'_>,
    audience: &[u8],
    (hash, glimpse): (u64, Glimpse),
    now: u32,
    scratch: &mut Buffer,
) -> Option<Found<'a>> {
    let symbols = store.contents.symbols;
    let (place, (meta, (outcome, rest))) = store.find(hash, glimpse, |entry| {
        Some((entry.meta, strip_key(symbols, entry.body, key, audience, scratch)?))
    })?;
    (store.contents.gone_at(meta.deadline) > now).then_some(Found {
        place,
        meta,
        outcome,
        scope: 0,
        directory: None,
        rest,
    })
}

/// Whether a stored body has the same key as an answer's.
#[inline(always)]
pub fn has_same_key(symbols: &Symbols, stored: &[u8], answer: &[u8]) -> bool {
    let (mut theirs, mut ours) = (Reader(stored), Reader(answer));
    crate::pair::database_of(stored).is_none()
        && Head::read(&mut theirs).0.is(&Head::read(&mut ours).0)
        && symbols.is_same_name(ours, theirs)
}

/// Compares the whole key, and returns what follows it in the body. If they are equal, `message` has
/// the name where a question's goes, in lower case.
#[inline(always)]
pub fn strip_key<'a>(
    symbols: &Symbols,
    body: &'a [u8],
    key: &Key<'_>,
    audience: &[u8],
    message: &mut Buffer,
) -> Option<(Outcome, Reader<'a>)> {
    if crate::pair::database_of(body).is_some() {
        return None;
    }
    let mut packed = Reader(body);
    let (head, outcome) = Head::read(&mut packed);
    if !head.is(&Head::of(key, audience)) {
        return None;
    }
    let mut name = Writer::new(message, Header::LEN);
    symbols.unpack(&mut packed, &mut name);
    key.question.name.is_spelled_by(name.since(Header::LEN)).then_some((outcome, packed))
}
