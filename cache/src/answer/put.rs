//! Stores and deletes.

use pith_protocol::dns::{ClientSubnet, Edns, MAX_MESSAGE, Parser, option};
use pith_protocol::{Generation, Key, Refusal, Release};

use super::head::Outcome;
use super::rules::{self, Admission, refuse_if};
use super::{Audience, Head, Prepared, find};
use crate::Shard;
use crate::pack::Writer;
use crate::restore::BRIEF;
use crate::store::Meta;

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
            |(key, _)| key,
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
        let (len, admission) =
            packed.inspect_err(|&refusal| self.refuse(prepared.key, refusal, now))?;
        self.store_packed(prepared, len, &admission, now, now);
        if prepared.key.subnet.is_some() || self.store.contents.gone_at(admission.lifetime) < BRIEF
        {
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
        key: Prepared<'_>,
        response: &[u8],
        as_of: u32,
        now: u32,
    ) -> Result<bool, Refusal> {
        let (len, admission) = self.pack(key.key, response)?;
        let is_unseen =
            key.key.subnet.is_none() && self.store.first(key.hash, key.glimpse).is_none();
        let is_wanted = self.store.contents.gone_at(as_of + admission.lifetime) > now
            && (is_unseen
                || find::variant(
                    &self.store,
                    key.key,
                    admission.audience,
                    now,
                    &mut self.unpacked,
                )
                .is_none());
        if is_wanted {
            self.store_packed(key, len, &admission, as_of, now);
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

    /// Checks a response and packs it into `self.packed`. Returns the packed length.
    #[inline(always)]
    fn pack(&mut self, key: &Key<'_>, response: &[u8]) -> Result<(usize, Admission), Refusal> {
        rules::check_header(response)?;
        let mut message = self.parser.parse(response).map_err(|_| Refusal::Malformed)?;
        let admission = rules::admit(&message, key, self.max_ttl)?;
        refuse_if(self.purges.cover(&message), Refusal::Purged)?;

        let (rewritten, mut parser);
        if !message.is_regular() {
            (rewritten, parser) =
                (message.to_regular().map_err(|_| Refusal::TooLarge)?, Parser::new());
            message = parser.parse(&rewritten).map_err(|_| Refusal::Malformed)?;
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

        let mut out = Writer::new(&mut self.packed, 0);
        let outcome = Outcome::of(message.header().flags);
        match admission.audience {
            Audience::Plain => Head::of(key, Audience::PLAIN).write(outcome, &mut out),
            audience => Head::of(key, &audience.to_bytes()).write(outcome, &mut out),
        }
        let excess = |record: &_| admission.ttl(record) - admission.lifetime;
        message.question().name.with_lowercase(
            #[inline(always)]
            |name| self.packer.message(&message, name, records, excess, &errors, &mut out),
        );
        Ok((out.at, admission))
    }

    #[inline(always)]
    fn store_packed(
        &mut self,
        Prepared { key, hash, .. }: Prepared<'_>,
        len: usize,
        admission: &Admission,
        as_of: u32,
        now: u32,
    ) {
        let &Admission { lifetime, audience, .. } = admission;
        let meta =
            Meta { deadline: as_of + lifetime, hits: 0, mark: rules::refresh_mark(lifetime) };
        if let Audience::Plain = audience {
            return self.store_body(key, Audience::PLAIN, hash, len, meta, now);
        }
        self.store_variant(key, audience, len, meta, now);
        self.list_variant(key, audience, meta.deadline, now);
    }

    /// Stores the first `len` bytes of `self.packed`.
    #[inline(never)]
    pub(super) fn store_variant(
        &mut self,
        key: &Key<'_>,
        audience: Audience,
        len: usize,
        meta: Meta,
        now: u32,
    ) {
        let audience = audience.to_bytes();
        self.store_body(key, &audience, find::hash(&self.store, key, &audience), len, meta, now);
    }

    #[inline(always)]
    fn store_body(
        &mut self,
        key: &Key<'_>,
        audience: &[u8],
        hash: u64,
        len: usize,
        meta: Meta,
        now: u32,
    ) {
        let symbols = self.store.contents.symbols;
        let has_key = |body: &[u8]| {
            find::strip_key(symbols, body, key, audience, &mut self.unpacked).is_some()
        };
        self.store.put(hash, &self.packed[..len], meta, now, has_key);
    }
}

/// The most that a hit's OPT record can take.
#[inline(always)]
fn longest_opt(key: &Key<'_>, audience: Audience, errors: &[u8]) -> usize {
    let options = errors.len()
        + if let Audience::Plain = audience { 0 } else { ClientSubnet::MAX_OPTION_LEN };
    if options > 0 || key.dnssec_ok { Edns::BARE_LEN + options } else { 0 }
}
