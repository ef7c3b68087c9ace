//! Visits every entry in slices, beside other traffic: for purges, exports and snapshots.

use std::ops::Range;

use pith_protocol::{Generation, Purge, Purged};

use super::{Restored, Shard};
use crate::answer::is_scope_list;
use crate::entry_kind::is_redis;
use crate::purges::WriteCheck;
use crate::redis_entry::{database_of, expiry_of};
use crate::store::Place;

/// An entry in the form that it was stored from. `hits` is its popularity, from 0 to 3.
#[derive(Clone, Copy, Debug)]
pub enum StoredEntry<'a> {
    /// [`Key::of`](pith_protocol::Key::of) gives the message's key.
    Answer {
        namespace: u32,
        message: &'a [u8],
        /// The time that the TTLs count from. It is before now if the answer is stale.
        as_of: u32,
        hits: u8,
    },
    Redis {
        database: u8,
        key: &'a [u8],
        value: &'a [u8],
        expires_at: Option<u32>,
        hits: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    Remove,
}

/// An entry whose bytes are in the renderer or the Redis unpacker.
#[derive(Clone, Copy)]
enum Unpacked {
    Answer { namespace: u32, as_of: u32 },
    Redis,
}

impl Shard {
    /// Visits a slice of the entries, and returns the cursor of the next slice, if there is one.
    ///
    /// A scan starts at cursor 0, and its cursors are below 2⁴⁰. It meets exactly once each entry
    /// that is held from its start to its end, whatever happens between slices.
    pub fn scan(
        &mut self,
        cursor: u64,
        now: u32,
        mut visit: impl FnMut(StoredEntry<'_>) -> Verdict,
    ) -> Option<u64> {
        self.for_each_in_slice(cursor..u64::MAX, now, |shard, place, unpacked| {
            if shard.purges.are_pending() && shard.remove_if_condemned(place, unpacked, false) {
                return;
            }
            let (entry, hex) = (shard.store.entry(place), &mut [0; _]);
            let hits = entry.meta.hits;
            let stored = match unpacked {
                Unpacked::Answer { namespace, as_of } => {
                    let message = shard.answers.renderer.response();
                    StoredEntry::Answer { namespace, message, as_of, hits }
                }
                Unpacked::Redis => StoredEntry::Redis {
                    database: database_of(entry.body),
                    key: shard.redis.keys.spell(entry, hex),
                    value: shard.redis.unpacker.value(),
                    expires_at: expiry_of(entry.meta),
                    hits,
                },
            };
            if visit(stored) == Verdict::Remove {
                shard.store.remove(place);
                shard.counts.deletes += 1;
            }
        })
    }

    /// What a lookup reports, and a later write brings back. It changes with each purge.
    #[inline]
    pub fn generation(&self) -> Generation {
        self.purges.generation()
    }

    /// Removes all that a purge covers in one go, under the next generation.
    pub fn purge(&mut self, purge: Purge<'_>, now: u32) -> Purged {
        self.start_purge(Generation(self.generation().0 + 1), [purge]);
        while self.sweep(now) {}
        self.purges.take_result(self.generation()).expect("the sweep has finished it")
    }

    /// Purges many names and zones. Nothing that they cover is served or scanned from now on, and
    /// [`sweep`](Self::sweep) or [`upkeep`](Self::upkeep) frees its memory.
    ///
    /// # Panics
    /// If `generation` is not above the shard's own, which it then becomes.
    pub fn start_purge<'a>(
        &mut self,
        generation: Generation,
        targets: impl IntoIterator<Item = Purge<'a>>,
    ) {
        self.purges.start(generation, targets.into_iter());
    }

    /// Runs one slice of the sweep that all pending purges share. Returns whether any is still pending.
    pub fn sweep(&mut self, now: u32) -> bool {
        if let Some(cursors) = self.purges.next_slice() {
            let next = self.for_each_in_slice(cursors, now, |shard, place, unpacked| {
                shard.remove_if_condemned(place, unpacked, true);
            });
            self.purges.advance(next);
        }
        self.purges.are_pending()
    }

    /// The purges whose sweep has ended since the last call, oldest first. An entry that several
    /// pending purges cover counts for the latest.
    pub fn take_finished_purges(&mut self) -> Vec<(Generation, Purged)> {
        self.purges.take_finished()
    }

    /// Removes an entry if a pending purge covers it, and returns whether it did.
    #[inline(never)]
    pub(super) fn remove_if_purged(&mut self, place: Place, now: u32) -> bool {
        let unpacked = self.unpack(place, now);
        self.remove_if_condemned(place, unpacked, false)
    }

    /// Why a restore should leave an entry out, as far as that is known before it is packed.
    #[inline]
    pub(super) fn screen_restore(&mut self, hash: u64, bytes: &[u8], hits: u8) -> Option<Restored> {
        if self.restore_filter.excludes(hash)
            || self.purges.check_write(bytes, Generation::ANY, &mut self.parser)
                != WriteCheck::Clear
        {
            return Some(Restored::Outdated);
        }
        (!self.store.has_room_for(hits)).then_some(Restored::NoRoom)
    }

    /// Unpacks each entry that a lookup could return, and removes those that have expired.
    fn for_each_in_slice(
        &mut self,
        cursors: Range<u64>,
        now: u32,
        mut visit: impl FnMut(&mut Self, Place, Unpacked),
    ) -> Option<u64> {
        let now = self.clock.advance(now);
        let (places, next) = self.store.slice(cursors);
        for place in places {
            if !self.store.remove_if_gone(place, now)
                && !is_scope_list(self.store.entry(place).body)
            {
                let unpacked = self.unpack(place, now);
                visit(self, place, unpacked);
            }
        }
        next
    }

    fn unpack(&mut self, place: Place, now: u32) -> Unpacked {
        let entry = self.store.entry(place);
        if is_redis(entry.body) {
            self.redis.unpacker.unpack(entry);
            return Unpacked::Redis;
        }
        let as_of = now.min(entry.meta.deadline - 1);
        Unpacked::Answer { namespace: self.answers.renderer.for_export(entry, as_of), as_of }
    }

    fn remove_if_condemned(&mut self, place: Place, unpacked: Unpacked, is_sweep: bool) -> bool {
        let bytes = match unpacked {
            Unpacked::Answer { .. } => self.answers.renderer.response(),
            Unpacked::Redis => self.redis.unpacker.value(),
        };
        let hash = || self.store.hash_of(place);
        let is_condemned = self.purges.condemns(bytes, hash, &mut self.parser, is_sweep);
        if is_condemned {
            self.store.remove(place);
            self.counts.purged += 1;
        }
        is_condemned
    }
}
