//! Puts the replies of a batch in the order of its commands, which run a shard at a time.
//!
//! A reply that is ready before its turn waits in a buffer, of which each thread has one. A
//! connection keeps that buffer across a flush only when a batch's replies are very large. The
//! thread's other connections then run their commands strictly in order, so readers that stall
//! cannot pile up memory.

use std::cell::Cell;
use std::ops::Range;

use pith_cache::Shard;
use pith_resp::Reply;

use super::keyed::{self, KeyedCommand, Now};
use crate::control::{Node, Tap};
use crate::protocols::{FLUSH_AT, OUTPUT_LIMIT};
use crate::shards::{BATCH, Batch, Done, Queued};

/// The replies that wait for their turn.
struct EarlyReplies {
    bytes: Vec<u8>,
    /// By the position of the command in its batch.
    spans: [Range<usize>; BATCH],
}

thread_local! {
    static EARLY_REPLIES: Cell<Option<Box<EarlyReplies>>> = Cell::new(Some(Box::new(
        EarlyReplies { bytes: Vec::new(), spans: [const { 0..0 }; BATCH] }
    )));
}

/// How far a connection is through its batch.
#[derive(Default)]
pub struct InOrder {
    done: Done,
    replies: Replies,
}

#[derive(Default)]
struct Replies {
    /// The replies to this many commands are in the output.
    sent: usize,
    /// A bit for each command whose reply waits in `early`.
    waiting: u64,
    early: Option<Box<EarlyReplies>>,
}

impl InOrder {
    /// Has `write` write each command's reply. Returns false if the output must be flushed first,
    /// and the next call must then bring the same batch.
    #[inline]
    pub fn run(
        &mut self,
        node: &Node,
        batch: &Batch<KeyedCommand<'_>>,
        now: Now,
        output: &mut Vec<u8>,
        mut write: impl FnMut(Reply<'_>, &mut Vec<u8>),
    ) -> bool {
        let Self { done, replies } = self;
        batch.run(&node.shards, done, |shard, group| {
            replies.run_group(shard, group, node.traffic.tap(), now, output, &mut write)
        });
        replies.send_due(output);
        if replies.waiting == 0 {
            replies.give_back_buffer();
        }
        let is_done = replies.sent == batch.len();
        if is_done {
            (*done, replies.sent) = Default::default();
        }
        is_done
    }
}

impl Replies {
    /// Runs one shard's commands while their replies have somewhere to go, and returns how many.
    #[inline]
    fn run_group(
        &mut self,
        shard: &mut Shard,
        group: &[&Queued<KeyedCommand<'_>>],
        mut tap: Option<Tap<'_>>,
        now: Now,
        output: &mut Vec<u8>,
        write: &mut impl FnMut(Reply<'_>, &mut Vec<u8>),
    ) -> usize {
        if !self.send_due(output) {
            return 0;
        }
        let (mut count, mut is_stuck) = (0, false);
        shard.for_each_redis(
            self.able_to_run(group),
            |queued| (&queued.item.key, queued.item.action.value()),
            |shard, queued, key| {
                let reply = |out: &mut _| {
                    write(keyed::run(&queued.item, shard, key, tap.as_mut(), now), out)
                };
                is_stuck = is_stuck || !self.add(queued.position(), output, reply);
                count += usize::from(!is_stuck);
            },
        );
        count
    }

    /// Without room for early replies, only the commands up to the group's first gap can run. The
    /// others are left out, so that their values are not packed for nothing.
    #[inline]
    fn able_to_run<'g, 'q, T>(&mut self, group: &'g [&'q Queued<T>]) -> &'g [&'q Queued<T>] {
        let has_no_gap = group.last().is_some_and(|last| last.position() < self.sent + group.len());
        if has_no_gap || self.early_buffer().is_some() {
            return group;
        }
        let due = group.iter().zip(self.sent..).take_while(|&(queued, at)| queued.position() == at);
        &group[..due.count()]
    }

    /// Has `reply` write to the output or to the early replies. Returns false if there is no room.
    #[inline]
    fn add(&mut self, at: usize, output: &mut Vec<u8>, reply: impl FnOnce(&mut Vec<u8>)) -> bool {
        if !self.send_due(output) {
            return false;
        }
        let is_due = at == self.sent;
        let Some(out) = (if is_due { Some(output) } else { self.early_buffer() }) else {
            return false;
        };
        let start = out.len();
        reply(out);
        if is_due {
            self.sent += 1;
        } else if let Some(early) = &mut self.early {
            early.spans[at] = start..early.bytes.len();
            self.waiting |= 1 << at;
        }
        true
    }

    /// Moves the early replies whose turn has come, and returns whether the output has room left.
    #[inline]
    fn send_due(&mut self, output: &mut Vec<u8>) -> bool {
        while output.len() < OUTPUT_LIMIT {
            match &self.early {
                Some(early) if self.waiting.unbounded_shr(self.sent as u32) & 1 == 1 => {
                    output.extend_from_slice(&early.bytes[early.spans[self.sent].clone()]);
                    self.waiting &= !(1 << self.sent);
                    self.sent += 1;
                }
                _ => return true,
            }
        }
        false
    }

    /// Where an early reply can wait, if anywhere.
    #[inline]
    fn early_buffer(&mut self) -> Option<&mut Vec<u8>> {
        if self.early.is_none() {
            self.early = EARLY_REPLIES.take();
        }
        let bytes = &mut self.early.as_mut()?.bytes;
        if self.waiting == 0 {
            bytes.clear();
        }
        (bytes.len() < FLUSH_AT / 2).then_some(bytes)
    }

    #[inline]
    fn give_back_buffer(&mut self) {
        if let Some(mut early) = self.early.take() {
            early.bytes.clear();
            early.bytes.shrink_to(FLUSH_AT);
            EARLY_REPLIES.set(Some(early));
        }
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.give_back_buffer();
    }
}
