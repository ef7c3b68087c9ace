//! Puts a packed answer into the store, and keeps its question's scope list up to date.

use pith_protocol::Subnet;

use super::audience::Audience;
use super::find::Finder;
use super::key::{Prepared, has_same_key};
use super::key_fields::{KeyFields, ResponseFields};
use super::refresh;
use super::scope_list::{self, ScopeList};
use crate::pack::{self, Buffer, Reader, Symbols, Writer};
use crate::piece::Body;
use crate::store::{Contents, Meta, Probe, Store};

pub struct AnswerWriter {
    symbols: &'static Symbols,
    /// The body of the scope list that is being stored.
    list_body: Box<Buffer>,
}

/// An answer on its way into the store.
#[derive(Clone, Copy)]
pub struct NewAnswer<'a> {
    body: Body<'a>,
    meta: Meta,
}

impl<'a> NewAnswer<'a> {
    #[inline]
    pub fn new(body: Body<'a>, as_of: u32, lifetime: u32, hits: u8) -> Self {
        let expiry_class = refresh::class_of(lifetime);
        Self { body, meta: Meta { deadline: as_of + lifetime, hits, expiry_class } }
    }

    /// Whether the store could serve it, and holds no answer for the same askers.
    pub fn is_wanted(
        &self,
        store: &Store<impl Contents>,
        finder: &mut Finder,
        prepared: &Prepared<'_>,
        now: u32,
    ) -> bool {
        let is_unseen = finder.is_surely_absent(store, prepared);
        !finder.is_gone(self.meta.deadline, now)
            && (is_unseen || finder.for_audience(store, prepared, self.audience(), now).is_none())
    }

    fn audience(&self) -> Audience {
        Audience::from_bytes(KeyFields::read(&mut Reader(self.body.bytes)).0.audience)
    }
}

impl AnswerWriter {
    pub fn new() -> Self {
        Self { symbols: Symbols::built_in(), list_body: pack::buffer() }
    }

    /// Returns the hash that the answer is stored under.
    #[inline]
    pub fn store(
        &mut self,
        store: &mut Store<impl Contents>,
        finder: &mut Finder,
        prepared: &Prepared<'_>,
        answer: NewAnswer<'_>,
        now: u32,
    ) -> u64 {
        let probe = match prepared.key.source() {
            None => prepared.probe,
            Some(source) => self.list(store, finder, (prepared, source), answer, now),
        };
        let NewAnswer { body, meta } = answer;
        store.put(probe, body, meta, now, |stored| has_same_key(stored, body));
        probe.hash
    }

    /// Lists an answer's scope, removes the answers that would hide it, and returns where it goes.
    #[inline(never)]
    fn list(
        &mut self,
        store: &mut Store<impl Contents>,
        finder: &mut Finder,
        (prepared, source): (&Prepared<'_>, Subnet),
        answer: NewAnswer<'_>,
        now: u32,
    ) -> Probe {
        let new = answer.audience();
        let probe = Probe::new(finder.keys.hash_for(prepared.question_hash, new));
        store.prefetch_bucket(probe);
        finder.note_stored(new);
        // A key that returns soon after its eviction is promoted too.
        if store.ghosts.has(probe.hash) && !finder.quota.take(prepared.question_hash, store) {
            store.ghosts.remove(probe.hash);
        }

        let (old_list, bytes) = finder.scope_list(store, prepared, source, now).unzip();
        let mut list = ScopeList::from_bytes(bytes.unwrap_or_default());
        let has_grown = list.add(new);
        // An old answer for a narrower audience would hide the new one from the asker who fetched it.
        for narrower in scope_list::audiences(list.as_bytes(), source).take_while(|&old| old != new)
        {
            if let Some(old) = finder.for_audience(store, prepared, narrower, now)
                && (new == Audience::Within(source) && old.scope(store) == source.prefix()
                    || refresh::is_near_its_end(old.meta, now))
            {
                store.remove(old.place);
            }
        }

        let old_deadline = old_list.map(|old| old.meta.deadline);
        if has_grown || old_deadline.is_some_and(|old| old < answer.meta.deadline) {
            let deadline = answer.meta.deadline.max(old_deadline.unwrap_or(0));
            let audience = Audience::ScopeList { family: source.family() }.to_bytes();
            let mut out = Writer::new(&mut self.list_body, 0);
            KeyFields::of(prepared.key, &audience).write(ResponseFields::default(), &mut out);
            let mut packed = Reader(answer.body.bytes);
            KeyFields::read(&mut packed);
            out.slice(self.symbols.split_off_question(&mut packed));
            out.slice(list.as_bytes());
            let (body, meta) = (Body::plain(out.finish()), Meta { deadline, ..answer.meta });
            store.put(prepared.probe, body, meta, now, |old| has_same_key(old, body));
        }
        probe
    }
}
