//! Runs a batch of keyed commands a shard at a time, and puts their replies back in order.
//!
//! A reply that is ready before its turn waits on a stage. Each core has one. A connection keeps
//! it across a flush only when a batch's replies are very large; the core's other connections
//! then run their commands strictly in order. So readers that stall cannot pile up hidden memory.

use std::cell::Cell;
use std::ops::Range;

use arrayvec::ArrayVec;
use pith_cache::PairKey;

use super::keyed::{Action, Now};
use super::reply::Reply;
use crate::connection::FLUSH_AT;
use crate::node::Node;

/// One bit of a `u64` for each command.
pub const BATCH: usize = 64;

/// What the replies of an ordinary batch stay under.
pub const BATCH_BYTES: usize = FLUSH_AT / 2;

pub type Batch<'a> = ArrayVec<Step<'a>, BATCH>;

pub struct Step<'a> {
    key: PairKey<'a>,
    action: Action<'a>,
    shard: usize,
}

impl<'a> Step<'a> {
    #[inline(always)]
    pub fn new(key: PairKey<'a>, action: Action<'a>, shards: usize) -> Self {
        Self { shard: if shards == 1 { 0 } else { key.shard(shards) }, key, action }
    }
}

struct Stage {
    bytes: Vec<u8>,
    spans: [Range<usize>; BATCH],
}

thread_local! {
    static STAGE: Cell<Option<Box<Stage>>> =
        Cell::new(Some(Box::new(Stage { bytes: Vec::new(), spans: [const { 0..0 }; BATCH] })));
}

/// How far a connection is through its batch.
#[derive(Default)]
pub struct Runner {
    /// The replies to this many steps are in the output.
    sent: usize,
    /// A bit for each step whose reply is on the stage.
    staged: u64,
    stage: Option<Box<Stage>>,
}

impl Runner {
    /// Returns false if the output must be flushed first. The next call then brings the same batch.
    #[inline(always)]
    pub fn run(
        &mut self,
        node: &Node,
        batch: &[Step<'_>],
        now: Now,
        output: &mut Vec<u8>,
        mut write: impl FnMut(Reply<'_>, &mut Vec<u8>),
    ) -> bool {
        while self.catch_up(output) && self.sent < batch.len() {
            let index = batch[self.sent].shard;
            // A step that cannot run would have its value packed for nothing.
            let can_wait = node.shard_count() > 1 && self.room().is_some();
            let is_reached = |(_, step): &(usize, &Step<'_>)| can_wait || step.shard == index;
            let is_wanted = |&(at, step): &(usize, &Step<'_>)| {
                step.shard == index && self.staged >> at & 1 == 0
            };
            let group: ArrayVec<_, BATCH> = batch
                .iter()
                .enumerate()
                .skip(self.sent)
                .take_while(is_reached)
                .filter(is_wanted)
                .collect();
            let mut is_stuck = false;
            node.lock(index).for_each_pair(
                &group,
                |(_, step)| (&step.key, step.action.value()),
                |shard, &(at, step), key| {
                    is_stuck = is_stuck
                        || !self.take_turn(at, output, |out| {
                            write(step.action.run(shard, key, now), out)
                        });
                },
            );
        }
        if self.staged == 0 {
            self.return_stage();
        }
        let is_done = self.sent == batch.len();
        if is_done {
            self.sent = 0;
        }
        is_done
    }

    /// Has `reply` write to the output or the stage. Returns false if neither has room.
    #[inline(always)]
    fn take_turn(
        &mut self,
        at: usize,
        output: &mut Vec<u8>,
        reply: impl FnOnce(&mut Vec<u8>),
    ) -> bool {
        if !self.catch_up(output) {
            return false;
        }
        let is_due = at == self.sent;
        let Some(out) = (if is_due { Some(output) } else { self.room() }) else { return false };
        let start = out.len();
        reply(out);
        if is_due {
            self.sent += 1;
        } else if let Some(stage) = &mut self.stage {
            stage.spans[at] = start..stage.bytes.len();
            self.staged |= 1 << at;
        }
        true
    }

    /// Sends the staged replies whose turn has come, and returns whether the output has room left.
    #[inline(always)]
    fn catch_up(&mut self, output: &mut Vec<u8>) -> bool {
        while output.len() < FLUSH_AT {
            match &self.stage {
                Some(stage) if self.staged.unbounded_shr(self.sent as u32) & 1 == 1 => {
                    output.extend_from_slice(&stage.bytes[stage.spans[self.sent].clone()]);
                    self.staged &= !(1 << self.sent);
                    self.sent += 1;
                }
                _ => return true,
            }
        }
        false
    }

    /// Where an early reply can wait, if anywhere.
    #[inline(always)]
    fn room(&mut self) -> Option<&mut Vec<u8>> {
        if self.stage.is_none() {
            self.stage = STAGE.take();
        }
        let bytes = &mut self.stage.as_mut()?.bytes;
        if self.staged == 0 {
            bytes.clear();
        }
        (bytes.len() < BATCH_BYTES).then_some(bytes)
    }

    #[inline(always)]
    fn return_stage(&mut self) {
        if let Some(mut stage) = self.stage.take() {
            stage.bytes.clear();
            stage.bytes.shrink_to(FLUSH_AT);
            STAGE.set(Some(stage));
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.return_stage();
    }
}
