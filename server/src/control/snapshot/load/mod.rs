//! Loads a snapshot beside traffic. One thread reads and checks blocks, and the cores store them.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, RwLock, RwLockReadGuard};

use anyhow::{bail, ensure};
use pith_cache::{RedisKey, Restored, Shard, StoredEntry};
use pith_protocol::Key;
use pith_protocol::dns::Parser;
use tracing::warn;

use super::format::{Damage, Reader, blocks_in_flight};
use super::record::Entries;
use super::removed::{Removal, Removed};
use super::time::{Moment, Shift};
use crate::control::threads::Threads;
use crate::shards::{BATCH, Batch, Done, Queued, Shards};

pub struct Load {
    shards: Arc<Shards>,
    /// What must be left out. It is `None` when no load is running or waiting to.
    removed: RwLock<Option<Removed>>,
    pub stored: AtomicU64,
    has_overflowed: AtomicBool,
    has_malformed: AtomicBool,
}

struct Answer<'a> {
    key: Key<'a>,
    message: &'a [u8],
    as_of: u32,
    hits: u8,
}

struct RedisEntry<'a> {
    key: RedisKey<'a>,
    value: &'a [u8],
    expires_at: Option<u32>,
    hits: u8,
}

impl Load {
    /// With `removed`, the node counts as loading from now until [`end`](Self::end), and the shards
    /// remember what is deleted or replaced meanwhile.
    pub fn new(shards: &Arc<Shards>, removed: Option<Removed>) -> Arc<Self> {
        if removed.is_some() {
            shards.each().for_each(|mut shard| shard.begin_restore());
        }
        Arc::new(Self {
            shards: Arc::clone(shards),
            removed: removed.into(),
            stored: 0.into(),
            has_overflowed: false.into(),
            has_malformed: false.into(),
        })
    }

    pub fn end(&self) {
        self.shards.each().for_each(|mut shard| shard.end_restore());
        *self.removed.write().expect(NO_PANIC) = None;
    }

    pub fn is_running(&self) -> bool {
        self.removed().is_some()
    }

    /// Once this returns, nothing more that the removal covers is loaded.
    pub fn exclude(&self, removal: &Removal) {
        if let Some(removed) = &mut *self.removed.write().expect(NO_PANIC) {
            removed.add(removal);
        }
    }

    /// Blocks until all that is intact has been loaded. An error says what was not.
    pub fn run(
        self: &Arc<Self>,
        threads: &Threads,
        mut reader: Reader<File>,
        is_stopping: impl Fn() -> bool,
    ) -> anyhow::Result<()> {
        let shift = Shift::between(reader.header().saved, Moment::now(&self.shards.clock));
        if shift.0.is_none() {
            warn!(
                "the clock is behind the snapshot's, so its age is unknown; loading only what never expires"
            );
        }
        let (mut running, most) = (VecDeque::new(), blocks_in_flight(self.shards.count()));
        let read = loop {
            if is_stopping() || self.removed().as_ref().is_some_and(Removed::is_everything) {
                break Ok(None);
            }
            let oldest = (running.len() == most).then(|| running.pop_front()).flatten();
            let mut block: Vec<u8> = oldest.map(|task| threads.wait_for(task)).unwrap_or_default();
            match reader.next_block() {
                Ok(Some(payload)) => payload.clone_into(&mut block),
                Ok(None) => break Ok(reader.damage()),
                Err(error) => break Err(error),
            }
            let core = self.core_for(&block).unwrap_or(0);
            running.push_back(threads.on_core(core, Arc::clone(self).store_block(block, shift)));
        };
        running.into_iter().for_each(|task| drop(threads.wait_for(task)));

        if self.has_overflowed.load(Relaxed) {
            warn!(
                "the snapshot does not all fit in --memory; the least popular entries are left out"
            );
        }
        if let Some(Damage { skipped_bytes, is_cut }) = read? {
            let cut = if is_cut { ", and its end is missing" } else { "" };
            bail!("{skipped_bytes} bytes are in no intact block{cut}");
        }
        ensure!(!self.has_malformed.load(Relaxed), "it holds a malformed entry");
        Ok(())
    }

    /// That of the first entry. Under the shard count that saved a block, all of it belongs there.
    fn core_for(&self, block: &[u8]) -> Option<usize> {
        Some(match Entries(block).next()? {
            StoredEntry::Redis { key, .. } => self.shards.of_redis_key(key),
            StoredEntry::Answer { message, .. } => {
                let key = Key::of_unchecked(message, 0, &mut Parser::new())?;
                self.shards.of_name(key.question.name)
            }
        })
    }

    /// Serves requests between batches. Returns the buffer, to be used again.
    async fn store_block(self: Arc<Self>, block: Vec<u8>, shift: Shift) -> Vec<u8> {
        let (mut entries, mut parser) = (Entries(&block), Parser::new());
        while !entries.0.is_empty() {
            let unread = entries.0.len();
            self.store_batch(entries.by_ref().take(BATCH), shift, &mut parser);
            if entries.0.len() == unread {
                self.has_malformed.store(true, Relaxed);
                break;
            }
            tokio::task::yield_now().await;
        }
        block
    }

    fn store_batch<'a>(
        &self,
        entries: impl Iterator<Item = StoredEntry<'a>>,
        shift: Shift,
        parser: &mut Parser,
    ) {
        // Held to the end, so a removal either shows here or reaches the shards after the batch.
        let removed = self.removed();
        let (mut answers, mut redis) = (Batch::new(), Batch::new());
        for entry in entries {
            match entry {
                _ if removed.as_ref().is_some_and(|removed| removed.covers(entry, parser)) => {}
                StoredEntry::Answer { namespace, message, as_of, hits } => {
                    let Some(key) = Key::of_unchecked(message, namespace, parser) else {
                        self.has_malformed.store(true, Relaxed);
                        continue;
                    };
                    let Some(as_of) = shift.apply(as_of) else { continue };
                    let shard = self.shards.of_name(key.question.name);
                    answers.push(shard, Answer { key, message, as_of, hits });
                }
                StoredEntry::Redis { database, key, value, expires_at, hits } => {
                    let expires_at = expires_at.map(|second| shift.apply(second).unwrap_or(0));
                    let (shard, key) =
                        (self.shards.of_redis_key(key), RedisKey::new(database, key));
                    redis.push(shard, RedisEntry { key, value, expires_at, hits });
                }
            }
        }
        let (now, mut tally) = (self.shards.clock.seconds(), Tally::default());
        answers.run(&self.shards, &mut Done::default(), |shard, group| {
            restore_answers(shard, group, now, &mut tally)
        });
        redis.run(&self.shards, &mut Done::default(), |shard, group| {
            restore_redis(shard, group, now, &mut tally)
        });
        self.stored.fetch_add(tally.stored, Relaxed);
        self.has_overflowed.fetch_or(tally.has_overflowed, Relaxed);
    }

    fn removed(&self) -> RwLockReadGuard<'_, Option<Removed>> {
        self.removed.read().expect(NO_PANIC)
    }
}

const NO_PANIC: &str = "nothing panics under this lock";

#[derive(Default)]
struct Tally {
    stored: u64,
    has_overflowed: bool,
}

impl Tally {
    fn add(&mut self, restored: Restored) {
        self.stored += u64::from(matches!(restored, Restored::Stored));
        self.has_overflowed |= matches!(restored, Restored::NoRoom);
    }
}

fn restore_answers(
    shard: &mut Shard,
    group: &[&Queued<Answer<'_>>],
    now: u32,
    tally: &mut Tally,
) -> usize {
    shard.for_each_prepared(
        group,
        |queued| (&queued.item.key, Some(queued.item.message)),
        |shard, queued, key| {
            let Answer { message, as_of, hits, .. } = queued.item;
            tally.add(shard.restore_answer(key, message, as_of, hits, now));
        },
    );
    group.len()
}

fn restore_redis(
    shard: &mut Shard,
    group: &[&Queued<RedisEntry<'_>>],
    now: u32,
    tally: &mut Tally,
) -> usize {
    shard.for_each_redis(
        group,
        |queued| (&queued.item.key, Some(queued.item.value)),
        |shard, queued, key| {
            let RedisEntry { value, expires_at, hits, .. } = queued.item;
            tally.add(shard.restore_redis(key, value, expires_at, hits, now));
        },
    );
    group.len()
}
