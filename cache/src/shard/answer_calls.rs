//! Lookups, stores and leases of DNS answers.

use pith_protocol::dns::Header;
use pith_protocol::{Advice, Generation, GetOptions, Key, LeaseId, Lookup, Refusal, Release};

use super::{Answers, Restored, Shard};
use crate::answer::{NewAnswer, Prepared, is_refresh_due, outdates_stored_answer};
use crate::leases::{Caller, Claim, LeaseKey};
use crate::purges::WriteCheck;
use crate::restore_filter::SHORT_LIVED;
use crate::store::{HotReply, MAX_HITS, Meta};

impl Shard {
    /// The fresh answer for a key: a whole response with id 0, the question spelled as in `key`, and
    /// aged TTLs. It has an OPT record only to carry DO, the key's subnet or an extended error.
    #[inline]
    pub fn get(&mut self, key: &Key<'_>, now: u32) -> Option<&[u8]> {
        self.lookup(self.prepare(key), GetOptions::default(), Caller::default(), now).answer
    }

    /// Stores a response under the key that it was fetched for, if the rules of caching allow it.
    #[inline]
    pub fn put(&mut self, key: &Key<'_>, response: &[u8], now: u32) -> Result<(), Refusal> {
        self.fill(self.prepare(key), response, Generation::ANY, now)
    }

    /// Hashes a key, and starts loading its part of the index.
    #[inline(always)]
    pub fn prepare<'a>(&self, key: &'a Key<'a>) -> Prepared<'a> {
        let prepared = self.answers.finder.keys.prepare(key);
        self.store.prefetch_bucket(prepared.probe);
        prepared
    }

    /// A lookup that can return a stale answer and take part in leases. `caller` matters only for those.
    #[inline]
    pub fn lookup(
        &mut self,
        mut key: Prepared<'_>,
        options: GetOptions,
        caller: Caller,
        now: u32,
    ) -> Lookup<&[u8]> {
        let now = self.clock.advance(now);
        if key.key.subnet.is_none() && !self.purges.are_pending() {
            if let Some(reply) = self.find_hot_answer(&key, now) {
                return Lookup::hit(self.store.hot_replies.bytes(&reply));
            }
            if self.render_usual_hit(&mut key, options.want_lease, now) {
                return Lookup::hit(self.answers.renderer.response());
            }
        }
        self.any_lookup(key, options, caller, now)
    }

    /// Looks for a second copy of what another shard lacks. It accepts a stale answer, takes no lease,
    /// and counts as a use of the entry, but as neither a hit nor a miss.
    pub fn lookup_copy(&mut self, key: Prepared<'_>, now: u32) -> Lookup<&[u8]> {
        let now = self.clock.advance(now);
        let (found, has_answer) = self.render_any_hit(&key, true, now);
        let answer = has_answer.then_some(self.answers.renderer.response());
        let stale = has_answer && found.is_some_and(|meta| meta.deadline <= now);
        Lookup { answer, stale, ..Lookup::miss(self.generation()) }
    }

    /// A put that follows a [`lookup`](Self::lookup) of `generation`. It is refused if a purge since
    /// then covers it. It ends any lease on the key.
    #[inline]
    pub fn fill(
        &mut self,
        key: Prepared<'_>,
        response: &[u8],
        generation: Generation,
        now: u32,
    ) -> Result<(), Refusal> {
        self.fill_with_claim(Claim::Unknown, &key, response, generation, now)
    }

    /// As [`fill`](Self::fill), but a refused response ends the lease only if `connection` holds it.
    #[inline]
    pub fn fill_from(
        &mut self,
        connection: u64,
        key: Prepared<'_>,
        response: &[u8],
        generation: Generation,
        now: u32,
    ) -> Result<(), Refusal> {
        self.fill_with_claim(Claim::Connection(connection), &key, response, generation, now)
    }

    /// Removes every entry that could serve the key, and returns whether there was one.
    pub fn delete(&mut self, key: &Key<'_>, now: u32) -> bool {
        let (key, now) = (self.prepare(key), self.clock.advance(now));
        self.restore_filter.exclude(key.question_hash);
        self.remove_purged_answers(&key, now);
        let removed = self.answers.finder.remove_serving(&mut self.store, &key, now);
        self.counts.deletes += removed;
        removed > 0
    }

    /// Stores an answer that an earlier [`scan`](Self::scan) gave, unless something newer is known
    /// for the same askers. Once the shard is full, it takes only popular ones.
    pub fn restore_answer(
        &mut self,
        key: Prepared<'_>,
        response: &[u8],
        as_of: u32,
        hits: u8,
        now: u32,
    ) -> Restored {
        let (as_of, now) = (as_of.min(now), self.clock.advance(now));
        if let Some(unwanted) = self.screen_restore(key.question_hash, response, hits) {
            return unwanted;
        }
        let Self {
            store, packer, parser, answers: Answers { finder, encoder, writer, .. }, ..
        } = self;
        let Ok(packed) = encoder.pack(packer, parser, &key, response, as_of) else {
            return Restored::Refused;
        };
        let answer = NewAnswer::new(packer.body(packed.entry), as_of, packed.lifetime, hits);
        if !answer.is_wanted(store, finder, &key, now) {
            return Restored::Outdated;
        }
        writer.store(store, finder, &key, answer, now);
        Restored::Stored
    }

    /// Ends a lease that [`lookup`](Self::lookup) granted, without storing an answer.
    pub fn release(&mut self, key: &Key<'_>, lease: LeaseId, reason: Release, now: u32) {
        let key = self.lease_key(&self.prepare(key));
        self.leases.release(key, Claim::Lease(lease), reason, self.clock.advance(now));
    }

    /// Ends a connection's leases, and forgets that it was waiting for others.
    pub fn disconnect(&mut self, connection: u64) {
        self.leases.disconnect(connection);
    }

    /// The callers that were advised to wait and should now look again. Check after each write,
    /// release, disconnect and upkeep.
    #[inline]
    pub fn take_woken(&mut self) -> Vec<Caller> {
        self.leases.take_woken()
    }

    /// Counts a hit if there is a hot reply, and spells its question as the key does.
    #[inline]
    fn find_hot_answer(&mut self, key: &Prepared<'_>, now: u32) -> Option<HotReply> {
        let (replies, name) = (&mut self.store.hot_replies, key.key.question.name.as_bytes());
        let reply = replies.find(key.probe.hash, &key.hot_key(), now)?;
        // No name starts with another, since each ends in the root label.
        let spelled = replies.bytes(&reply)[Header::LEN..].get_mut(..name.len())?;
        if spelled != name {
            if !spelled.eq_ignore_ascii_case(name) {
                return None;
            }
            spelled.copy_from_slice(name);
        }
        self.counts.native.hits += 1;
        Some(reply)
    }

    /// Serves the usual case alone: a fresh answer in the first place to look. The key must have
    /// no subnet, and no purge may be pending.
    #[inline]
    fn render_usual_hit(&mut self, key: &mut Prepared<'_>, wants_lease: bool, now: u32) -> bool {
        let Some(place) = self.store.first(&mut key.probe) else { return false };
        let entry = self.store.entry(place);
        let (meta, renderer) = (entry.meta, &mut self.answers.renderer);
        let is_hit = meta.deadline > now
            && !(wants_lease && is_refresh_due(meta, now))
            && renderer.fresh_if_own(entry, key.key, now);
        if is_hit {
            self.store.count_hit(place, meta.hits);
            self.counts.native.hits += 1;
            if meta.hits == MAX_HITS && !is_refresh_due(meta, now) {
                let (hash, reply) = (key.probe.hash, renderer.response());
                self.store.hot_replies.offer(hash, &key.hot_key(), reply, None, now);
            }
        }
        is_hit
    }

    #[inline(never)]
    fn any_lookup(
        &mut self,
        key: Prepared<'_>,
        options: GetOptions,
        caller: Caller,
        now: u32,
    ) -> Lookup<&[u8]> {
        let (found, has_answer) = self.render_any_hit(&key, options.allow_stale, now);
        let is_fresh = found.is_some_and(|meta| meta.deadline > now);
        let (stale, finder) = (has_answer && !is_fresh, &self.answers.finder);
        if is_fresh {
            self.counts.native.hits += 1;
        } else if stale {
            self.counts.native.stale_hits += 1;
        } else {
            self.counts.native.misses += 1;
            match found {
                Some(_) => self.store.misses.count_expired(|| finder.hashes_serving(&key)),
                None => self.store.misses.count_absent(|| finder.hashes_serving(&key), now),
            }
        }

        let is_due = !is_fresh || found.is_some_and(|meta| is_refresh_due(meta, now));
        let advice = match is_due && options.want_lease {
            true => self.leases.advise(self.lease_key(&key), caller, is_fresh, now),
            false => Advice::None,
        };
        let response = self.answers.renderer.response();
        if is_fresh && !matches!(advice, Advice::Resolve(_)) {
            return Lookup::hit(response);
        }
        let answer = has_answer.then_some(response);
        Lookup { answer, stale, advice, generation: self.generation() }
    }

    /// Returns the entry that serves the key, if there is one, and whether it was rendered.
    #[inline]
    fn render_any_hit(
        &mut self,
        key: &Prepared<'_>,
        allow_stale: bool,
        now: u32,
    ) -> (Option<Meta>, bool) {
        if self.answers.finder.is_surely_absent(&self.store, key) {
            return (None, false);
        }
        self.remove_purged_answers(key, now);
        let Answers { finder, renderer, .. } = &mut self.answers;
        let Some(found) = finder.serving(&self.store, key, now) else { return (None, false) };
        let (entry, is_fresh) = (self.store.entry(found.place), found.meta.deadline > now);
        if is_fresh {
            renderer.fresh(entry, key.key, now);
        }
        let is_rendered =
            is_fresh || (allow_stale && renderer.stale(entry, key.key, &mut self.parser, now));
        // An expired entry counts its askers too, and passes the count on to its successor.
        finder.count_hit(&mut self.store, key, found);
        (Some(found.meta), is_rendered)
    }

    fn fill_with_claim(
        &mut self,
        claim: Claim,
        key: &Prepared<'_>,
        response: &[u8],
        generation: Generation,
        as_of: u32,
    ) -> Result<(), Refusal> {
        let now = self.clock.advance(as_of);
        let Self {
            store, packer, parser, answers: Answers { finder, encoder, writer, .. }, ..
        } = self;
        let check = self.purges.check_write(response, generation, parser);
        let packed = match check {
            WriteCheck::Purged => Err(Refusal::Purged),
            _ => encoder.pack(packer, parser, key, response, as_of),
        };
        let packed = match packed {
            Ok(packed) => packed,
            Err(refusal) => return Err(self.refuse(claim, key, refusal, now)),
        };
        let answer = NewAnswer::new(packer.body(packed.entry), as_of, packed.lifetime, 0);
        let hash = writer.store(store, finder, key, answer, now);
        if check == WriteCheck::Refill {
            self.purges.note_refill(hash);
        }
        // An older answer for another subnet could hide this one.
        if key.key.subnet.is_some() || finder.is_gone(packed.lifetime, SHORT_LIVED) {
            self.restore_filter.exclude(key.question_hash);
        }
        if !self.leases.is_empty() {
            self.leases.end(self.lease_key(key), Claim::Unknown);
        }
        self.counts.puts += 1;
        Ok(())
    }

    #[cold]
    fn refuse(&mut self, claim: Claim, key: &Prepared<'_>, refusal: Refusal, now: u32) -> Refusal {
        self.counts.count_refusal(refusal);
        if outdates_stored_answer(refusal) {
            self.delete(key.key, now);
        }
        let reason = match refusal {
            Refusal::Purged => Release::Abandoned,
            Refusal::ResponseCode => Release::Failed,
            _ => Release::Uncacheable,
        };
        self.leases.release(self.lease_key(key), claim, reason, now);
        refusal
    }

    /// Removes the entries that would serve a key, as long as a pending purge covers them.
    #[inline]
    fn remove_purged_answers(&mut self, key: &Prepared<'_>, now: u32) {
        while self.purges.are_pending()
            && let Some(found) = self.answers.finder.serving(&self.store, key, now)
            && self.remove_if_purged(found.place, now)
        {}
    }

    #[inline]
    fn lease_key<'a>(&self, key: &Prepared<'a>) -> LeaseKey<'a> {
        LeaseKey { key: key.key, hash: self.answers.finder.keys.asker_hash(key) }
    }
}
