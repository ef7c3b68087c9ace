//! Logs askers' queries and the replies to them as dnstap (<https://dnstap.info>).
//!
//! Workers only add to a queue of bounded size. A thread of its own writes that out, so a slow or
//! absent reader costs frames, which are counted, and never time.

mod event;
mod stream;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use event::Kind;
use parking_lot::{Condvar, Mutex};
use pith_settings::parse::Socket;
use stream::Stream;
pub use stream::check_destination;
use tracing::warn;

use crate::asker::Asker;
use crate::counts::Occasional;

const MAX_QUEUED: usize = 4 << 20;
/// The queue is written this often, or as soon as a quarter of it is full.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);
const REOPEN_INTERVAL: Duration = Duration::from_secs(1);

pub struct Dnstap {
    queue: Arc<Queue>,
    writer: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Queue {
    frames: Mutex<Frames>,
    is_due: Condvar,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Frames {
    bytes: Vec<u8>,
    count: u64,
    is_last: bool,
}

impl Dnstap {
    /// A file that cannot be written is an error. A collector that is not there yet is not.
    pub fn start(destination: Socket) -> anyhow::Result<Self> {
        let file = Stream::open_if_file(&destination);
        let stream = file.with_context(|| format!("cannot write dnstap to {destination}"))?;
        let queue = Arc::<Queue>::default();
        let own = Arc::clone(&queue);
        let writer = thread::Builder::new().name("dnstap".into());
        let writer = writer.spawn(move || own.write_all(&destination, stream))?;
        Ok(Self { queue, writer: Mutex::new(Some(writer)) })
    }

    pub fn log_query(&self, asker: &Asker, query: &[u8]) {
        self.queue.push(&event::frame(Kind::ClientQuery, asker, query, SystemTime::now()));
    }

    pub fn log_reply(&self, asker: &Asker, reply: &[u8]) {
        self.queue.push(&event::frame(Kind::ClientResponse, asker, reply, SystemTime::now()));
    }

    pub fn dropped(&self) -> u64 {
        self.queue.dropped.load(Relaxed)
    }

    /// Writes what is queued and ends the stream. This blocks.
    pub fn finish(&self) {
        self.queue.frames.lock().is_last = true;
        self.queue.is_due.notify_one();
        self.writer.lock().take().map(JoinHandle::join);
    }
}

impl Queue {
    fn push(&self, frame: &[u8]) {
        let mut frames = self.frames.lock();
        if frames.bytes.len() + frame.len() > MAX_QUEUED {
            self.dropped.fetch_add(1, Relaxed);
            return;
        }
        frames.bytes.extend_from_slice(frame);
        frames.count += 1;
        if frames.bytes.len() >= MAX_QUEUED / 4 {
            self.is_due.notify_one();
        }
    }

    fn write_all(&self, destination: &Socket, mut stream: Option<Stream>) {
        static WARNING: Occasional = Occasional::new();
        let report =
            |error| WARNING.then(|| warn!(%destination, %error, "dnstap is being dropped"));
        let (mut taken, mut reopen_at) = (Frames::default(), Instant::now());
        while !taken.is_last {
            stream.take_if(|stream| stream.has_been_moved()).map(Stream::finish);
            if stream.is_none() && Instant::now() >= reopen_at {
                stream = Stream::open(destination).map_err(report).ok();
                reopen_at = Instant::now() + REOPEN_INTERVAL;
            }
            self.take_into(&mut taken);
            let written = stream.as_mut().map(|stream| stream.write(&taken.bytes).map_err(report));
            if written != Some(Ok(())) {
                self.dropped.fetch_add(taken.count, Relaxed);
                stream = None;
            }
        }
        stream.map(Stream::finish);
    }

    /// Waits until the queue is due, and swaps it for `taken`, emptied.
    fn take_into(&self, taken: &mut Frames) {
        taken.bytes.clear();
        taken.count = 0;
        let mut frames = self.frames.lock();
        if !frames.is_last && frames.bytes.len() < MAX_QUEUED / 4 {
            self.is_due.wait_for(&mut frames, WRITE_INTERVAL);
        }
        std::mem::swap(&mut *frames, taken);
    }
}
