//! Answers that depend on the asker's subnet (RFC 7871, section 7.3).
//!
//! Each is an entry of its own. One more entry for the question, its directory, lists them oldest
//! first. The list is only a hint, since any of them may have been evicted.

use pith_protocol::{Key, Subnet};

use super::head::Outcome;
use super::{Audience, Found, Head, find, rules};
use crate::Shard;
use crate::contents::Bodies;
use crate::pack::{Buffer, Reader};
use crate::store::{Meta, Store};

/// The most subnets that one question keeps answers for.
const MAX_SUBNETS: usize = 128;

/// The answer with the longest scope that covers the source.
#[inline(never)]
pub fn serving<'a>(
    store: &'a Store<Bodies>,
    key: &Key<'_>,
    source: Subnet,
    now: u32,
    scratch: &mut Buffer,
) -> Option<Found<'a>> {
    let directory = find::variant(store, key, Audience::Directory, now, scratch);
    let mut best: Option<Found<'a>> = None;
    for audience in listed(directory.as_ref()).filter(|audience| audience.serves(source)) {
        if best.as_ref().is_none_or(|best| audience.scope() >= best.scope) {
            best = find::variant(store, key, audience, now, scratch).or(best);
        }
    }
    let best = best.or_else(|| find::variant(store, key, Audience::Everyone, now, scratch))?;
    Some(Found { directory: directory.map(|found| (found.place, found.meta.hits)), ..best })
}

impl Shard {
    /// Enters a new answer in its question's directory, and removes those that it displaces.
    #[inline(never)]
    pub(super) fn list_variant(&mut self, key: &Key<'_>, new: Audience, deadline: u32, now: u32) {
        let source = key.source().expect("only a key with a subnet has such an answer");
        let directory =
            find::variant(&self.store, key, Audience::Directory, now, &mut self.unpacked);
        let deadline = directory.as_ref().map_or(deadline, |old| old.meta.deadline.max(deadline));
        let mut audiences: Vec<_> = listed(directory.as_ref()).filter(|&old| old != new).collect();
        let (had_directory, is_listed) = (directory.is_some(), new != Audience::Everyone);

        audiences.retain(|&old| match (old, new) {
            (Audience::Only { .. }, Audience::Only { .. }) if old.serves(source) => {
                !self.remove_variant(key, old, false, now)
            }
            // An old answer of longer scope would hide the new one from the asker that fetched it.
            _ if old.serves(source) && old.scope() > new.scope() => {
                !self.remove_variant(key, old, true, now)
            }
            _ => true,
        });
        audiences.extend(is_listed.then_some(new));
        if audiences.len() > MAX_SUBNETS {
            self.remove_variant(key, audiences.remove(0), false, now);
        }
        if had_directory || is_listed {
            let len = key.question.wire_len() + audiences.len() * (1 + Audience::MAX_LEN);
            self.make_room_to_pack(len);
            let entry = self.packer.draft(len, |draft| {
                Head::of(key, Audience::DIRECTORY).write(Outcome::default(), &mut draft.out);
                key.question.name.with_lowercase(|name| draft.lone_name(name));
                for bytes in audiences.iter().map(|audience| audience.to_bytes()) {
                    draft.out.u8(bytes.len() as u8);
                    draft.out.slice(&bytes);
                }
            });
            self.packer.finish();
            let meta = Meta { deadline, hits: 0, mark: 0 };
            self.store_variant(key, Audience::Directory, entry, meta, now);
        }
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

impl Audience {
    fn serves(self, asker: Subnet) -> bool {
        match self {
            Self::Within(subnet) => subnet.covers(&asker),
            Self::Only { source, .. } => source == asker,
            Self::Everyone => true,
            Self::Plain | Self::Directory => false,
        }
    }
}

fn listed<'a>(directory: Option<&Found<'a>>) -> impl Iterator<Item = Audience> + use<'a> {
    let mut list = directory.map_or(Reader(&[]), |directory| directory.rest);
    std::iter::from_fn(move || {
        let len = *list.0.split_off_first()?;
        Some(Audience::read(list.slice(len.into())))
    })
}
