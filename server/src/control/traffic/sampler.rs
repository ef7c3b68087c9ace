//! Turns the lookups that a tap has picked into samples. All cores share it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use crossbeam::utils::CachePadded;
use pith_protocol::dns::{Message, Name, Parser, Section, rcode, rtype};
use pith_protocol::{Event, Sample, SamplePage};

use super::open_misses::OpenMisses;
use super::pace::Pace;
use super::ring::Ring;

/// Sizes count in the steps of a [`Pace`]. Together they take at most 1% of a node's memory.
const STEPS_IN_NODE_MEMORY: usize = 2048;
const MAX_STEP: usize = 128 << 10;
const RING_STEPS: usize = 16;
const OPEN_MISSES_STEPS: usize = 4;

/// What a sample counts for at least, since a Redis miss gets its name later.
const USUAL_SAMPLE_LEN: usize = 32;

/// Hits and misses have a pace each, so that a few misses are not lost among many hits.
#[derive(Clone, Copy)]
pub enum Outcome {
    Hit,
    Miss,
}

pub struct Sampler {
    pub open_misses: OpenMisses,
    /// By [`Outcome`]. Copies of the paces' weights, which a core can read without the lock.
    weights: [AtomicU32; 2],
    state: CachePadded<Mutex<State>>,
}

struct State {
    ring: Ring,
    /// By [`Outcome`].
    paces: [Pace; 2],
    leaked_at: Duration,
    parser: Parser,
}

/// The memory that a node's sampler takes once it has been watched.
pub fn sampler_bytes(node_memory: usize) -> usize {
    (RING_STEPS + OPEN_MISSES_STEPS) * step_bytes(node_memory)
}

fn step_bytes(node_memory: usize) -> usize {
    (node_memory / STEPS_IN_NODE_MEMORY).min(MAX_STEP)
}

impl Sampler {
    pub fn new(node_memory: usize) -> Self {
        let step = step_bytes(node_memory);
        let state = State {
            ring: Ring::new(RING_STEPS * step),
            paces: [Pace::new(step); 2],
            leaked_at: Duration::ZERO,
            parser: Parser::new(),
        };
        Self {
            open_misses: OpenMisses::new(OPEN_MISSES_STEPS * step),
            weights: [1, 1].map(AtomicU32::new),
            state: Mutex::new(state).into(),
        }
    }

    /// By [`Outcome`]: one lookup in so many should be picked.
    #[inline]
    pub fn weights(&self) -> [u32; 2] {
        self.weights.each_ref().map(|weight| weight.load(Relaxed))
    }

    /// `found` is a response, or a Redis value.
    #[cold]
    pub fn record_hit(&self, found: &[u8], weight: u32) {
        let State { ring, paces, parser, .. } = &mut *self.lock();
        let message = parser.parse_prefix(found).ok();
        let is_negative = message.as_ref().is_some_and(is_negative);
        let event = if is_negative { Event::NegativeHit } else { Event::Hit };
        let sample = Sample { event, weight, name: message.map(|found| found.question().name) };
        ring.push(sample);
        self.charge(paces, Outcome::Hit, sample);
    }

    #[cold]
    pub fn record_miss(&self, name: Option<Name<'_>>, weight: u32) {
        let State { ring, paces, .. } = &mut *self.lock();
        let sample = Sample { event: Event::Miss, weight, name };
        ring.push(sample);
        self.charge(paces, Outcome::Miss, sample);
    }

    /// `stored` follows misses of this weight. `names_them` if they were for a Redis key.
    #[cold]
    pub fn record_fill(&self, stored: &[u8], weight: u32, names_them: bool) {
        let State { ring, paces, parser, .. } = &mut *self.lock();
        let Ok(message) = parser.parse_prefix(stored) else { return };
        let events = [(Event::MissNamed, names_them), (Event::NegativeFill, is_negative(&message))];
        for (event, _) in events.into_iter().filter(|&(_, applies)| applies) {
            let sample = Sample { event, weight, name: Some(message.question().name) };
            ring.push(sample);
            paces[Outcome::Miss as usize].add(sample.wire_len().saturating_sub(USUAL_SAMPLE_LEN));
        }
    }

    pub fn read<T>(&self, cursor: u64, now: Duration, read: impl FnOnce(SamplePage<'_>) -> T) -> T {
        let mut state = self.lock();
        let elapsed = now.saturating_sub(state.leaked_at);
        state.leaked_at += elapsed;
        state.paces.iter_mut().for_each(|pace| pace.leak(elapsed));
        self.publish(&state.paces);
        read(state.ring.read(cursor))
    }

    pub fn reset(&self) {
        self.open_misses.clear();
        let mut state = self.lock();
        state.ring.clear();
        // So the next read empties the buckets.
        state.leaked_at = Duration::ZERO;
    }

    fn charge(&self, paces: &mut [Pace; 2], outcome: Outcome, sample: Sample<'_>) {
        paces[outcome as usize].add(sample.wire_len().max(USUAL_SAMPLE_LEN));
        self.publish(paces);
    }

    /// Writes only on a change, so that every core keeps the weights in its own cache.
    fn publish(&self, paces: &[Pace; 2]) {
        for (published, pace) in self.weights.iter().zip(paces) {
            if published.load(Relaxed) != pace.weight() {
                published.store(pace.weight(), Relaxed);
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }
}

/// NXDOMAIN, or NODATA: an SOA in place of the type that was asked for (RFC 2308, section 2).
fn is_negative(message: &Message<'_>) -> bool {
    let has = |section, rtype| {
        message.records().iter().any(|record| (record.section, record.rtype) == (section, rtype))
    };
    match message.header().flags.rcode() {
        rcode::NXDOMAIN => true,
        rcode::NOERROR => {
            has(Section::Authority, rtype::SOA) && !has(Section::Answer, message.question().qtype)
        }
        _ => false,
    }
}
