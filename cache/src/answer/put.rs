//! Stores and deletes.

use std::borrow::Cow;

use pith_protocol::dns::{ClientSubnet, Edns, MAX_MESSAGE, Message, option};
use pith_protocol::{Generation, Key, Refusal, Release};

use super::head::Outcome;
use super::rules::{self, refuse_if};
use super::{Audience, Head, Prepared, find};
use crate::Shard;
use crate::batch::{Packed, Source};
use crate::pack::{EntryId, Reader};
use crate::restore::BRIEF;
use crate::store::{Glimpse, Meta};

impl Shard {
    /// Stores a response under the key that it was fetched for, if the rules of caching allow it.
    #[inline]
    pub fn put(&mut self, key: &Key<'_>, response: &[u8], now: u32) -> Result<(), Refusal> {
        self.fill(self.prepare(key), response, Generation::ANY, now)
    }

    /// Stores many responses, faster than one by one. `stored` gets each one's result in turn.
    #[inline]
    pub fn put_many(
        &mut self,
        responses: &[(Key<'_>, &[u8])],
        now: u32,
        mut stored: impl FnMut(Result<(), Refusal>),
    ) {
        self.for_each_prepared(
            responses,
            |(key, response)| (key, Some(response)),
            |shard, (_, response), key| {
                stored(shard.fill(key, response, Generation::ANY, now));
            },
        );
    }

    /// A put that follows a [`lookup`](Self::lookup) of `generation`. It ends any lease on the key.
    pub fn fill(
        &mut self,
        prepared: Prepared<'_>,
        response: &[u8],
        generation: Generation,
        now: u32,
    ) -> Result<(), Refusal> {
        let is_current = generation == Generation::ANY || generation == self.generation;
        let packed = refuse_if(!is_current, Refusal::Purged)
            .and_then(|()| self.pack(prepared.key, response));
        let packed = packed.inspect_err(|&refusal| self.refuse(prepared.key, refusal, now))?;
        self.store_packed(prepared, packed, now, now);
        if prepared.key.subnet.is_some() || self.store.contents.gone_at(packed.lifetime) < BRIEF {
            self.supersede(prepared.key);
        }
        self.events.puts += 1;
        self.last_write = now;
        self.leases.fulfil(prepared.key);
        Ok(())
    }

    /// Stores an answer whose TTLs count from `as_of`, unless one is held for the same askers.
    pub(crate) fn store_if_absent(
        &mut self,
        mut key: Prepared<'_>,
        response: &[u8],
        as_of: u32,
        now: u32,
    ) -> Result<bool, Refusal> {
        let packed = self.pack(key.key, response)?;
        let is_unseen =
            key.key.subnet.is_none() && self.store.first(key.hash, &mut key.glimpse).is_none();
        let is_wanted = self.store.contents.gone_at(as_of + packed.lifetime) > now
            && (is_unseen
                || find::variant(
                    &self.store,
                    key.key,
                    self.audience_of(packed.entry),
                    now,
                    &mut self.unpacked,
                )
                .is_none());
        if is_wanted {
            self.store_packed(key, packed, as_of, now);
        }
        Ok(is_wanted)
    }

    /// Removes every entry that could serve the key, and returns whether there was one.
    pub fn delete(&mut self, key: &Key<'_>, now: u32) -> bool {
        self.supersede(key);
        let (prepared, before) = (self.prepare(key), self.events.deletes);
        while let Some(found) = find::serving(&self.store, prepared, now, &mut self.unpacked) {
            self.store.remove(found.place);
            self.events.deletes += 1;
        }
        self.events.deletes > before
    }

    #[cold]
    fn refuse(&mut self, key: &Key<'_>, refusal: Refusal, now: u32) {
        self.events.refusals[refusal as usize - 1] += 1;
        if rules::supersedes(refusal) {
            self.delete(key, now);
        }
        let reason = match refusal {
            Refusal::Purged => Release::Abandoned,
            Refusal::ResponseCode => Release::Failed,
            _ => Release::Uncacheable,
        };
        self.leases.release(key, None, reason, now);
    }

    /// Packs a response ahead of its turn. One that is refused is checked again then.
    #[inline(never)]
    pub(super) fn stage(&mut self, key: &Key<'_>, response: &[u8]) {
        if self.packer.has_room(response.len())
            && let Ok(packed) = self.draft(key, response)
        {
            self.staged.push(Source::of(key, response), packed);
        }
    }

    /// Checks a response, and leaves it finished in the packer.
    #[inline(always)]
    fn pack(&mut self, key: &Key<'_>, response: &[u8]) -> Result<Packed, Refusal> {
        self.staged
            .take(Source::of(key, response))
            .map_or_else(|| self.pack_alone(key, response), Ok)
    }

    #[inline(never)]
    fn pack_alone(&mut self, key: &Key<'_>, response: &[u8]) -> Result<Packed, Refusal> {
        let mut response = Cow::Borrowed(response);
        loop {
            self.make_room_to_pack(response.len());
            response = match (self.draft(key, &response), &response) {
                (Ok(drafted), _) => {
                    self.packer.finish();
                    return Ok(drafted);
                }
                (Err(Undrafted::Refused(refusal)), _) => return Err(refusal),
                (Err(Undrafted::Irregular(rewritten)), Cow::Borrowed(_)) => rewritten.into(),
                (Err(Undrafted::Irregular(_)), Cow::Owned(_)) => return Err(Refusal::Malformed),
            }
        }
    }

    #[inline(always)]
    fn draft(&mut self, key: &Key<'_>, response: &[u8]) -> Result<Packed, Undrafted> {
        rules::check_header(response)?;
        self.packer.load(response);
        let message = self.parser.parse(response).map_err(|_| Refusal::Malformed)?;
        let admission = rules::admit(&message, key, self.max_ttl)?;
        refuse_if(self.purges.cover(&message), Refusal::Purged)?;
        if !message.is_regular() {
            return Err(Undrafted::irregular(message));
        }

        let mut errors = Vec::new();
        let mut records = message.records();
        if let Some(edns) = message.edns() {
            let kept = edns.iter().filter(|&(code, _)| code == option::EXTENDED_ERROR);
            kept.for_each(|(code, value)| option::write(code, value, &mut errors));
            records = &records[..records.len() - 1];
        }
        let len = records.last().map_or(0, |last| last.span().end);
        refuse_if(
            len + longest_opt(key, admission.audience, &errors) > MAX_MESSAGE,
            Refusal::TooLarge,
        )?;

        let entry = self.packer.draft(
            response.len(),
            #[inline(always)]
            |draft| {
                let (outcome, out) = (Outcome::of(message.header().flags), &mut draft.out);
                match admission.audience {
                    Audience::Plain => Head::of(key, Audience::PLAIN).write(outcome, out),
                    audience => Head::of(key, &audience.to_bytes()).write(outcome, out),
                }
                let excess = |record: &_| admission.ttl(record) - admission.lifetime;
                message.question().name.with_lowercase(
                    #[inline(always)]
                    |name| draft.message(&message, name, records, excess, &errors),
                );
            },
        );
        Ok(Packed { entry, lifetime: admission.lifetime })
    }

    #[inline(always)]
    fn store_packed(
        &mut self,
        prepared: Prepared<'_>,
        Packed { entry, lifetime }: Packed,
        as_of: u32,
        now: u32,
    ) {
        let meta =
            Meta { deadline: as_of + lifetime, hits: 0, mark: rules::refresh_mark(lifetime) };
        match prepared.key.source() {
            None => self.store_body(prepared.hash, prepared.glimpse, entry, meta, now),
            Some(_) => self.store_variant(prepared, entry, meta, now),
        }
    }

    pub(super) fn audience_of(&self, entry: EntryId) -> Audience {
        Audience::read(Head::read(&mut Reader(self.packer.body(entry))).0.audience)
    }

    #[inline(always)]
    pub(super) fn store_body(
        &mut self,
        hash: u64,
        glimpse: Glimpse,
        entry: EntryId,
        meta: Meta,
        now: u32,
    ) {
        let (symbols, body) = (self.store.contents.symbols, self.packer.body(entry));
        self.store.put(
            hash,
            glimpse,
            body,
            meta,
            now,
            #[inline(always)]
            |stored| find::has_same_key(symbols, stored, body),
        );
    }
}

enum Undrafted {
    Refused(Refusal),
    /// The response is admitted, but must be packed in this shape.
    Irregular(Vec<u8>),
}

impl Undrafted {
    #[cold]
    fn irregular(message: Message<'_>) -> Self {
        message.to_regular().map_or(Self::Refused(Refusal::TooLarge), Self::Irregular)
    }
}

impl From<Refusal> for Undrafted {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// The most that a hit's OPT record can take.
#[inline(always)]
fn longest_opt(key: &Key<'_>, audience: Audience, errors: &[u8]) -> usize {
    let options = errors.len()
        + if let Audience::Plain = audience { 0 } else { ClientSubnet::MAX_OPTION_LEN };
    if options > 0 || key.dnssec_ok { Edns::BARE_LEN + options } else { 0 }
}
