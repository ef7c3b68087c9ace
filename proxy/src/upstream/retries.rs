//! Decides which upstream a resolution asks next, and whether it may ask one again.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::health::Standing;

/// One bit for each.
pub const MAX_UPSTREAMS: usize = u64::BITS as usize;

/// What one resolution has tried. Upstreams are known by their place in `--upstream`.
#[derive(Default)]
pub struct Tried {
    asked: u64,
    failed: u64,
    has_error_reply: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Ask(usize),
    /// Ask again one that has been silent, if the budget allows.
    Repeat(usize),
    Listen,
    GiveUp,
}

impl Tried {
    /// The next step at the start, after a failure, and after a time of silence.
    pub fn next(&mut self, standings: impl Iterator<Item = Standing>) -> Step {
        let has = |set: u64, index: usize| set >> index & 1 == 1;
        let left = standings.enumerate().filter(|&(index, _)| !has(self.failed, index));
        match left.map(|(index, standing)| (standing, has(self.asked, index), index)).min() {
            None => Step::GiveUp,
            // The asker has waited for a reply that exists, and only a healthy upstream may better it.
            Some((Standing::Late | Standing::Down, ..)) if self.has_error_reply => Step::GiveUp,
            Some((_, true, _)) if self.has_error_reply => Step::Listen,
            Some((_, true, index)) => Step::Repeat(index),
            Some((_, false, index)) => {
                self.asked |= 1 << index;
                Step::Ask(index)
            }
        }
    }

    pub fn note_failure(&mut self, index: usize, is_reply: bool) {
        self.failed |= 1 << index;
        self.has_error_reply |= is_reply;
    }
}

/// Keeps repeated queries to about a tenth of the answers, so that they cannot feed a flood.
pub struct Budget {
    tenths: AtomicU32,
}

impl Budget {
    const REPEAT: u32 = 10;
    const FULL: u32 = 32 * Self::REPEAT;

    pub fn new() -> Self {
        Self { tenths: Self::FULL.into() }
    }

    pub fn try_spend(&self) -> bool {
        self.tenths.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(Self::REPEAT)).is_ok()
    }

    /// A repeat that brought the answer was no waste, so it is paid back.
    pub fn note_answer(&self, was_repeated: bool) {
        let earned = 1 + u32::from(was_repeated) * Self::REPEAT;
        let add = |left: u32| (left < Self::FULL).then(|| Self::FULL.min(left + earned));
        let _ = self.tenths.fetch_update(Relaxed, Relaxed, add);
    }
}

#[cfg(test)]
mod tests {
    use Standing::{Down, Late, Up};
    use Step::{Ask, GiveUp, Listen, Repeat};

    use super::*;

    #[test]
    fn silence_moves_on_to_healthy_upstreams_in_order_and_then_repeats() {
        for (standings, want) in [
            ([Up, Up], [Ask(0), Ask(1), Repeat(0)]),
            ([Up, Down], [Ask(0), Repeat(0), Repeat(0)]),
            ([Late, Up], [Ask(1), Repeat(1), Repeat(1)]),
            ([Down, Down], [Ask(0), Ask(1), Repeat(0)]),
        ] {
            let mut tried = Tried::default();
            assert_eq!([(); 3].map(|()| tried.next(standings.into_iter())), want, "{standings:?}");
        }
    }

    #[test]
    fn an_error_reply_waits_only_for_a_healthy_upstream() {
        for (second, want) in [(Up, [Ask(1), Listen]), (Down, [GiveUp, GiveUp])] {
            let mut tried = Tried::default();
            assert_eq!(tried.next([Up, second].into_iter()), Ask(0));
            tried.note_failure(0, true);
            assert_eq!([(); 2].map(|()| tried.next([Up, second].into_iter())), want);
        }
    }

    #[test]
    fn repeats_are_earned_by_answers() {
        let budget = Budget::new();
        let spend_all = || std::iter::from_fn(|| budget.try_spend().then_some(())).count();
        assert_eq!(spend_all(), 32);
        (0..50).for_each(|_| budget.note_answer(false));
        assert_eq!(spend_all(), 5);
        (0..1000).for_each(|_| budget.note_answer(true));
        assert_eq!(spend_all(), 32);
    }
}
