//! One run of a script: when its ops are due, when counting starts, and when it is over.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Observer, Op, Pace, Plan, Script, Tally};
use crate::process::thread_cpu_time;
use crate::traffic::Entry;

/// How often the observer is called.
pub const TICK: Duration = Duration::from_millis(10);

pub(super) struct Session<'a, S> {
    pub script: &'a mut S,
    pub tally: Tally,
    /// The next op, which may not be due yet. `None` once there are no more.
    pub next: Option<Op>,
    plan: Plan,
    observe: Observer<'a>,
    start: Instant,
    drawn: u64,
    next_tick: Duration,
    /// The time since the start, and the thread's CPU time, at the end of the warm-up.
    counted_from: (Duration, Duration),
}

impl<'a, S: Script> Session<'a, S> {
    pub fn new(script: &'a mut S, plan: Plan, observe: Observer<'a>) -> Self {
        let mut session = Self {
            script,
            tally: Tally::default(),
            next: None,
            plan,
            observe,
            start: Instant::now(),
            drawn: 0,
            next_tick: TICK,
            counted_from: Default::default(),
        };
        session.advance();
        session
    }

    /// In nanoseconds since the start.
    pub fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    /// The time to give [`take_due`](Self::take_due). In a closed loop every op is due.
    pub fn horizon(&self) -> u64 {
        if self.plan.pace == Pace::Closed { u64::MAX } else { self.now() }
    }

    #[inline(always)]
    pub fn take_due(&mut self, horizon: u64) -> Option<Op> {
        let op = self.next.filter(|op| op.due <= horizon)?;
        if horizon != u64::MAX {
            self.tally.behind = Some(Duration::from_nanos(horizon - op.due));
        }
        self.advance();
        Some(op)
    }

    /// How long until the next op falls due, or at most until the next tick.
    pub fn until_due(&self) -> Duration {
        let paced = self.next.filter(|_| self.plan.pace != Pace::Closed);
        paced.map_or(TICK, |op| Duration::from_nanos(op.due.saturating_sub(self.now())).min(TICK))
    }

    /// Ends the warm-up, stops drawing and calls the observer, each when its time has come.
    pub fn keep_time(&mut self) -> Result<()> {
        if !self.tally.is_warm && self.start.elapsed() >= self.plan.warmup {
            self.tally = Tally { is_warm: true, ..Tally::default() };
            (self.observe)(&self.tally)?;
            self.counted_from = (self.start.elapsed(), thread_cpu_time()?);
        }
        let now = self.start.elapsed();
        self.tally.elapsed = now - self.counted_from.0;
        // On a busy machine a short run could be over before its first request.
        let has_begun = self.plan.pace != Pace::Closed || self.tally.operations() > 0;
        if self.tally.is_warm
            && has_begun
            && self.tally.elapsed >= self.plan.duration
            && let Some(unsent) = self.next.take()
            && self.plan.pace != Pace::Closed
        {
            self.tally.behind = Some(now.saturating_sub(Duration::from_nanos(unsent.due)));
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            (self.observe)(&self.tally)?;
        }
        Ok(())
    }

    /// `spun` is how long the thread has used its CPU only to wait.
    pub fn finish(mut self, spun: Option<Duration>) -> Result<Tally> {
        ensure!(self.tally.is_warm, "the traffic ended during the warm-up; shorten --warmup");
        self.tally.elapsed = self.start.elapsed() - self.counted_from.0;
        self.tally.work = match spun {
            Some(spun) => self.tally.elapsed.saturating_sub(spun),
            None => thread_cpu_time()? - self.counted_from.1,
        };
        Ok(self.tally)
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.next = self.script.next_op();
        if let (Some(op), Pace::Rate(rate)) = (&mut self.next, self.plan.pace) {
            op.due = (self.drawn as f64 * 1e9 / rate) as u64;
            self.drawn += 1;
        }
    }
}

#[cold]
pub(super) fn wrong_answer(entry: &Entry<'_>, received: &[u8]) -> anyhow::Error {
    anyhow::anyhow!(
        "wrong answer for {} type {}: it is not what was stored\n  expected {}\n  received {}",
        entry.key.question.name,
        entry.key.question.qtype,
        const_hex::encode(entry.response),
        const_hex::encode(received),
    )
}
