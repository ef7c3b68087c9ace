//! Judges one connection by its replies. It has no clock: each call takes the time.
//!
//! One late call proves nothing, so a quiet connection is first sent a ping. It is *failing* once
//! neither the ping nor anything else has been answered within the deadline, and well again with
//! the next reply that comes in time. After a long silence it is *dead*, and is replaced.

use std::time::Duration;

use tokio::time::Instant;

pub struct Health {
    deadline: Duration,
    patience: Duration,
    last_reply: Instant,
    last_timely_reply: Instant,
    /// When the ping was sent that is still unanswered.
    probed_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Undecided,
    SendProbe,
    Failing,
    Dead,
}

impl Health {
    pub fn new(deadline: Duration, patience: Duration, now: Instant) -> Self {
        Self { deadline, patience, last_reply: now, last_timely_reply: now, probed_at: None }
    }

    #[inline]
    pub fn note_reply(&mut self, is_timely: bool, now: Instant) {
        self.last_reply = now;
        if is_timely {
            self.last_timely_reply = now;
        }
    }

    /// Returns whether a ping should be sent, which is unless one is under way.
    pub fn start_probe(&mut self, now: Instant) -> bool {
        let is_new = self.probed_at.is_none();
        self.probed_at.get_or_insert(now);
        is_new
    }

    pub fn end_probe(&mut self) {
        self.probed_at = None;
    }

    /// `waiting_since` is when the oldest unanswered call was made. One that is overdue makes a
    /// shorter silence count, so that its caller's next call does not wait for this node again.
    pub fn judge(&self, waiting_since: Instant, is_overdue: bool, now: Instant) -> Verdict {
        let since = |reply: Instant| now.saturating_duration_since(waiting_since.max(reply));
        let quiet_for = since(self.last_timely_reply);
        match self.probed_at.map(|probed_at| now - probed_at) {
            None if quiet_for >= self.deadline / 2 => Verdict::SendProbe,
            // A client that was itself stalled has not given the node a chance yet.
            Some(probed_for) if probed_for < self.deadline / 5 => Verdict::Undecided,
            Some(_) if since(self.last_reply) >= self.deadline + self.patience => Verdict::Dead,
            Some(_) if quiet_for >= self.deadline => Verdict::Failing,
            Some(_) if is_overdue && quiet_for >= self.deadline / 2 => Verdict::Failing,
            _ => Verdict::Undecided,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn health() -> (Health, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        let health = Health::new(Duration::from_millis(100), Duration::from_secs(2), start);
        (health, move |millis| start + Duration::from_millis(millis))
    }

    #[test]
    fn a_silent_connection_is_probed_then_failing_then_dead() {
        let (mut health, at) = health();
        assert_eq!(health.judge(at(0), false, at(49)), Verdict::Undecided);
        assert_eq!(health.judge(at(0), false, at(50)), Verdict::SendProbe);
        assert!(health.start_probe(at(50)) && !health.start_probe(at(60)));
        let verdicts = [99, 100, 2099, 2100].map(|millis| health.judge(at(0), false, at(millis)));
        assert_eq!(
            verdicts,
            [Verdict::Undecided, Verdict::Failing, Verdict::Failing, Verdict::Dead]
        );
    }

    #[test]
    fn one_late_call_among_timely_replies_is_no_failure() {
        let (mut health, at) = health();
        health.note_reply(true, at(90));
        assert_eq!(health.judge(at(0), true, at(120)), Verdict::Undecided);
    }

    #[test]
    fn a_frozen_node_is_failing_when_its_first_call_is_overdue() {
        let (mut health, at) = health();
        health.note_reply(true, at(2));
        health.start_probe(at(75));
        assert_eq!(health.judge(at(0), true, at(100)), Verdict::Failing);
    }

    #[test]
    fn a_node_that_is_always_late_is_failing_but_not_dead() {
        let (mut health, at) = health();
        health.start_probe(at(4900));
        health.note_reply(false, at(4990));
        assert_eq!(health.judge(at(4850), false, at(5000)), Verdict::Failing);
    }

    #[test]
    fn a_client_that_was_stalled_probes_before_it_judges() {
        let (mut health, at) = health();
        assert_eq!(health.judge(at(0), false, at(9000)), Verdict::SendProbe);
        health.start_probe(at(9000));
        assert_eq!(health.judge(at(0), false, at(9001)), Verdict::Undecided);
    }
}
