//! Stores an entry: over the key's old one, in a gap, or at the end of a queue.

use super::entry::{LogEntry, MAX_HITS};
use super::segment::Queue;
use super::shared::CellIds;
use super::{Contents, Entry, MAX_BODY, Meta, Place, Probe, Store};
use crate::piece::Body;

/// The most keys that the index cannot tell apart. A further one replaces one of them, so that
/// nobody can make lookups slow by choosing keys. Chance alone never comes near it.
const MAX_COLLISIONS: usize = 16;

impl<C: Contents> Store<C> {
    /// Stores a body, in place of the entry for which `has_key` holds, whose hits it inherits. A new
    /// key that comes with hits skips probation.
    #[inline(always)]
    pub fn put(
        &mut self,
        mut probe: Probe,
        body: Body<'_>,
        mut meta: Meta,
        now: u32,
        mut has_key: impl FnMut(Entry<'_>) -> bool,
    ) {
        assert!((1..=MAX_BODY).contains(&body.bytes.len()));
        self.make_room(body.bytes.len(), now);
        self.hot_replies.forget(probe.hash);
        let times = self.contents.times(body.bytes, meta);
        let mut queue = Queue::probation(times.stale_at.saturating_sub(now));
        let mut old = None;
        if let Some(first) = self.first(&mut probe) {
            let entry = self.entry(first);
            old = match has_key(entry) {
                true => Some((first, (entry.meta.hits, entry.cell_ids))),
                false => self.find_among_collisions(probe.hash, first, has_key),
            };
        }
        let may_fill_hole = self.has_memory_to_spare();
        let spare_pages = self.has_spare_pages().then_some(&mut self.pool);
        let (body, cells) = self.shared.share(body, old.map(|(_, (_, cells))| cells), spare_pages);

        let Some((old, (hits, old_cells))) = old else {
            meta.hits = meta.hits.clamp(self.ghosts.has(probe.hash).into(), MAX_HITS);
            if meta.hits > 0 {
                queue = Queue::MAIN;
            }
            let place = self.log.add(
                may_fill_hole,
                queue,
                LogEntry { meta, cells, body },
                times,
                now,
                &mut self.pool,
            );
            self.index.insert(probe.hash, place);
            return self.contents.count(body, 1);
        };
        let entry = LogEntry { meta: Meta { hits, ..meta }, cells, body };
        if !self.log.overwrite(old, entry, times) {
            if self.log.queue_of(old) == Queue::MAIN {
                queue = Queue::MAIN;
            }
            self.log.erase(old);
            let new = self.log.add(may_fill_hole, queue, entry, times, now, &mut self.pool);
            self.index.update(probe.hash, old, Some(new));
        }
        self.shared.release(old_cells, &mut self.pool);
    }

    /// Finds a key that is not the first with its hash, and gives its hits and cells. If there is
    /// no such key, it makes sure that there is room for one more.
    #[cold]
    fn find_among_collisions(
        &mut self,
        hash: u64,
        first: Place,
        mut has_key: impl FnMut(Entry<'_>) -> bool,
    ) -> Option<(Place, (u8, CellIds))> {
        let mut keys = 1;
        let found = self.find_other(hash, first, |entry| {
            keys += 1;
            has_key(entry).then_some((entry.meta.hits, entry.cell_ids))
        });
        if found.is_none() && keys >= MAX_COLLISIONS {
            self.remove(first);
            self.reclaimer.evictions += 1;
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hashing::KeyHasher;
    use crate::store::{NEVER, Times};

    struct OneHash;

    impl Contents for OneHash {
        fn hash(&mut self, _: Entry<'_>) -> u64 {
            7
        }

        fn times(&self, _: &[u8], _: Meta) -> Times {
            Times { stale_at: NEVER, gone_at: NEVER }
        }

        fn count(&mut self, _: &[u8], _: isize) {}
    }

    #[test]
    fn keys_with_one_hash_replace_each_other_past_the_limit() {
        let mut store = Store::new(4 << 20, KeyHasher::new(1), OneHash);
        let meta = Meta { deadline: NEVER, hits: 0, expiry_class: 0 };
        for (stored, key) in (1..).zip((0..1000_u32).map(u32::to_be_bytes)) {
            store.put(Probe::new(7), Body::plain(&key), meta, 0, |entry| entry.body == key);
            assert!(store.find(Probe::new(7), |entry| (entry.body == key).then_some(())).is_some());
            assert_eq!(store.len(), MAX_COLLISIONS.min(stored));
        }
    }
}
