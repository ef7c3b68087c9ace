//! One connection's batch: writing its requests, then checking and counting their replies.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Context, Result, bail};

use super::session::{Session, wrong_answer};
use super::stores::{Miss, Stores};
use super::{Action, Link, Op, Pace, Plan, Script};
use crate::dialect::{Dialect, Expected, Hit, Outcome};

/// Writing this many requests takes about as long as one read from memory.
const PREFETCH_DISTANCE: usize = 6;

pub(super) struct Connection<D> {
    link: Link,
    batch: Batch<D>,
}

struct Batch<D> {
    dialect: D,
    /// Each is taken out when its reply comes.
    requests: Vec<Option<Sent>>,
    answered: usize,
    sent_at: u64,
    /// Copies of the responses that the gets expect. A second look at the script's would miss the
    /// CPU's caches.
    expected: Vec<u8>,
}

struct Sent {
    op: Op,
    expected: Range<u32>,
    question_len: u16,
    dnssec_ok: bool,
}

impl<D: Dialect> Connection<D> {
    pub fn new(link: Link, dialect: D) -> Self {
        let (requests, expected) = Default::default();
        Self { link, batch: Batch { dialect, requests, answered: 0, sent_at: 0, expected } }
    }

    pub fn is_busy(&self) -> bool {
        self.batch.answered < self.batch.requests.len()
    }

    pub fn flush(&mut self) -> Result<()> {
        self.link.flush()
    }

    /// Sends the first of the `waiting` ops as one batch.
    pub fn send(
        &mut self,
        waiting: &mut VecDeque<Op>,
        plan: Plan,
        session: &mut Session<'_, impl Script>,
    ) -> Result<()> {
        let Batch { dialect, requests, answered, sent_at, expected } = &mut self.batch;
        let (script, out) = (&mut *session.script, &mut self.link.output);
        requests.clear();
        expected.clear();
        for place in 0..plan.shape.depth {
            let Some(op) = waiting.pop_front() else { break };
            if let Some(later) = waiting.get(PREFETCH_DISTANCE) {
                script.prefetch(later.number);
            }
            if op.action.is_put() {
                script.storing(op.number);
            }
            let (entry, start) = (script.entry(op.number), expected.len() as u32);
            if op.action.is_put() {
                dialect.put(place, &entry, out);
            } else {
                dialect.get(place, &entry, out);
                if D::HAS_QUICK_CHECK {
                    expected.extend_from_slice(entry.response);
                }
            }
            requests.push(Some(Sent {
                op,
                expected: start..expected.len() as u32,
                question_len: entry.key.question.wire_len() as u16,
                dnssec_ok: entry.key.dnssec_ok,
            }));
        }
        dialect.end_batch(out);
        (*answered, *sent_at) = (0, session.now());
        if plan.pace == Pace::Closed {
            requests.iter_mut().flatten().for_each(|sent| sent.op.due = *sent_at);
        }
        self.link.flush()
    }

    /// Takes the replies that have come. The ops that they lead to are added to `waiting`.
    pub fn receive(
        &mut self,
        session: &mut Session<'_, impl Script>,
        stores: &mut Stores,
        waiting: &mut VecDeque<Op>,
    ) -> Result<()> {
        while let Some(may_have_more) = self.link.receive()? {
            self.link.consume(|input| self.batch.take_replies(input, session, stores, waiting))?;
            if !may_have_more || !self.is_busy() {
                break;
            }
        }
        Ok(())
    }
}

impl<D: Dialect> Batch<D> {
    fn take_replies(
        &mut self,
        input: &mut &[u8],
        session: &mut Session<'_, impl Script>,
        stores: &mut Stores,
        waiting: &mut VecDeque<Op>,
    ) -> Result<()> {
        let now = session.now();
        // In a closed loop all of them were due at one time, so their latency is recorded once.
        let (mut due, mut count) = (0, 0);
        while let Some((place, outcome)) = self.dialect.reply(input)? {
            let sent = self.requests.get_mut(place.map_or(self.answered, |place| place as usize));
            let sent = sent
                .and_then(Option::take)
                .context("the server sent a reply that no request asked for")?;
            self.answered += 1;
            if let Outcome::Hit(hit) = outcome
                && !sent.op.action.is_put()
            {
                self.check(&sent, hit, session.script)?;
                session.tally.hits += 1;
                session.script.retire(sent.op.number);
            } else if !self.settle(sent.op, outcome, now, session, stores, waiting)? {
                continue;
            }
            if sent.op.due != due {
                session.tally.record(now.saturating_sub(due), std::mem::take(&mut count));
                due = sent.op.due;
            }
            count += 1;
        }
        session.tally.record(now.saturating_sub(due), count);
        Ok(())
    }

    #[inline(always)]
    fn check(&mut self, sent: &Sent, hit: Hit<'_>, script: &mut impl Script) -> Result<()> {
        let is_right = script.judge(sent.op.number, hit).unwrap_or_else(|| {
            let response = &mut self.expected[sent.expected.start as _..sent.expected.end as _];
            let (question_len, dnssec_ok) = (sent.question_len.into(), sent.dnssec_ok);
            self.dialect.is_plainly_right(Expected { response, question_len, dnssec_ok }, hit)
                || self.dialect.is_right(&script.entry(sent.op.number), hit)
        });
        if is_right { Ok(()) } else { Err(wrong_answer(&script.entry(sent.op.number), hit.value)) }
    }

    /// Counts any reply but a hit. False if the op will be made again, and is not counted yet.
    fn settle(
        &self,
        op: Op,
        outcome: Outcome<'_>,
        now: u64,
        session: &mut Session<'_, impl Script>,
        stores: &mut Stores,
        waiting: &mut VecDeque<Op>,
    ) -> Result<bool> {
        let Session { script, tally, .. } = session;
        let again = |op| Op { action: Action::Retry, ..op };
        if (op.action, outcome) == (Action::Resolve, Outcome::Miss) {
            match stores.miss(script.key_of(op.number), op, self.sent_at) {
                Miss::Counts => {}
                Miss::Waits => return Ok(false),
                Miss::IsOutdated => {
                    waiting.push_back(again(op));
                    return Ok(false);
                }
            }
        }
        match (op.action.is_put(), outcome) {
            (false, Outcome::Miss) => tally.misses += 1,
            (true, Outcome::Stored) => tally.stored += 1,
            (true, Outcome::Refused(reason)) => *tally.refused.entry(reason).or_default() += 1,
            _ => bail!("wrong answer: a {:?} request got the reply {outcome:?}", op.action),
        }
        match op.action {
            Action::Resolve | Action::Retry => {
                waiting.push_back(Op { action: Action::Fill, due: now, ..op });
                return Ok(true);
            }
            Action::Fill => {
                waiting.extend(stores.end(script.key_of(op.number), now).into_iter().map(again));
            }
            Action::Get | Action::Put => {}
        }
        script.retire(op.number);
        Ok(true)
    }
}
