//! A shard beside the map that it must agree with.

use std::collections::{HashMap, HashSet};

use pith_cache::protocol::dns::{NameBuf, Parser};
use pith_cache::protocol::{Counters, Generation, GetOptions, Key};
use pith_cache::{Config, DATABASES, RedisKey, Shard, StoredEntry, Verdict};

use crate::support::*;

pub struct Twin {
    pub shard: Shard,
    pub now: u32,
    stale_for: u32,
    map: HashMap<u32, Value>,
    versions: u32,
    /// Entries that were found missing before their time.
    forgotten: u64,
    walk: Walk,
}

#[derive(Clone, Copy)]
struct Value {
    version: u32,
    len: usize,
    /// `None` for a Redis entry without an expiry.
    deadline: Option<u32>,
}

#[derive(Default)]
struct Walk {
    cursor: u64,
    met: HashSet<u32>,
    /// The keys that have been held ever since it began.
    staying: HashSet<u32>,
}

pub fn is_redis(id: u32) -> bool {
    id.is_multiple_of(3)
}

impl Twin {
    pub fn new(config: Config) -> Self {
        let (shard, stale_for) = (Shard::new(config).unwrap(), config.stale_for);
        Self {
            shard,
            now: NOW,
            stale_for,
            map: HashMap::new(),
            versions: 0,
            forgotten: 0,
            walk: Walk::default(),
        }
    }

    pub fn put(&mut self, id: u32, len: usize, lifetime: u32) {
        // Only a lookup can tell whether the key has stayed.
        if self.walk.staying.contains(&id) {
            self.get(id, true);
        }
        self.versions += 1;
        let value = Value { version: self.versions, len, deadline: self.deadline(id, lifetime) };
        let (shard, now) = (&mut self.shard, self.now);
        if is_redis(id) {
            let bytes = value.redis_value(id);
            with_redis_key(id, |key| {
                shard.redis_set(
                    shard.prepare_redis(key),
                    &bytes,
                    value.deadline,
                    Generation::ANY,
                    now,
                )
            })
            .unwrap();
        } else {
            with_key(id, |key| shard.put(&key, &value.response(key, lifetime), now)).unwrap();
        }
        self.map.insert(id, value);
    }

    /// Returns whether the entry was found.
    pub fn get(&mut self, id: u32, allow_stale: bool) -> bool {
        let (held, shard, now) = (self.held(id), &mut self.shard, self.now);
        let is_stale =
            held.is_some_and(|value| value.deadline.is_some_and(|deadline| deadline <= now));
        let want = held.filter(|_| allow_stale || !is_stale);
        let is_found = if is_redis(id) {
            let found = with_redis_key(id, |key| shard.redis_get(shard.prepare_redis(key), now));
            found
                .inspect(|&found| {
                    assert!(
                        want.is_some_and(|value| found.value == value.redis_value(id)),
                        "Redis entry {id}"
                    )
                })
                .is_some()
        } else {
            with_key(id, |key| {
                let found = lookup(shard, key, GetOptions { allow_stale, want_lease: false }, now);
                let Some(answer) = found.answer else { return false };
                let value = want.unwrap_or_else(|| panic!("answer {id} should be gone"));
                let ttl = if is_stale { 30 } else { value.deadline.unwrap() - now };
                assert!(
                    answer == value.response(key, ttl) && found.stale == is_stale,
                    "answer {id}"
                );
                true
            })
        };
        self.agree(id, want.is_some(), is_found);
        is_found
    }

    pub fn delete(&mut self, id: u32) {
        let (is_held, shard, now) = (self.held(id).is_some(), &mut self.shard, self.now);
        let existed = match is_redis(id) {
            true => with_redis_key(id, |key| shard.redis_delete(shard.prepare_redis(key), now)),
            false => with_key(id, |key| shard.delete(&key, now)),
        };
        self.agree(id, is_held, existed);
        self.remove(id);
    }

    pub fn expire(&mut self, id: u32, lifetime: u32) {
        let id = id - id % 3;
        let (held, deadline) = (self.held(id), self.deadline(id, lifetime));
        let (shard, now) = (&mut self.shard, self.now);
        let existed =
            with_redis_key(id, |key| shard.redis_expire(shard.prepare_redis(key), deadline, now));
        self.agree(id, held.is_some(), existed);
        self.map.entry(id).and_modify(|value| value.deadline = deadline);
    }

    /// Takes the walk a slice further, and returns whether it has ended and begun again.
    pub fn walk_on(&mut self) -> bool {
        let (mut parser, now) = (Parser::new(), self.now);
        let mut met = Vec::new();
        let next = self.shard.scan(self.walk.cursor, now, |stored| {
            let id = match stored {
                StoredEntry::Redis { database, key, value, expires_at, .. } => {
                    let id = u32::from_str_radix(str::from_utf8(key).unwrap(), 16).unwrap();
                    let want = self.map[&id];
                    assert_eq!(
                        (database, key, expires_at),
                        (database_of(id), &redis_key(id)[..], want.deadline)
                    );
                    assert!(value == want.redis_value(id), "Redis entry {id}");
                    id
                }
                StoredEntry::Answer { namespace, message, as_of, .. } => {
                    let key = Key::of(&parser.parse(message).unwrap(), namespace).unwrap();
                    let id = id_of(key);
                    let want = self.map[&id];
                    with_key(id, |want| assert_eq!(key, want));
                    assert!(
                        message == want.response(key, want.deadline.unwrap() - as_of),
                        "answer {id}"
                    );
                    id
                }
            };
            let is_removed = (id + now).is_multiple_of(97);
            met.push((id, is_removed));
            if is_removed { Verdict::Remove } else { Verdict::Keep }
        });
        for (id, is_removed) in met {
            assert!(self.held(id).is_some(), "the walk met {id}, which should be gone");
            let is_first = self.walk.met.insert(id);
            assert!(is_first || !self.walk.staying.contains(&id), "the walk met {id} twice");
            if is_removed {
                self.remove(id);
            }
        }
        if let Some(cursor) = next {
            self.walk.cursor = cursor;
            return false;
        }
        let Walk { met, staying, .. } = std::mem::take(&mut self.walk);
        staying
            .difference(&met)
            .for_each(|&id| assert!(!self.get(id, true), "the walk missed {id}"));
        self.walk.staying = self.map.keys().copied().collect();
        true
    }

    /// Returns the bytes of the index.
    pub fn check_memory(&self, limit: usize) -> u64 {
        let counters = self.shard.statistics().counters();
        let used = counters["index_bytes"] + counters["segment_bytes"] + counters["idle_bytes"];
        assert!(
            used <= limit as u64 && counters["entry_bytes"] <= counters["segment_bytes"],
            "{counters:?}"
        );
        assert!(
            self.forgotten <= counters["evictions"],
            "{} forgotten: {counters:?}",
            self.forgotten
        );
        counters["index_bytes"]
    }

    /// Checks and deletes every entry, after which nothing may be left.
    pub fn finish(mut self) -> Counters {
        let mut ids: Vec<_> = self.map.keys().copied().collect();
        ids.sort_unstable();
        for id in ids {
            self.get(id, true);
            self.delete(id);
        }
        self.check_memory(usize::MAX);
        settle(&mut self.shard, self.now + 1000);
        settle(&mut self.shard, self.now + 2000);
        let counters = self.shard.statistics().counters();
        assert_eq!(["entries", "redis_entries", "entry_bytes"].map(|name| counters[name]), [0; 3]);
        counters
    }

    fn deadline(&self, id: u32, lifetime: u32) -> Option<u32> {
        (!is_redis(id) || !lifetime.is_multiple_of(4)).then_some(self.now + lifetime)
    }

    /// The value, unless it is past even being stale.
    fn held(&mut self, id: u32) -> Option<Value> {
        let grace = if is_redis(id) { 0 } else { self.stale_for };
        if self.map.get(&id)?.deadline.is_some_and(|deadline| deadline + grace <= self.now) {
            self.remove(id);
        }
        self.map.get(&id).copied()
    }

    fn agree(&mut self, id: u32, in_map: bool, in_shard: bool) {
        assert!(in_map || !in_shard, "entry {id} should be gone");
        if in_map && !in_shard {
            self.forgotten += 1;
            self.remove(id);
        }
    }

    fn remove(&mut self, id: u32) {
        self.map.remove(&id);
        self.walk.staying.remove(&id);
    }
}

impl Value {
    fn data(&self) -> Vec<u8> {
        let mut data = self.version.to_le_bytes().repeat(self.len.div_ceil(4));
        data.truncate(self.len);
        data
    }

    fn response(&self, key: Key<'_>, ttl: u32) -> Vec<u8> {
        Response::to(key).answer(ttl, &self.data()).wire()
    }

    /// Half of those that fit are messages as Unbound stores them.
    fn redis_value(&self, id: u32) -> Vec<u8> {
        if self.version.is_multiple_of(2) || self.len > 65_400 {
            return self.data();
        }
        let stored_at = u64::from(NOW + self.version % 5000);
        with_key(id, |key| with_trailer(&self.response(key, 300), stored_at, stored_at + 300))
    }
}

/// Four neighbouring ids share a name, and differ in namespace or DO.
fn with_key<T>(id: u32, read: impl FnOnce(Key<'_>) -> T) -> T {
    let name: NameBuf = format!("{}.example.com", id / 4).parse().unwrap();
    read(Key { namespace: id & 2, dnssec_ok: id & 1 != 0, ..Key::new(name.as_name(), OPAQUE) })
}

fn id_of(key: Key<'_>) -> u32 {
    let name = key.question.name.as_bytes();
    let number: u32 = str::from_utf8(&name[1..=name[0].into()]).unwrap().parse().unwrap();
    4 * number + key.namespace + u32::from(key.dnssec_ok)
}

fn with_redis_key<T>(id: u32, read: impl FnOnce(&RedisKey<'_>) -> T) -> T {
    read(&RedisKey::new(database_of(id), &redis_key(id)))
}

fn redis_key(id: u32) -> Vec<u8> {
    format!("{id:0width$X}", width = if id.is_multiple_of(5) { 64 } else { 1 }).into_bytes()
}

fn database_of(id: u32) -> u8 {
    (id as usize % DATABASES) as u8
}
