//! Pairs: keys and values as a Redis client stores them, given back byte for byte.
//!
//! They share the shard's memory with answers, but no lookup of one kind finds the other.

mod key;
mod value;

use std::hash::Hasher;

pub use key::{DATABASES, MAX_PAIR_KEY, PairKey};
pub(crate) use key::{StoredKey, database_of};
pub(crate) use value::{Form, stale_at, unpack_value};

use crate::Shard;
use crate::batch::{Packed, Source};
use crate::contents::Bodies;
use crate::pack::{EntryId, Reader};
use crate::restore::BRIEF;
use crate::store::{Entry, Glimpse, MAX_BODY, Meta, NEVER, Place, Store};

/// Above a 65,535-byte message in base64.
pub const MAX_PAIR_VALUE: usize = 120 << 10;

const _: () = assert!(MAX_PAIR_KEY + MAX_PAIR_VALUE + 16 <= MAX_BODY);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PairError {
    #[error("the key is {len} bytes but the limit is {MAX_PAIR_KEY}")]
    KeyTooLong { len: usize },
    #[error("the value is {len} bytes but the limit is {MAX_PAIR_VALUE}")]
    ValueTooLong { len: usize },
}

/// A pair's key with its hash, for the shard that prepared it.
/// [`for_each_pair`](Shard::for_each_pair) prepares many at once, which is quicker.
#[derive(Clone, Copy)]
pub struct PreparedPair<'a> {
    whole: &'a PairKey<'a>,
    key: StoredKey<'a>,
    pub(crate) hash: u64,
    glimpse: Glimpse,
}

impl Shard {
    /// Hashes a key, and starts loading its part of the index.
    #[inline(always)]
    pub fn prepare_pair<'a>(&self, whole: &'a PairKey<'_>) -> PreparedPair<'a> {
        let key = whole.stored();
        let mut hasher = self.store.contents.hasher();
        key.write_to(&mut hasher);
        let hash = hasher.finish();
        self.store.prefetch_bucket(hash);
        PreparedPair { whole, key, hash, glimpse: Glimpse::NONE }
    }

    /// As [`for_each_prepared`](Self::for_each_prepared), with the values that `visit` may store.
    #[inline(always)]
    pub fn for_each_pair<'a, T>(
        &mut self,
        items: &'a [T],
        request_of: impl Fn(&'a T) -> (&'a PairKey<'a>, Option<&'a [u8]>),
        visit: impl FnMut(&mut Self, &'a T, PreparedPair<'a>),
    ) {
        self.in_batches(
            items,
            #[inline(always)]
            |shard, item| {
                let (key, value) = request_of(item);
                let key = shard.prepare_pair(key);
                value.inspect(|value| shard.stage_pair(key, value));
                key
            },
            |shard, key| key.glimpse = shard.store.prefetch_entry(key.hash),
            visit,
        );
    }

    /// The value. It counts as a stale hit if it is past the expiry in Unbound's trailer.
    pub fn get_pair(&mut self, key: PreparedPair<'_>, now: u32) -> Option<&[u8]> {
        let Some((place, entry)) = find(&self.store, key, now) else {
            self.events.misses += 1;
            return None;
        };
        *if stale_at(entry.body) > now {
            &mut self.events.hits
        } else {
            &mut self.events.stale_hits
        } += 1;
        let mut packed = Reader(entry.body);
        let (_, form) = StoredKey::read(&mut packed);
        let len = unpack_value(self.store.contents.symbols, form, packed, &mut self.unpacked);
        self.store.touch(place, entry.meta.hits);
        Some(&self.unpacked[..len])
    }

    /// `None` if there is no such pair, or else the second at which it expires, if it does.
    pub fn pair_expiry(&self, key: PreparedPair<'_>, now: u32) -> Option<Option<u32>> {
        find(&self.store, key, now).map(|(_, entry)| expiry_of(entry.meta))
    }

    /// Stores a pair, which is served until just before the second `expires_at`.
    pub fn set_pair(
        &mut self,
        key: PreparedPair<'_>,
        value: &[u8],
        expires_at: Option<u32>,
        now: u32,
    ) -> Result<(), PairError> {
        self.note_expiry(key, expires_at, now);
        self.write_pair(key, value, expires_at, now)?;
        self.events.puts += 1;
        Ok(())
    }

    pub(crate) fn write_pair(
        &mut self,
        key: PreparedPair<'_>,
        value: &[u8],
        expires_at: Option<u32>,
        now: u32,
    ) -> Result<(), PairError> {
        let entry = match self.staged.take(Source::of(key.whole, value)) {
            Some(packed) => Some(packed.entry),
            None => {
                self.make_room_to_pack(key.key.len() + value.len());
                let entry = self.draft_pair(key, value)?;
                self.packer.finish();
                entry
            }
        };
        match entry {
            Some(entry) => self.store_pair(key, entry, expires_at, now),
            // As if the write had come just before the purge that is running.
            None => _ = self.delete_pair(key, now),
        }
        Ok(())
    }

    #[inline(always)]
    fn stage_pair(&mut self, key: PreparedPair<'_>, value: &[u8]) {
        if self.packer.has_room(key.key.len() + value.len())
            && let Ok(Some(entry)) = self.draft_pair(key, value)
        {
            self.staged.push(Source::of(key.whole, value), Packed { entry, lifetime: 0 });
        }
    }

    /// `None` if a running purge covers the value.
    #[inline(never)]
    fn draft_pair(
        &mut self,
        PreparedPair { key, .. }: PreparedPair<'_>,
        value: &[u8],
    ) -> Result<Option<EntryId>, PairError> {
        if key.len() > MAX_PAIR_KEY {
            return Err(PairError::KeyTooLong { len: key.len() });
        }
        if value.len() > MAX_PAIR_VALUE {
            return Err(PairError::ValueTooLong { len: value.len() });
        }
        self.packer.load(value);
        let message = value::message_in(&mut self.parser, value);
        if message.is_some_and(|message| self.purges.cover(&message)) {
            return Ok(None);
        }
        Ok(Some(self.packer.draft(key.len() + value.len(), |draft| {
            key.write(Form::of(value, message.as_ref()), &mut draft.out);
            value::pack(value, message.as_ref(), draft);
        })))
    }

    /// Changes when a pair expires, and returns whether there is one.
    pub fn expire_pair(
        &mut self,
        key: PreparedPair<'_>,
        expires_at: Option<u32>,
        now: u32,
    ) -> bool {
        self.note_expiry(key, expires_at, now);
        let Some((place, Entry { size, .. })) = find(&self.store, key, now) else { return false };
        self.make_room_to_pack(size);
        let entry = self.packer.draft(size, |draft| draft.out.slice(self.store.entry(place).body));
        self.packer.finish();
        self.store_pair(key, entry, expires_at, now);
        true
    }

    /// Returns whether there was such a pair.
    pub fn delete_pair(&mut self, key: PreparedPair<'_>, now: u32) -> bool {
        self.superseded.add(key.hash);
        let Some((place, _)) = find(&self.store, key, now) else { return false };
        self.store.remove(place);
        self.events.deletes += 1;
        true
    }

    /// How many pairs a database holds, with expired ones that upkeep has yet to remove.
    pub fn pair_count(&self, database: u8) -> usize {
        self.store.contents.pairs[usize::from(database)]
    }

    #[inline(always)]
    fn note_expiry(&mut self, key: PreparedPair<'_>, expires_at: Option<u32>, now: u32) {
        if expires_at.is_some_and(|second| second < now + BRIEF) {
            self.superseded.add(key.hash);
        }
    }

    #[inline(always)]
    fn store_pair(
        &mut self,
        key: PreparedPair<'_>,
        entry: EntryId,
        expires_at: Option<u32>,
        now: u32,
    ) {
        let deadline = expires_at.map_or(NEVER, |second| second.min(NEVER - 1));
        if deadline <= now {
            self.delete_pair(key, now);
            return;
        }
        let meta = Meta { deadline, hits: 0, mark: 0 };
        self.store.put(
            key.hash,
            key.glimpse,
            self.packer.body(entry),
            meta,
            now,
            #[inline(always)]
            |body| key.key.starts(body),
        );
    }
}

pub(crate) fn expiry_of(meta: Meta) -> Option<u32> {
    Some(meta.deadline).filter(|&deadline| deadline != NEVER)
}

#[inline(always)]
fn find<'a>(
    store: &'a Store<Bodies>,
    key: PreparedPair<'_>,
    now: u32,
) -> Option<(Place, Entry<'a>)> {
    let found = store.find(
        key.hash,
        key.glimpse,
        #[inline(always)]
        |entry| key.key.starts(entry.body).then_some(entry),
    );
    found.filter(|(_, entry)| entry.meta.deadline > now)
}
