//! Writes a snapshot. The cores encode their shards in slices, and this thread writes the file.

use std::collections::VecDeque;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use pith_cache::Verdict;
use rustix::fs::{Advice, fadvise};

use super::files::{self, Files, Replacement};
use super::format::{BLOCK_BYTES, Encoder, Header};
use super::time::Moment;
use super::{BLOCKS_IN_FLIGHT, random};
use crate::core::Core;
use crate::node::Node;

/// Unwritten pages count against a container's memory, and a purge's sync may wait for them.
const SYNC_EVERY: usize = 32 << 20;
/// The kernel takes a CPU from the shards to write pages out, so it is given few at a time.
const WRITE_OUT_EVERY: usize = 1 << 20;
/// While requests are being served, a save rests this many times as long as it works.
const REST: u32 = 2;
/// Anything longer was spent waiting for the disk.
const LONGEST_REST: Duration = Duration::from_millis(2);

/// Blocks until the file is replaced, and returns its size. The last save runs at full speed and
/// stays in the page cache, for the next start. Any other makes way for traffic, and for the last.
pub fn write(
    node: &Node,
    files: &Files,
    last_removal: u64,
    is_last: bool,
    is_stopping: impl Fn() -> bool,
) -> anyhow::Result<u64> {
    let mut output = Replacement::begin(&files.snapshot)?;
    let marker = random().to_be_bytes();
    let mut ends = Encoder::new(marker);
    ends.header(&Header { saved: Moment::now(&node.clock), last_removal });
    ends.write_to(&mut output.file)?;

    // The shards take turns in the file, so that a load keeps all their cores busy.
    let mut waiting: VecDeque<_> = (0..node.shard_count()).map(|index| (index, 0)).collect();
    let (mut running, mut spare) = (VecDeque::new(), Vec::new());
    let (mut unsynced, mut unwritten, mut pacer) = (0, 0, Pacer::new(node));
    let mut filled: Option<Encoder> = None;
    loop {
        while running.len() < BLOCKS_IN_FLIGHT
            && let Some((index, cursor)) = waiting.pop_front()
        {
            let encoder = spare.pop().unwrap_or_else(|| Encoder::new(marker));
            running.push_back((index, node.run_on(index, move |core| fill(core, cursor, encoder))));
        }
        if let Some(mut encoder) = filled {
            unsynced += encoder.pending();
            unwritten += encoder.pending();
            encoder.write_to(&mut output.file)?;
            spare.push(encoder);
        }
        if unwritten >= WRITE_OUT_EVERY && !is_last {
            // This starts the writing of new pages, and drops those that are written.
            let _ = fadvise(&output.file, 0, None, Advice::DontNeed);
            unwritten = 0;
        }
        if unsynced >= SYNC_EVERY {
            output.file.sync_data()?;
            unsynced = 0;
        }
        ensure!(is_last || !is_stopping(), "the server is stopping");
        let Some((index, job)) = running.pop_front() else { break };
        let (encoder, cursor) = node.snapshots.main.block_on(job);
        waiting.extend(cursor.map(|cursor| (index, cursor)));
        filled = Some(encoder);
        if !is_last {
            pacer.rest();
        }
    }
    ends.end();
    ends.write_to(&mut output.file)?;

    let size = output.file.metadata()?.len();
    // Someone may have put another file there since the start.
    files::open_snapshot(&files.snapshot)?;
    output.commit()?;
    Ok(size)
}

/// Keeps a save from taking all the time that the cores have left. Under a CPU quota, that would
/// have the whole process throttled for milliseconds.
struct Pacer<'a> {
    node: &'a Node,
    served: Duration,
    working_since: Instant,
}

impl<'a> Pacer<'a> {
    fn new(node: &'a Node) -> Self {
        Self { node, served: Duration::ZERO, working_since: Instant::now() }
    }

    fn rest(&mut self) {
        let cores = (0..self.node.shard_count()).map(|index| self.node.latency(index).total());
        let served = cores.sum();
        if std::mem::replace(&mut self.served, served) != served {
            thread::sleep((self.working_since.elapsed() * REST).min(LONGEST_REST));
        }
        self.working_since = Instant::now();
    }
}

/// Encodes most of a block, and returns the cursor to go on from.
async fn fill(core: Rc<Core>, mut cursor: u64, mut encoder: Encoder) -> (Encoder, Option<u64>) {
    let next = core.in_slices(|shard, now| {
        let next = shard.walk(cursor, now, |stored| {
            encoder.entry(stored);
            Verdict::Keep
        });
        cursor = next.unwrap_or(0);
        (next.is_none() || encoder.pending() >= BLOCK_BYTES / 4 * 3).then_some(next)
    });
    let next = next.await;
    (encoder, next)
}
