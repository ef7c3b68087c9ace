//! Finds the entry that serves a key.

use pith_protocol::Subnet;

use super::audience::Audience;
use super::key::{AnswerKeys, Prepared};
use super::key_fields::KeyFields;
use super::scope_list;
use super::subnet_quota::SubnetQuota;
use crate::pack::Reader;
use crate::store::{Contents, Meta, Place, Probe, Store};

pub struct Finder {
    pub keys: AnswerKeys,
    pub(super) quota: SubnetQuota,
    stale_for: u32,
    /// Whether an answer for a whole address family was ever stored. Until then, a lookup without
    /// a subnet has only one entry to look for.
    has_family_answers: bool,
}

#[derive(Clone, Copy)]
pub struct Found {
    pub place: Place,
    pub meta: Meta,
    /// The place and hits of the scope list that led to it.
    scope_list: Option<(Place, u8)>,
}

impl Found {
    /// The scope that a hit echoes.
    pub(super) fn scope(&self, store: &Store<impl Contents>) -> u8 {
        KeyFields::read(&mut Reader(store.entry(self.place).body)).1.scope
    }
}

impl Finder {
    pub fn new(keys: AnswerKeys, memory: usize, stale_for: u32) -> Self {
        Self { keys, quota: SubnetQuota::new(memory), stale_for, has_family_answers: false }
    }

    /// A quick test, for the usual miss.
    #[inline]
    pub fn is_surely_absent(&self, store: &Store<impl Contents>, prepared: &Prepared<'_>) -> bool {
        !self.has_several_audiences(prepared) && store.first(&mut { prepared.probe }).is_none()
    }

    /// The entry that a lookup should use, fresh or stale.
    pub fn serving(
        &mut self,
        store: &Store<impl Contents>,
        prepared: &Prepared<'_>,
        now: u32,
    ) -> Option<Found> {
        if let Some(source) = prepared.key.source() {
            return self.with_longest_scope(store, prepared, source, now);
        }
        let own = self.find(store, prepared, &[], prepared.probe, now).map(|(found, _)| found);
        if !self.has_family_answers || own.is_some_and(|found| found.meta.deadline > now) {
            return own;
        }
        Audience::all_serving(prepared.key)
            .filter_map(|audience| self.for_audience(store, prepared, audience, now))
            .max_by_key(|found| found.meta.deadline)
    }

    /// A scope list must stay as popular as its answers, so it counts the hit too.
    pub fn count_hit(
        &mut self,
        store: &mut Store<impl Contents>,
        prepared: &Prepared<'_>,
        found: Found,
    ) {
        let is_promotion = found.scope_list.is_some() && found.meta.hits == 0;
        if !is_promotion || self.quota.take(prepared.question_hash, store) {
            store.count_hit(found.place, found.meta.hits);
        }
        if let Some((place, hits)) = found.scope_list {
            store.count_hit(place, hits);
        }
    }

    /// Removes every entry that could serve the key, listed or not, and returns how many there were.
    pub fn remove_serving(
        &mut self,
        store: &mut Store<impl Contents>,
        prepared: &Prepared<'_>,
        now: u32,
    ) -> u64 {
        let mut removed = 0;
        for audience in Audience::all_serving(prepared.key) {
            if let Some(found) = self.for_audience(store, prepared, audience, now) {
                store.remove(found.place);
                removed += 1;
            }
        }
        removed
    }

    /// The hashes of all the entries that could serve a key.
    #[inline]
    pub fn hashes_serving(&self, prepared: &Prepared<'_>) -> impl Iterator<Item = u64> {
        let others = self
            .has_several_audiences(prepared)
            .then(|| Audience::all_serving(prepared.key).skip(1));
        let hash_for = |audience| self.keys.hash_for(prepared.question_hash, audience);
        std::iter::once(self.keys.asker_hash(prepared))
            .chain(others.into_iter().flatten().map(hash_for))
    }

    /// Whether an answer with this deadline is no longer served even as stale.
    #[inline]
    pub fn is_gone(&self, deadline: u32, now: u32) -> bool {
        deadline.saturating_add(self.stale_for) <= now
    }

    pub(super) fn note_stored(&mut self, audience: Audience) {
        self.has_family_answers |= audience.is_whole_family();
    }

    pub(super) fn for_audience(
        &mut self,
        store: &Store<impl Contents>,
        prepared: &Prepared<'_>,
        audience: Audience,
        now: u32,
    ) -> Option<Found> {
        let probe = Probe::new(self.keys.hash_for(prepared.question_hash, audience));
        self.find(store, prepared, &audience.to_bytes(), probe, now).map(|(found, _)| found)
    }

    /// The scope list for the key's source subnet, and its bytes.
    pub(super) fn scope_list<'a>(
        &mut self,
        store: &'a Store<impl Contents>,
        prepared: &Prepared<'_>,
        source: Subnet,
        now: u32,
    ) -> Option<(Found, &'a [u8])> {
        let audience = Audience::ScopeList { family: source.family() }.to_bytes();
        self.find(store, prepared, &audience, prepared.probe, now)
    }

    #[inline]
    fn has_several_audiences(&self, prepared: &Prepared<'_>) -> bool {
        self.has_family_answers || prepared.key.source().is_some()
    }

    fn with_longest_scope(
        &mut self,
        store: &Store<impl Contents>,
        prepared: &Prepared<'_>,
        source: Subnet,
        now: u32,
    ) -> Option<Found> {
        let (list, lengths) = self.scope_list(store, prepared, source, now).unzip();
        let found = scope_list::audiences(lengths.unwrap_or_default(), source)
            .find_map(|audience| self.for_audience(store, prepared, audience, now))?;
        Some(Found { scope_list: list.map(|list| (list.place, list.meta.hits)), ..found })
    }

    /// The key's entry for one audience, and what follows its name.
    fn find<'a>(
        &mut self,
        store: &'a Store<impl Contents>,
        prepared: &Prepared<'_>,
        audience: &[u8],
        probe: Probe,
        now: u32,
    ) -> Option<(Found, &'a [u8])> {
        let (place, (meta, rest)) = store.find(probe, |entry| {
            Some((entry.meta, self.keys.strip_key(entry, prepared.key, audience)?))
        })?;
        (!self.is_gone(meta.deadline, now))
            .then_some((Found { place, meta, scope_list: None }, rest))
    }
}
