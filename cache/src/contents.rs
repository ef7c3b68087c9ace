//! Tells the store about the two kinds of entry, and counts them.

use crate::answer::{AnswerKeys, is_scope_list};
use crate::config::Config;
use crate::entry_kind::is_redis;
use crate::hashing::KeyHasher;
use crate::redis_entry::{self, DATABASES, RedisKeys, database_of};
use crate::store::{Contents, Entry, Meta, Times};

pub struct BothKinds {
    answer_keys: AnswerKeys,
    redis_keys: RedisKeys,
    stale_for: u32,
    /// Entries that are no answers themselves.
    scope_lists: usize,
    redis_entries: [usize; DATABASES],
}

impl BothKinds {
    pub fn new(config: &Config) -> Self {
        let hasher = KeyHasher::new(config.secret);
        Self {
            answer_keys: AnswerKeys::new(hasher.clone()),
            redis_keys: RedisKeys::new(hasher, config.unbound_secret),
            stale_for: config.stale_for,
            scope_lists: 0,
            redis_entries: [0; _],
        }
    }

    pub fn scope_lists(&self) -> usize {
        self.scope_lists
    }

    /// By database.
    pub fn redis_entries(&self) -> &[usize; DATABASES] {
        &self.redis_entries
    }
}

impl Contents for BothKinds {
    #[inline]
    fn hash(&mut self, entry: Entry<'_>) -> u64 {
        match is_redis(entry.body) {
            true => self.redis_keys.hash_of(entry),
            false => self.answer_keys.hash_of(entry),
        }
    }

    #[inline]
    fn times(&self, body: &[u8], meta: Meta) -> Times {
        let deadline = meta.deadline;
        match is_redis(body) {
            true => redis_entry::times_of(body, meta),
            false => Times { stale_at: deadline, gone_at: deadline.saturating_add(self.stale_for) },
        }
    }

    #[inline]
    fn count(&mut self, body: &[u8], change: isize) {
        let count = match is_redis(body) {
            true => &mut self.redis_entries[usize::from(database_of(body))],
            false if is_scope_list(body) => &mut self.scope_lists,
            false => return,
        };
        *count = count.strict_add_signed(change);
    }
}
