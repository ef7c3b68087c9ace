//! Lookups.

use pith_protocol::{Advice, GetOptions, Key, Lookup};

use super::{Prepared, find, rules};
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
            |key| key,
            |shard, _, key| {
                found(shard.lookup(key, GetOptions::default(), Caller::default(), now).answer);
            },
        );
    }

    /// A lookup that can return a stale answer and take part in leases. `caller` matters only for those.
    pub fn lookup(
        &mut self,
        prepared: Prepared<'_>,
        options: GetOptions,
        caller: Caller,
        now: u32,
    ) -> Lookup<&[u8]> {
        let key = prepared.key;
        let (mut len, mut left, mut is_due) = (None, 0, true);
        if let Some(found) = find::serving(&self.store, prepared, now, &mut self.unpacked[..]) {
            let (place, meta) = (found.place, found.meta);
            left = meta.deadline.saturating_sub(now);
            if left > 0 || options.allow_stale {
                len = Some(found.render(self.store.contents.symbols, key, now, &mut self.unpacked));
            }
            is_due = left == 0
                || (options.want_lease
                    && meta.hits >= POPULAR
                    && left <= rules::refresh_window(meta.mark));
            // An expired entry counts its askers too, and passes the count on to its successor.
            self.store.touch(place, meta.hits);
            if key.source().is_some() {
                self.touch_directory(key, now);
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
