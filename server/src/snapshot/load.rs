//! Loads a snapshot beside traffic. This thread reads and checks blocks, and the cores store them.

use std::collections::VecDeque;
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{bail, ensure};
use arrayvec::ArrayVec;
use pith_cache::{PairKey, Shard, Stored};
use pith_protocol::Key;
use pith_protocol::dns::Parser;
use tracing::warn;

use super::format::{Damage, Reader};
use super::record::Records;
use super::time::{Moment, Shift};
use super::{BLOCKS_IN_FLIGHT, State};
use crate::core::Core;
use crate::node::Node;

/// How many entries a core stores before it serves requests again.
const SLICE: usize = 64;

struct Load {
    state: Arc<State>,
    shift: Shift,
    /// The shards that have begun to evict. More old entries would push out newer ones.
    is_full: Box<[AtomicBool]>,
    has_malformed: AtomicBool,
}

/// Blocks until all that is intact has been loaded. An error says what was not.
pub fn read(node: &Node, state: &Arc<State>, mut reader: Reader<File>) -> anyhow::Result<()> {
    let shift = Shift::between(reader.header().saved, Moment::now(&node.clock));
    if shift.0.is_none() {
        warn!(
            "the clock is behind the snapshot's, so its age is unknown; loading only what never expires"
        );
    }
    let load = Arc::new(Load {
        state: Arc::clone(state),
        shift,
        is_full: (0..node.shard_count()).map(|_| AtomicBool::new(false)).collect(),
        has_malformed: AtomicBool::new(false),
    });
    let (mut running, mut parser) = (VecDeque::new(), Parser::new());
    let wait = |job| node.snapshots.main.block_on(job);
    let read = loop {
        if state.is_stopping.load(Relaxed) || state.removed().everything {
            break Ok(None);
        }
        let mut block: Vec<u8> = match running.len() {
            BLOCKS_IN_FLIGHT => running.pop_front().map(wait).unwrap_or_default(),
            _ => Vec::new(),
        };
        match reader.next_block() {
            Ok(Some(payload)) => payload.clone_into(&mut block),
            Ok(None) => break Ok(reader.damage()),
            Err(error) => break Err(error),
        }
        // Under the shard count that saved it, all of a block belongs to one core.
        let mut first = Slice::default();
        Records(&block).take(1).for_each(|stored| _ = first.add(stored, node, &mut parser));
        let (index, load) = (first.next_shard().unwrap_or(0), Arc::clone(&load));
        drop(first);
        running.push_back(node.run_on(index, move |core| load.store_block(core, block)));
    };
    running.into_iter().for_each(|job| drop(wait(job)));

    if load.is_full.iter().any(|is_full| is_full.load(Relaxed)) {
        warn!("the snapshot does not all fit in --memory; the rest is left out");
    }
    if let Some(Damage { skipped_bytes, is_cut }) = read? {
        let cut = if is_cut { ", and its end is missing" } else { "" };
        bail!("{skipped_bytes} bytes are in no intact block{cut}");
    }
    ensure!(!load.has_malformed.load(Relaxed), "it holds a malformed entry");
    Ok(())
}

impl Load {
    /// Returns the buffer, to be used again.
    async fn store_block(self: Arc<Self>, core: Rc<Core>, block: Vec<u8>) -> Vec<u8> {
        let (mut records, mut parser) = (Records(&block), Parser::new());
        while !records.0.is_empty() {
            if self.store_slice(&core.node, &mut records, &mut parser).is_none() {
                self.has_malformed.store(true, Relaxed);
                break;
            }
            tokio::task::yield_now().await;
        }
        block
    }

    /// `None` if the block cannot be read any further.
    fn store_slice(&self, node: &Node, records: &mut Records, parser: &mut Parser) -> Option<()> {
        // Held to the end: a removal either shows here, or has yet to begin its sweep.
        let removed = self.state.removed();
        let (mut slice, before) = (Slice::default(), records.0.len());
        for stored in records.take(SLICE) {
            if !removed.covers(stored, parser) && slice.add(stored, node, parser).is_none() {
                self.has_malformed.store(true, Relaxed);
            }
        }
        let now = node.clock.seconds();
        while let Some(index) = slice.next_shard() {
            let mut shard = node.lock(index);
            let mut filling = Filling { is_full: &self.is_full[index], stored: 0 };
            self.store_answers(&mut shard, &slice.answers, index, now, &mut filling);
            self.store_pairs(&mut shard, &slice.pairs, index, now, &mut filling);
            self.state.loaded.fetch_add(filling.stored, Relaxed);
            slice.answers.retain(|answer| answer.shard != index);
            slice.pairs.retain(|pair| pair.shard != index);
        }
        (records.0.len() < before).then_some(())
    }

    fn store_answers(
        &self,
        shard: &mut Shard,
        answers: &[Answer<'_>],
        index: usize,
        now: u32,
        filling: &mut Filling<'_>,
    ) {
        let own: ArrayVec<_, SLICE> = answers.iter().filter(|each| each.shard == index).collect();
        shard.for_each_prepared(
            &own,
            |answer| (&answer.key, Some(answer.message)),
            |shard, answer, key| {
                let Some(as_of) = self.shift.apply(answer.as_of) else { return };
                filling.offer(shard, |shard| {
                    shard.restore(key, answer.message, as_of, now) == Ok(true)
                });
            },
        );
    }

    fn store_pairs(
        &self,
        shard: &mut Shard,
        pairs: &[Pair<'_>],
        index: usize,
        now: u32,
        filling: &mut Filling<'_>,
    ) {
        let own: ArrayVec<_, SLICE> = pairs.iter().filter(|pair| pair.shard == index).collect();
        shard.for_each_pair(
            &own,
            |pair| (&pair.key, Some(pair.value)),
            |shard, pair, key| {
                let expires_at =
                    pair.expires_at.map(|second| self.shift.apply(second).unwrap_or(0));
                filling.offer(shard, |shard| shard.restore_pair(key, pair.value, expires_at, now));
            },
        );
    }
}

/// Counts what one shard takes, and notices when it has no room for more.
struct Filling<'a> {
    is_full: &'a AtomicBool,
    stored: u64,
}

impl Filling<'_> {
    #[inline(always)]
    fn offer(&mut self, shard: &mut Shard, store: impl FnOnce(&mut Shard) -> bool) {
        let before = shard.len();
        if !self.is_full.load(Relaxed) && store(shard) {
            self.stored += 1;
            if shard.len() <= before && shard.counters()["evictions"] > 0 {
                self.is_full.store(true, Relaxed);
            }
        }
    }
}

/// Entries with their keys, and the shards that own them.
#[derive(Default)]
struct Slice<'a> {
    answers: ArrayVec<Answer<'a>, SLICE>,
    pairs: ArrayVec<Pair<'a>, SLICE>,
}

struct Answer<'a> {
    key: Key<'a>,
    message: &'a [u8],
    as_of: u32,
    shard: usize,
}

struct Pair<'a> {
    key: PairKey<'a>,
    value: &'a [u8],
    expires_at: Option<u32>,
    shard: usize,
}

impl<'a> Slice<'a> {
    /// `None` if the entry is malformed.
    #[inline(always)]
    fn add(&mut self, stored: Stored<'a>, node: &Node, parser: &mut Parser) -> Option<()> {
        match stored {
            Stored::Answer { namespace, message, as_of } => {
                let key = Key::of_unchecked(message, namespace, parser)?;
                let shard = node.shard_of(key.question.name);
                self.answers.push(Answer { key, message, as_of, shard });
            }
            Stored::Pair { database, key, value, expires_at } => {
                let key = PairKey::new(database, key);
                self.pairs.push(Pair {
                    shard: key.shard(node.shard_count()),
                    key,
                    value,
                    expires_at,
                });
            }
        }
        Some(())
    }

    fn next_shard(&self) -> Option<usize> {
        self.answers
            .first()
            .map(|answer| answer.shard)
            .or(self.pairs.first().map(|pair| pair.shard))
    }
}
