//! The calls that are under way on one connection, and when each is overdue.
//!
//! Callers write their requests straight into one buffer, which the connection's task sends whole.
//! A call costs no allocation or timer, and the calls of one write share a reading of the clock.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use pith_protocol::{Advice, KeyBuf, Lookup, Release, Reply, Request};
use slab::Slab;
use tokio::time::Instant;

use super::health::{Health, Verdict};
use super::wire::{Endpoint, Received};
use crate::address::NodeAddress;
use crate::error::Error;

const MAX_CALLS: usize = 1 << 18;
const MAX_UNSENT: usize = 32 << 20;

/// Calls that become overdue within this time of one another are failed together.
const CHECK_SPACING: Duration = Duration::from_millis(1);

pub struct Table {
    node: NodeAddress,
    deadline: Duration,
    pub unsent: Vec<u8>,
    /// The connection's task, while it has nothing to do.
    pub task: Option<Waker>,
    pub is_write_blocked: bool,
    /// When [`check`](Self::check) is next due.
    pub check_at: Option<Instant>,
    /// Why the connection should be given no calls for now.
    pub failure: Option<Error>,
    is_closed: bool,
    /// A call's id is its key here plus one. It is not reused while the node may still answer it.
    slots: Slab<Slot>,
    /// When the first call of the next write was queued.
    pub clock: Instant,
    health: Health,
}

struct Slot {
    owed: Owed,
    asked_at: Instant,
    caller: Caller,
    result: Option<Result<Received, Error>>,
}

/// What the node has yet to send for a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owed {
    Reply,
    /// A reply whose deadline has passed.
    LateReply,
    /// A reply that the node may take its time over.
    SlowReply,
    Wake,
    Nothing,
}

pub enum Caller {
    Present(Option<Waker>),
    /// With the key, if a lease on it may still be granted, and must then be given back.
    Gone(Option<Box<KeyBuf>>),
    Probe,
}

impl Table {
    pub fn new(endpoint: &Endpoint) -> Self {
        let (deadline, now) = (endpoint.config.deadline, Instant::now());
        Self {
            node: endpoint.address.clone(),
            deadline,
            unsent: Vec::new(),
            task: None,
            is_write_blocked: false,
            check_at: None,
            failure: None,
            is_closed: false,
            slots: Slab::new(),
            clock: now,
            health: Health::new(deadline, endpoint.patience(), now),
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Queues a request, and returns its slot.
    #[inline]
    pub fn queue(
        &mut self,
        request: &Request<'_>,
        owed: Owed,
        caller: Caller,
    ) -> Result<usize, Error> {
        if self.is_closed || self.slots.len() >= MAX_CALLS || self.unsent.len() >= MAX_UNSENT {
            return Err(self.failure.clone().unwrap_or(Error::Busy { node: self.node.clone() }));
        }
        if self.unsent.is_empty() || self.is_write_blocked {
            self.clock = Instant::now();
        }
        if owed == Owed::Reply && self.check_at.is_none() {
            self.check_at = Some(self.clock + self.deadline / 2);
        }
        let key = self.slots.insert(Slot { owed, asked_at: self.clock, caller, result: None });
        request.write(key as u32 + 1, &mut self.unsent);
        if let Some(task) = self.task.take() {
            task.wake();
        }
        Ok(key)
    }

    /// Hands a reply to its call. A frame that answers no call is the connection's last error.
    #[inline]
    pub fn deliver(&mut self, received: Received, now: Instant) -> Result<(), Error> {
        let (key, reply) = (received.id.wrapping_sub(1) as usize, received.reply(&self.node));
        let Some(slot) = self.slots.get_mut(key).filter(|slot| slot.owed != Owed::Nothing) else {
            return Err(reply.err().unwrap_or_else(|| Error::unexpected_reply(&self.node)));
        };
        let must_wait = matches!(reply, Ok(Reply::Lookup(Lookup { advice: Advice::Wait, .. })));
        drop(reply);
        let was_owed = slot.owed;
        slot.owed = if must_wait { Owed::Wake } else { Owed::Nothing };
        if was_owed != Owed::Wake {
            slot.result = Some(Ok(received));
        }
        if matches!(slot.caller, Caller::Probe) {
            self.health.end_probe();
        }
        self.health.note_reply(was_owed == Owed::Reply, now);
        self.notify(key);
        if self.failure.is_some() {
            match was_owed {
                Owed::Reply => self.failure = None,
                _ => self.probe(now),
            }
        }
        Ok(())
    }

    /// Fails the calls that are overdue, and judges the connection. An error ends it.
    pub fn check(&mut self, now: Instant) -> Result<(), Error> {
        let (deadline, timeout) = (self.deadline, Error::timeout(&self.node));
        let is_overdue = |slot: &Slot| slot.owed == Owed::Reply && now >= slot.asked_at + deadline;
        self.fail(&timeout, is_overdue, Some(Owed::LateReply));

        let oldest = |wanted: &[Owed]| {
            let owing = self.slots.iter().filter(|(_, slot)| wanted.contains(&slot.owed));
            owing.map(|(_, slot)| slot.asked_at).min()
        };
        let next_overdue = oldest(&[Owed::Reply]).map(|asked_at| asked_at + deadline);
        let is_overdue = oldest(&[Owed::LateReply]).is_some();
        // A wake has no deadline, so without probes those who wait would not notice a frozen node.
        let Some(waiting_since) = oldest(&[Owed::Reply, Owed::LateReply, Owed::Wake]) else {
            // Otherwise every later check would walk the slots of the largest burst.
            self.slots.shrink_to_fit();
            self.check_at = None;
            return Ok(());
        };
        let routine = now + deadline / 8;
        let due = next_overdue.map_or(routine, |overdue| overdue.min(routine));
        self.check_at = Some(due.max(now + CHECK_SPACING));
        match self.health.judge(waiting_since, is_overdue, now) {
            Verdict::Undecided => {}
            Verdict::SendProbe => self.probe(now),
            Verdict::Failing => {
                self.fail(&timeout, |slot| slot.owed == Owed::Wake, None);
                self.failure = Some(timeout);
            }
            Verdict::Dead => return Err(timeout),
        }
        Ok(())
    }

    /// Counts the connection as failing until it next answers in time.
    pub fn suspect(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.probe(Instant::now());
    }

    /// Fails these calls and all later ones.
    pub fn close(&mut self, error: Error) {
        self.is_closed = true;
        self.fail(&error, |slot| slot.owed != Owed::Nothing, Some(Owed::Nothing));
        self.health.end_probe();
        (self.unsent, self.check_at, self.failure) = (Vec::new(), None, Some(error));
    }

    pub fn reopen(&mut self) {
        (self.is_closed, self.is_write_blocked, self.failure) = (false, false, None);
    }

    /// A call's result, and whether that has freed its slot.
    #[inline]
    pub fn poll_result(
        &mut self,
        key: usize,
        cx: &Context<'_>,
    ) -> Poll<(Result<Received, Error>, bool)> {
        let slot = &mut self.slots[key];
        let Some(result) = slot.result.take() else {
            slot.caller = Caller::Present(Some(cx.waker().clone()));
            return Poll::Pending;
        };
        let is_over = slot.owed == Owed::Nothing;
        if is_over {
            self.slots.remove(key);
        }
        Poll::Ready((result, is_over))
    }

    /// Ready once a call that was told to wait has its wake, or has failed.
    pub fn poll_wake(&mut self, key: usize, cx: &Context<'_>) -> Poll<()> {
        let slot = &mut self.slots[key];
        if slot.owed == Owed::Nothing || slot.result.is_some() {
            return Poll::Ready(());
        }
        slot.caller = Caller::Present(Some(cx.waker().clone()));
        Poll::Pending
    }

    pub fn abandon(&mut self, key: usize, lease_key: Option<Box<KeyBuf>>) {
        self.slots[key].caller = Caller::Gone(lease_key);
        self.notify(key);
    }

    fn probe(&mut self, now: Instant) {
        if self.health.start_probe(now)
            && self.queue(&Request::Ping, Owed::Reply, Caller::Probe).is_err()
        {
            self.health.end_probe();
        }
    }

    fn fail(&mut self, error: &Error, is_chosen: impl Fn(&Slot) -> bool, owed: Option<Owed>) {
        let chosen = self.slots.iter().filter(|(_, slot)| is_chosen(slot));
        for key in chosen.map(|(key, _)| key).collect::<Vec<_>>() {
            let slot = &mut self.slots[key];
            slot.result.get_or_insert_with(|| Err(error.clone()));
            slot.owed = owed.unwrap_or(slot.owed);
            self.notify(key);
        }
    }

    /// Wakes a call's caller, or does what is left to do for one that has gone.
    #[inline]
    fn notify(&mut self, key: usize) {
        let slot = &mut self.slots[key];
        if let Caller::Present(waker) = &mut slot.caller {
            waker.take().into_iter().for_each(Waker::wake);
        } else if slot.owed == Owed::Nothing
            && let Slot { caller: Caller::Gone(Some(key)), result: Some(Ok(received)), .. } =
                self.slots.remove(key)
            && let Ok(Reply::Lookup(Lookup { advice: Advice::Resolve(lease), .. })) =
                received.reply(&self.node)
        {
            let release = Request::Release { key: key.as_key(), lease, reason: Release::Abandoned };
            let _ = self.queue(&release, Owed::Reply, Caller::Gone(None));
        }
    }
}
