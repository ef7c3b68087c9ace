//! Takes ops from a script, and checks and counts their replies.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, bail};

use super::{Action, Op, Pace, Script, Tally};
use crate::dialect::{Dialect, Outcome};
use crate::traffic::Entry;

/// A request in flight.
pub(super) struct Sent {
    pub op: Op,
    pub expected: Range<usize>,
    pub dnssec_ok: bool,
}

/// The state of one call to [`Driver::run`](super::Driver::run).
pub(super) struct Run<'a, S> {
    pub script: &'a mut S,
    pub tally: Tally,
    pub start: Instant,
    /// The next op, which is not yet due. `None` once there are no more.
    pub next: Option<Op>,
    pub drawn: u64,
    pub waiting: usize,
    pub busy: usize,
}

impl<S: Script> Run<'_, S> {
    pub fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    #[inline]
    pub fn advance(&mut self, pace: Pace) {
        self.next = self.script.next_op();
        if let (Some(op), Pace::Rate(rate)) = (&mut self.next, pace) {
            op.due = (self.drawn as f64 * 1e9 / rate) as u64;
        }
        self.drawn += 1;
    }

    /// Checks and counts a reply. True if a put must follow.
    #[inline]
    pub fn settle(
        &mut self,
        sent: &Sent,
        expected: &[u8],
        outcome: Outcome<'_>,
        dialect: &mut impl Dialect,
    ) -> Result<bool> {
        let op = sent.op;
        match (op.action == Action::Put, outcome) {
            (false, Outcome::Hit(hit)) => {
                let verdict = self.script.judge(op.number, hit);
                let entry = Entry::new(&expected[sent.expected.clone()], sent.dnssec_ok);
                if !verdict.unwrap_or_else(|| dialect.is_right(&entry, hit)) {
                    bail!(
                        "wrong answer for {} type {}: it is not what was stored\n  expected {}\n  received {}",
                        entry.key.question.name,
                        entry.key.question.qtype,
                        const_hex::encode(entry.response),
                        const_hex::encode(hit.value),
                    );
                }
                self.tally.hits += 1;
            }
            (false, Outcome::Miss) => self.tally.misses += 1,
            (true, Outcome::Stored) => self.tally.stored += 1,
            (true, Outcome::Refused(reason)) => *self.tally.refused.entry(reason).or_default() += 1,
            _ => bail!("wrong answer: a {:?} request got the reply {outcome:?}", op.action),
        }
        let must_store = op.action == Action::Resolve && outcome == Outcome::Miss;
        if !must_store {
            self.script.retire(op.number);
        }
        Ok(must_store)
    }
}
