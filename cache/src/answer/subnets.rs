//! Answers that depend on the asker's subnet (RFC 7871, section 7.3).
//!
//! Each is an entry of its own. One more entry for the question, its directory, lists them oldest
//! first. The list is only a hint, since any of them may have been evicted.

use arrayvec::ArrayVec;
use pith_protocol::{Key, Subnet};

use super::head::Outcome;
use super::{Audience, Found, Head, Prepared, find, rules};
use crate::Shard;
use crate::contents::Bodies;
use crate::pack::{Buffer, EntryId, Reader, Writer};
use crate::store::{Glimpse, Meta, Store};

/// The most subnets that one question keeps answers for.
const MAX_SUBNETS: usize = 128;

/// Audiences, each after its length.
type List = ArrayVec<u8, { MAX_SUBNETS * (1 + Audience::MAX_LEN) }>;

/// The answer with the longest scope that covers the source.
#[inline(never)]
pub fn serving<'a>(
    store: &'a Store<Bodies>,
    prepared: Prepared<'_>,
    source: Subnet,
    now: u32,
    scratch: &mut Buffer,
) -> Option<Found<'a>> {
    let (key, directory) = (prepared.key, find::directory(store, prepared, now, scratch));
    let mut best: Option<Found<'a>> = None;
    let mut list = list_of(directory);
    for audience in
        std::iter::from_fn(|| take_item(&mut list)).filter_map(|item| if_serving(item, source))
    {
        if best.as_ref().is_none_or(|best| audience.scope() >= best.scope) {
            best = find::variant(store, key, audience, now, scratch).or(best);
        }
    }
    let best = best.or_else(|| find::variant(store, key, Audience::Everyone, now, scratch))?;
    Some(Found { directory: directory.map(|found| (found.place, found.meta.hits)), ..best })
}

impl Shard {
    /// Stores the answer to a key with a subnet, lists it, and removes those that it displaces.
    #[inline(never)]
    pub(super) fn store_variant(
        &mut self,
        prepared: Prepared<'_>,
        entry: EntryId,
        meta: Meta,
        now: u32,
    ) {
        let (key, new) = (prepared.key, self.audience_of(entry));
        let hash = find::hash(&self.store, key, &new.to_bytes());
        self.store.prefetch_bucket(hash);

        let directory = find::directory(&self.store, prepared, now, &mut self.unpacked);
        let deadline = directory.map_or(meta.deadline, |old| old.meta.deadline.max(meta.deadline));
        let mut list = List::new();
        list.try_extend_from_slice(list_of(directory)).expect("no list is longer");
        if directory.is_some() || new != Audience::Everyone {
            self.enlist(key, new, &mut list, now);
            self.store.prefetch_entry(hash);
            self.store_directory(prepared, entry, &list, deadline, now);
        }
        self.store_body(hash, Glimpse::NONE, entry, meta, now);
    }

    /// Makes `new` the youngest of a list, and removes the answers that give way to it.
    fn enlist(&mut self, key: &Key<'_>, new: Audience, list: &mut List, now: u32) {
        let source = key.source().expect("only a key with a subnet has such an answer");
        let (mut at, mut count) = (0, 0);
        while let Some(item) = take_item(&mut &list[at..]) {
            let end = at + 1 + item.len();
            let is_gone = if_serving(item, source).is_some_and(|old| match (old, new) {
                _ if old == new => true,
                (Audience::Only { .. }, Audience::Only { .. }) => {
                    self.remove_variant(key, old, false, now)
                }
                // An old answer of longer scope would hide the new one from the asker that fetched it.
                _ => old.scope() > new.scope() && self.remove_variant(key, old, true, now),
            });
            match is_gone {
                true => drop(list.drain(at..end)),
                false => (at, count) = (end, count + 1),
            }
        }
        if new == Audience::Everyone {
            return;
        }
        if count == MAX_SUBNETS {
            let oldest = take_item(&mut &list[..]).expect("the list is full");
            self.remove_variant(key, Audience::read(oldest), false, now);
            list.drain(..1 + oldest.len());
        }
        let bytes = new.to_bytes();
        list.push(bytes.len() as u8);
        list.extend(bytes);
    }

    /// The question's name is taken as `answer` has it packed.
    fn store_directory(
        &mut self,
        Prepared { key, hash, glimpse }: Prepared<'_>,
        answer: EntryId,
        list: &[u8],
        deadline: u32,
        now: u32,
    ) {
        let (symbols, mut packed) = (self.store.contents.symbols, Reader(self.packer.body(answer)));
        Head::read(&mut packed);
        let from_name = packed.0;
        symbols.unpack(&mut packed, &mut Writer::new(&mut self.unpacked, 0));

        let mut out = Writer::new(&mut self.unpacked, 0);
        Head::of(key, Audience::DIRECTORY).write(Outcome::default(), &mut out);
        out.slice(&from_name[..from_name.len() - packed.0.len()]);
        out.slice(list);
        let (body, meta) = (out.finish(), Meta { deadline, hits: 0, mark: 0 });
        self.store
            .put(hash, glimpse, body, meta, now, |old| find::has_same_key(symbols, old, body));
    }

    /// Removes an answer, or only one that is due for renewal. Returns whether none is left.
    fn remove_variant(
        &mut self,
        key: &Key<'_>,
        audience: Audience,
        only_if_due: bool,
        now: u32,
    ) -> bool {
        match find::variant(&self.store, key, audience, now, &mut self.unpacked) {
            Some(found)
                if only_if_due
                    && found.meta.deadline > now + rules::refresh_window(found.meta.mark) =>
            {
                return false;
            }
            Some(found) => self.store.remove(found.place),
            None => {}
        }
        true
    }
}

/// A listed audience, if it serves the asker.
#[inline(always)]
fn if_serving(item: &[u8], asker: Subnet) -> Option<Audience> {
    // Most of a long list differs in a whole byte of the prefix, which is quicker to see.
    let whole_bytes = &item[2..][..usize::from(item[1] / 8)];
    if whole_bytes.iter().zip(asker.address_bytes()).rev().any(|(ours, theirs)| ours != theirs) {
        return None;
    }
    Some(Audience::read(item)).filter(|audience| match audience {
        Audience::Within(subnet) => subnet.covers(&asker),
        Audience::Only { source, .. } => *source == asker,
        _ => unreachable!("only subnets are listed"),
    })
}

fn list_of(directory: Option<Found<'_>>) -> &[u8] {
    directory.map_or(&[], |directory| directory.rest.0)
}

#[inline(always)]
fn take_item<'a>(list: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = *list.split_off_first()?;
    list.split_off(..usize::from(len))
}
