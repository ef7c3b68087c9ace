//! Lookups.

use pith_protocol::dns::Header;
use pith_protocol::{Advice, GetOptions, Key, Lookup};

use super::{Audience, Found, Prepared, find, rules};
use crate::pack::Writer;
use crate::store::{Entry, Meta, Place};
use crate::{Caller, Shard};

/// Hits before this one that make an entry worth refreshing early.
const POPULAR: u8 = 2;

impl Shard {
    /// The fresh answer for a key: a whole response with id 0, the question spelled as in `key`, and
    /// aged TTLs. It has an OPT record only to carry DO, the key's subnet or an extended error.
    #[inline]
    pub fn get(&mut self, key: &Key<'_>, now: u32) -> Option<&[u8]> {
        self.lookup(self.prepare(key), GetOptions::default(), Caller::default(), now).answer
    }

    /// Looks up many keys, several times as fast as one by one. `found` gets each key's answer in turn.
    #[inline]
    pub fn get_many(&mut self, keys: &[Key<'_>], now: u32, mut found: impl FnMut(Option<&[u8]>)) {
        self.for_each_prepared(
            keys,
            |key| (key, None),
            |shard, _, key| {
                found(shard.lookup(key, GetOptions::default(), Caller::default(), now).answer);
            },
        );
    }

    /// A lookup that can return a stale answer and take part in leases. `caller` matters only for those.
    #[inline(always)]
    pub fn lookup(
        &mut self,
        mut key: Prepared<'_>,
        options: GetOptions,
        caller: Caller,
        now: u32,
    ) -> Lookup<&[u8]> {
        // Threads that share a shard read the clock at slightly different times.
        let now = now.max(self.last_write);
        let place = self.store.first(key.hash, &mut key.glimpse);
        match place.and_then(|place| self.plain_hit(key.key, place, options.want_lease, now)) {
            Some(len) => Lookup::hit(&self.unpacked[..len]),
            None => self.any_lookup(key, options, caller, now),
        }
    }

    /// Serves the usual case alone: no subnet, and a fresh answer in the first place to look.
    #[inline(always)]
    fn plain_hit(
        &mut self,
        key: &Key<'_>,
        place: Place,
        wants_lease: bool,
        now: u32,
    ) -> Option<usize> {
        let symbols = self.store.contents.symbols;
        let Entry { meta, body, .. } = self.store.entry(place);
        if key.subnet.is_some() || meta.deadline <= now || (wants_lease && wants_refresh(meta, now))
        {
            return None;
        }
        let (outcome, rest) =
            find::strip_key(symbols, body, key, Audience::PLAIN, &mut self.unpacked)?;
        let len = Found { place, meta, outcome, scope: 0, directory: None, rest }.render(
            symbols,
            key,
            now,
            &mut self.unpacked,
        );
        self.store.touch(place, meta.hits);
        self.events.hits += 1;
        Some(len)
    }

    #[inline(never)]
    fn any_lookup(
        &mut self,
        prepared: Prepared<'_>,
        options: GetOptions,
        caller: Caller,
        now: u32,
    ) -> Lookup<&[u8]> {
        let key = prepared.key;
        let (mut len, mut left, mut is_due) = (None, 0, true);
        if let Some(found) = find::serving(&self.store, prepared, now, &mut self.unpacked) {
            let Found { place, meta, directory, .. } = found;
            left = meta.deadline.saturating_sub(now);
            if left > 0 || options.allow_stale {
                key.question.name.with_lowercase(|name| {
                    Writer::new(&mut self.unpacked, Header::LEN).slice(name)
                });
                len = Some(found.render(self.store.contents.symbols, key, now, &mut self.unpacked));
            }
            is_due = left == 0 || wants_refresh(meta, now);
            // An expired entry counts its askers too, and passes the count on to its successor.
            self.store.touch(place, meta.hits);
            if let Some((place, hits)) = directory {
                self.store.touch(place, hits);
            }
        }
        let answer = len.map(|len| &self.unpacked[..len]);
        let stale = left == 0 && answer.is_some();
        *match answer {
            None => &mut self.events.misses,
            Some(_) if stale => &mut self.events.stale_hits,
            Some(_) => &mut self.events.hits,
        } += 1;

        let advice = match is_due && options.want_lease {
            true => self.leases.advise(key, caller, answer.is_none(), now),
            false => Advice::None,
        };
        match (answer, advice) {
            (Some(answer), Advice::None | Advice::HoldOff | Advice::ResolveAlone) if !stale => {
                Lookup::hit(answer)
            }
            _ => Lookup { answer, stale, advice, generation: self.generation },
        }
    }
}

/// Whether a fresh entry is popular and near its end.
#[inline(always)]
fn wants_refresh(meta: Meta, now: u32) -> bool {
    meta.hits >= POPULAR && meta.deadline - now <= rules::refresh_window(meta.mark)
}
