//! Finds the entry that serves a key.

use pith_protocol::Key;
use pith_protocol::dns::Header;

use super::head::Outcome;
use super::{Audience, Head, Prepared, subnets};
use crate::contents::Bodies;
use crate::pack::{Reader, Symbols, Writer};
use crate::store::{Meta, Place, Store};

pub struct Found<'a> {
    pub place: Place,
    pub meta: Meta,
    pub audience: Audience,
    pub outcome: Outcome,
    /// What follows the name.
    pub rest: Reader<'a>,
}

#[inline(always)]
pub fn hash(store: &Store<Bodies>, key: &Key<'_>, audience: Audience) -> u64 {
    let head = Head::of(key, audience);
    key.question.name.with_lowercase(
        #[inline(always)]
        |name| store.contents.hash_with(|hasher| head.write_to(hasher, name)),
    )
}

/// The entry that a lookup should use, fresh or stale. `scratch` is overwritten.
#[inline(always)]
pub fn serving<'a>(
    store: &'a Store<Bodies>,
    Prepared { key, hash }: Prepared<'_>,
    now: u32,
    scratch: &mut [u8],
) -> Option<Found<'a>> {
    if let Some(source) = key.source() {
        return subnets::serving(store, key, source, now, scratch);
    }
    let plain = exact(store, key, Audience::Plain, hash, now, scratch);
    if store.contents.for_everyone == 0
        || plain.as_ref().is_some_and(|found| found.meta.deadline > now)
    {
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
    scratch: &mut [u8],
) -> Option<Found<'a>> {
    exact(store, key, audience, hash(store, key, audience), now, scratch)
}

#[inline(always)]
fn exact<'a>(
    store: &'a Store<Bodies>,
    key: &Key<'_>,
    audience: Audience,
    hash: u64,
    now: u32,
    scratch: &mut [u8],
) -> Option<Found<'a>> {
    let symbols = store.contents.symbols;
    let (place, (meta, (outcome, rest))) = store.find(
        hash,
        #[inline(always)]
        |entry| Some((entry.meta, strip_key(symbols, entry.body, key, audience, scratch)?)),
    )?;
    (store.contents.gone_at(meta.deadline) > now).then_some(Found {
        place,
        meta,
        audience,
        outcome,
        rest,
    })
}

/// Compares the whole key, and returns what follows it in the body.
#[inline(always)]
pub fn strip_key<'a>(
    symbols: &Symbols,
    body: &'a [u8],
    key: &Key<'_>,
    audience: Audience,
    scratch: &mut [u8],
) -> Option<(Outcome, Reader<'a>)> {
    if crate::pair::database_of(body).is_some() {
        return None;
    }
    let mut packed = Reader(body);
    let (head, outcome) = Head::read(&mut packed);
    if head != Head::of(key, audience) {
        return None;
    }
    let mut name = Writer::new(scratch, Header::LEN);
    symbols.unpack(&mut packed, &mut name);
    let (stored, asked) = (name.since(Header::LEN), key.question.name.as_bytes());
    (stored == asked || stored.eq_ignore_ascii_case(asked)).then_some((outcome, packed))
}
