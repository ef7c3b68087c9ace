//! Writes a snapshot. The cores encode their shards in slices, and this thread writes the file.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::ensure;
use pith_cache::Verdict;
use pith_protocol::PurgeRecordBuf;
use rustix::fs::{Advice, fadvise};

use super::files::{self, Files};
use super::format::{BLOCK_BYTES, Encoder, Header, Marker, blocks_in_flight};
use super::time::Moment;
use crate::control::threads::Threads;
use crate::random;
use crate::shards::Shards;

/// Unwritten pages count against a container's memory, and a purge's sync may wait for them.
const SYNC_EVERY: usize = 32 << 20;
/// The kernel takes a CPU from the shards to write pages out, so it is given few at a time.
const WRITE_OUT_EVERY: usize = 1 << 20;
/// While requests are being served, a save rests this many times as long as it works.
const REST: u32 = 2;
/// Anything longer was spent waiting for the disk.
const LONGEST_REST: Duration = Duration::from_millis(2);

pub struct Save<'a> {
    pub shards: &'a Arc<Shards>,
    pub threads: &'a Threads,
    pub files: &'a Files,
    /// The id of the journal's last record.
    pub last_removal: u64,
    pub purge_log: Vec<PurgeRecordBuf>,
    /// The save at shutdown runs at full speed, and stays in the page cache for the next start.
    pub is_last: bool,
}

impl Save<'_> {
    /// Blocks until the file is replaced, and returns its size. Any save but the last gives up once
    /// `is_stopping` says so.
    pub fn write(self, is_stopping: impl Fn() -> bool) -> anyhow::Result<u64> {
        let mut file = files::begin_replacement(&self.files.snapshot)?;
        let mut output = Output { file: file.as_file_mut(), unsynced: 0, unwritten: 0 };
        let marker = random().to_be_bytes();
        let mut ends = Encoder::new(marker);
        let saved = Moment::now(&self.shards.clock);
        ends.start(&Header { saved, last_removal: self.last_removal }, &self.purge_log);
        output.write(&mut ends, self.is_last)?;
        self.write_entries(&mut output, marker, is_stopping)?;
        ends.end();
        output.write(&mut ends, self.is_last)?;

        let size = output.file.metadata()?.len();
        // Someone may have put another file there since the start.
        files::open_snapshot(&self.files.snapshot)?;
        files::commit_replacement(file, &self.files.snapshot)?;
        Ok(size)
    }

    /// The shards take turns in the file, so that a load keeps all their cores busy.
    fn write_entries(
        &self,
        output: &mut Output<'_>,
        marker: Marker,
        is_stopping: impl Fn() -> bool,
    ) -> anyhow::Result<()> {
        let mut waiting: VecDeque<_> = (0..self.shards.count()).map(|index| (index, 0)).collect();
        let (mut running, mut spare) = (VecDeque::new(), Vec::new());
        let (mut filled, mut pacer) = (None, Pacer::new(self.threads));
        loop {
            while running.len() < blocks_in_flight(self.shards.count())
                && let Some((index, cursor)) = waiting.pop_front()
            {
                let encoder = spare.pop().unwrap_or_else(|| Encoder::new(marker));
                let task = fill_block(Arc::clone(self.shards), index, cursor, encoder);
                running.push_back((index, self.threads.on_core(index, task)));
            }
            // The cores fill the next blocks meanwhile.
            if let Some(mut encoder) = filled {
                output.write(&mut encoder, self.is_last)?;
                spare.push(encoder);
            }
            ensure!(self.is_last || !is_stopping(), "the server is stopping");
            let Some((index, task)) = running.pop_front() else { return Ok(()) };
            let (encoder, cursor) = self.threads.wait_for(task);
            waiting.extend(cursor.map(|cursor| (index, cursor)));
            filled = Some(encoder);
            if !self.is_last {
                pacer.rest();
            }
        }
    }
}

/// The new file, with the bytes that it has taken since it was last synced and last written out.
struct Output<'a> {
    file: &'a mut File,
    unsynced: usize,
    unwritten: usize,
}

impl Output<'_> {
    fn write(&mut self, blocks: &mut Encoder, keep_in_page_cache: bool) -> io::Result<()> {
        self.unsynced += blocks.pending();
        self.unwritten += blocks.pending();
        blocks.write_to(self.file)?;
        if self.unwritten >= WRITE_OUT_EVERY && !keep_in_page_cache {
            // This starts the writing of new pages, and drops those that are written.
            let _ = fadvise(&*self.file, 0, None, Advice::DontNeed);
            self.unwritten = 0;
        }
        if self.unsynced >= SYNC_EVERY {
            self.file.sync_data()?;
            self.unsynced = 0;
        }
        Ok(())
    }
}

/// Keeps a save from taking all the time that the cores have left. Under a CPU quota, that would
/// have the whole process throttled for milliseconds.
struct Pacer<'a> {
    threads: &'a Threads,
    time_serving: Duration,
    working_since: Instant,
}

impl<'a> Pacer<'a> {
    fn new(threads: &'a Threads) -> Self {
        Self { threads, time_serving: Duration::ZERO, working_since: Instant::now() }
    }

    /// Sleeps if any request has been served since the last call.
    fn rest(&mut self) {
        let time_serving = self.threads.time_serving();
        if std::mem::replace(&mut self.time_serving, time_serving) != time_serving {
            thread::sleep((self.working_since.elapsed() * REST).min(LONGEST_REST));
        }
        self.working_since = Instant::now();
    }
}

/// Encodes most of a block, and returns the cursor to go on from.
async fn fill_block(
    shards: Arc<Shards>,
    index: usize,
    mut cursor: u64,
    mut encoder: Encoder,
) -> (Encoder, Option<u64>) {
    let next = shards.in_slices(index, |shard, now| {
        let next = shard.scan(cursor, now, |entry| {
            encoder.entry(entry);
            Verdict::Keep
        });
        cursor = next.unwrap_or(0);
        (next.is_none() || encoder.pending() >= BLOCK_BYTES / 4 * 3).then_some(next)
    });
    let next = next.await;
    (encoder, next)
}
