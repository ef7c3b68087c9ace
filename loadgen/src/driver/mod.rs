//! Sends a script's requests over many connections from one thread, and checks every reply.
//!
//! A connection carries one batch of up to `depth` requests at a time. Requests wait in the lane of
//! their shard until one of its connections is free. The clock is read once a batch.

mod link;
mod plan;
mod run;
mod script;
mod tally;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use pith_protocol::route::Route;

pub use link::{Endpoint, Link};
pub use plan::{Pace, Plan, Shape};
pub use script::{Action, Op, Order, Pool, Script, Synthetic};
pub use tally::Tally;

use self::run::{Run, Sent};
use crate::dialect::Dialect;

/// How often the observer is called.
const TICK: Duration = Duration::from_millis(250);
/// How many batches may wait for each connection. A paced request that finds no room is drawn
/// later, and its latency still counts from when it was due.
const BACKLOG: usize = 8;
/// Writing this many requests takes about as long as one read from memory.
const PREFETCH_DISTANCE: usize = 6;

struct Connection<D> {
    link: Link,
    dialect: D,
    lane: usize,
    /// The requests in flight. Each is taken out when its reply comes.
    batch: Vec<Option<Sent>>,
    answered: usize,
    /// The responses that the batch's gets expect. A second look at the script's would miss the TLB.
    expected: Vec<u8>,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Op>,
    free: VecDeque<usize>,
}

/// Open connections to one server.
pub struct Driver<D> {
    poll: Poll,
    connections: Vec<Connection<D>>,
    lanes: Vec<Lane>,
    shards: usize,
    plan: Plan,
    spin: bool,
}

impl<D: Dialect> Driver<D> {
    /// With `spin` the driver waits for replies without sleeping, which needs a core of its own.
    pub fn connect(endpoint: &Endpoint, dialect: &D, plan: Plan, spin: bool) -> Result<Self> {
        let (poll, count) = (Poll::new()?, plan.shape.connections as usize);
        let mut driver =
            Self { poll, connections: Vec::new(), lanes: Vec::new(), shards: 1, plan, spin };
        for index in 0..count {
            let (link, shards) = endpoint.connect(index % driver.shards)?;
            driver.shards = shards;
            driver.lanes.resize_with(shards.min(count), Lane::default);
            let lane = index % driver.lanes.len();
            driver.lanes[lane].free.push_back(index);
            link.socket().set_nonblocking(true)?;
            let (socket, interest) =
                (link.socket().as_raw_fd(), Interest::READABLE | Interest::WRITABLE);
            driver.poll.registry().register(&mut SourceFd(&socket), Token(index), interest)?;
            let (dialect, batch, expected) = (dialect.clone(), Vec::new(), Vec::new());
            driver.connections.push(Connection {
                link,
                dialect,
                lane,
                batch,
                answered: 0,
                expected,
            });
        }
        Ok(driver)
    }

    /// Runs the script until it ends or time is up, and waits for the last replies. A wrong answer
    /// is an error. `observe` is called as the warm-up ends, and four times a second.
    pub fn run(
        &mut self,
        script: &mut impl Script,
        observe: &mut dyn FnMut(&Tally) -> Result<()>,
    ) -> Result<Tally> {
        let (tally, start) = (Tally::default(), Instant::now());
        let mut run = Run { script, tally, start, next: None, drawn: 0, waiting: 0, busy: 0 };
        run.advance(self.plan.pace);
        let mut events = Events::with_capacity(1024);
        let (mut next_tick, mut last_heard) = (TICK, Duration::ZERO);
        let mut counted_from = Duration::ZERO;
        loop {
            if !run.tally.is_warm && start.elapsed() >= self.plan.warmup {
                run.tally = Tally { is_warm: true, ..Tally::default() };
                observe(&run.tally)?;
                counted_from = start.elapsed();
            }
            let (began, sent_before) = (start.elapsed(), run.busy);
            self.dispatch(&mut run)?;
            let now = start.elapsed();
            run.tally.elapsed = now - counted_from;
            if run.tally.is_warm
                && run.tally.elapsed >= self.plan.duration
                && let Some(unsent) = run.next.take()
                && self.plan.pace != Pace::Closed
            {
                run.tally.behind = Some(now.saturating_sub(Duration::from_nanos(unsent.due)));
            }
            if run.next.is_none() && run.busy == 0 {
                ensure!(
                    run.tally.is_warm,
                    "the traffic ended during the warm-up; shorten --warmup"
                );
                return Ok(run.tally);
            }
            if now >= next_tick {
                next_tick = now + TICK;
                observe(&run.tally)?;
            }
            match self.poll.poll(&mut events, Some(self.timeout(&run, now))) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                other => other?,
            }
            if events.is_empty() || !self.spin {
                run.tally.idle +=
                    start.elapsed() - if run.busy == sent_before { began } else { now };
            }
            if !events.is_empty() || run.busy == 0 {
                last_heard = now;
            }
            ensure!(now - last_heard < link::PATIENCE, link::silence());
            for event in &events {
                self.serve(event.token().0, event.is_readable() || event.is_error(), &mut run)?;
                self.dispatch(&mut run)?;
            }
        }
    }

    /// Sleeps only through whole milliseconds, since a timeout is rounded up to one.
    fn timeout<S>(&self, run: &Run<'_, S>, now: Duration) -> Duration {
        let until_due = match run.next {
            Some(op) if self.plan.pace != Pace::Closed && self.could_send(run) => {
                Duration::from_nanos(op.due).saturating_sub(now)
            }
            _ => TICK,
        };
        match until_due.min(TICK).as_millis() as u64 {
            millis if millis > 2 && run.busy == 0 => Duration::from_millis(millis - 2),
            _ if self.spin => Duration::ZERO,
            millis => Duration::from_millis(millis),
        }
    }

    /// Whether a request that fell due now might go at once.
    fn could_send<S>(&self, run: &Run<'_, S>) -> bool {
        run.busy < self.connections.len() && run.waiting < self.room()
    }

    fn room(&self) -> usize {
        BACKLOG * self.plan.shape.depth as usize * self.connections.len()
    }

    /// Gives each free connection a batch, as far as there are requests to send.
    fn dispatch(&mut self, run: &mut Run<'_, impl Script>) -> Result<()> {
        loop {
            self.visit_lanes(run)?;
            // Drawing for one lane can fill another that has been passed.
            if self.lanes.iter().all(|lane| lane.waiting.is_empty() || lane.free.is_empty()) {
                return Ok(());
            }
        }
    }

    fn visit_lanes(&mut self, run: &mut Run<'_, impl Script>) -> Result<()> {
        for lane in 0..self.lanes.len() {
            while let Some(&index) = self.lanes[lane].free.front() {
                self.draw(lane, run);
                let Lane { waiting, free } = &mut self.lanes[lane];
                if waiting.is_empty() {
                    break;
                }
                free.pop_front();
                let Connection { link, dialect, batch, answered, expected, .. } =
                    &mut self.connections[index];
                batch.clear();
                expected.clear();
                *answered = 0;
                for place in 0..self.plan.shape.depth {
                    let Some(op) = waiting.pop_front() else { break };
                    if let Some(later) = waiting.get(PREFETCH_DISTANCE) {
                        run.script.prefetch(later.number);
                    }
                    if op.action == Action::Put {
                        run.script.storing(op.number);
                    }
                    let (entry, start) = (run.script.entry(op.number), expected.len());
                    if op.action == Action::Put {
                        dialect.put(place, &entry, &mut link.output);
                    } else {
                        dialect.get(place, &entry, &mut link.output);
                        expected.extend_from_slice(entry.response);
                    }
                    batch.push(Some(Sent {
                        op,
                        expected: start..expected.len(),
                        dnssec_ok: entry.key.dnssec_ok,
                    }));
                }
                dialect.end_batch(&mut link.output);
                if self.plan.pace == Pace::Closed {
                    let now = run.now();
                    batch.iter_mut().flatten().for_each(|sent| sent.op.due = now);
                }
                run.waiting -= batch.len();
                run.busy += 1;
                link.flush()?;
            }
        }
        Ok(())
    }

    /// Moves ops that are due into their lanes, until `wanted` has a full batch.
    fn draw(&mut self, wanted: usize, run: &mut Run<'_, impl Script>) {
        let Plan { shape, pace, .. } = self.plan;
        let now = if pace == Pace::Closed { u64::MAX } else { run.now() };
        let room = self.room();
        while self.lanes[wanted].waiting.len() < shape.depth as usize
            && run.waiting < room
            && let Some(op) = run.next.filter(|op| op.due <= now)
        {
            let lane = match self.lanes.len() {
                1 => 0,
                lanes => {
                    Route::of(run.script.entry(op.number).key.question.name).shard(self.shards)
                        % lanes
                }
            };
            if pace != Pace::Closed {
                run.tally.behind = Some(Duration::from_nanos(now - op.due));
            }
            self.lanes[lane].waiting.push_back(op);
            run.waiting += 1;
            run.advance(pace);
        }
    }

    /// Sends and reads what a connection is ready for.
    fn serve(
        &mut self,
        index: usize,
        is_readable: bool,
        run: &mut Run<'_, impl Script>,
    ) -> Result<()> {
        let Connection { link, dialect, lane, batch, answered, expected } =
            &mut self.connections[index];
        let (lane, was_busy) = (&mut self.lanes[*lane], *answered < batch.len());
        link.flush()?;
        let mut may_have_more = is_readable;
        while may_have_more && let Some(more) = link.receive()? {
            may_have_more = more;
            let now = run.now();
            link.consume(|input| {
                while let Some((place, outcome)) = dialect.reply(input)? {
                    let sent = batch.get_mut(place.map_or(*answered, |place| place as usize));
                    let sent = sent
                        .and_then(Option::take)
                        .context("the server sent a reply that no request asked for")?;
                    *answered += 1;
                    let op = sent.op;
                    run.tally.latency.saturating_record(now.saturating_sub(op.due));
                    if run.settle(&sent, expected, outcome, dialect)? {
                        lane.waiting.push_back(Op { action: Action::Put, due: now, ..op });
                        run.waiting += 1;
                    }
                }
                anyhow::Ok(())
            })?;
        }
        if was_busy && *answered == batch.len() {
            lane.free.push_back(index);
            run.busy -= 1;
        }
        Ok(())
    }
}
