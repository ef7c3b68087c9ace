//! Resolutions that have just failed, so that they are not tried again at once (RFC 9520).
//!
//! Only this sidecar remembers them. Another's resolver may be well.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::time::{Duration, Instant};

use pith_client::Bytes;

const HOLD: Duration = Duration::from_secs(5);
/// Past this many, the oldest is forgotten early.
const MAX_FAILURES: usize = 8192;
/// A longer error reply is not remembered.
const MAX_REPLY: usize = 1024;

/// Upstream's error reply, or `None` if there was no reply.
pub type Failure = Option<Bytes>;

/// `Id` tells one question from another.
pub struct Failures<Id> {
    by_question: HashMap<Id, Failure>,
    /// Oldest first, with when each is forgotten.
    order: VecDeque<(Instant, Id)>,
}

impl<Id: Clone + Eq + Hash> Failures<Id> {
    pub fn new() -> Self {
        Self { by_question: HashMap::new(), order: VecDeque::new() }
    }

    pub fn remember(&mut self, id: &Id, failure: Failure, now: Instant) {
        if failure.as_ref().is_none_or(|reply| reply.len() <= MAX_REPLY)
            && self.by_question.insert(id.clone(), failure).is_none()
        {
            self.order.push_back((now + HOLD, id.clone()));
            self.forget_old(now);
        }
    }

    pub fn recall(&mut self, id: &Id, now: Instant) -> Option<Failure> {
        self.forget_old(now);
        self.by_question.get(id).cloned()
    }

    fn forget_old(&mut self, now: Instant) {
        while let Some((until, id)) = self.order.front()
            && (*until <= now || self.order.len() > MAX_FAILURES)
        {
            self.by_question.remove(id);
            self.order.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_lasts_five_seconds_and_a_flood_pushes_out_the_oldest() {
        let (mut failures, now) = (Failures::new(), Instant::now());
        let reply = Some(Bytes::from_static(b"reply"));
        failures.remember(&0, reply.clone(), now);
        assert_eq!(failures.recall(&0, now + HOLD - Duration::from_millis(1)), Some(reply));
        assert_eq!(failures.recall(&0, now + HOLD), None);

        (0..=MAX_FAILURES).for_each(|number| failures.remember(&number, None, now));
        assert_eq!([0, 1].map(|number| failures.recall(&number, now)), [None, Some(None)]);
    }
}
