//! Keeps a core awake between requests that follow one another closely.
//!
//! Waking a sleeping core can take longer than all the rest of a round trip. So after two requests
//! that came within a short window of each other, the core polls its sockets until that window has
//! passed without one. An idle core sleeps.

use std::cell::Cell;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Notify;

use crate::shards::Clock;
use crate::sizing::Polling;

/// After this much polling, the core checks how much of that time went to other threads.
const SAMPLE: Duration = Duration::from_millis(2);

/// A core that has found its CPU shared does not poll for a pause, which doubles each time.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

pub struct BusyPoll {
    settings: Polling,
    last_turn_ended: Cell<Duration>,
    /// Polling does not begin before this time. It is the end of time while the core polls.
    resting_until: Cell<Duration>,
    begin: Notify,
}

impl BusyPoll {
    pub fn new(settings: Polling) -> Self {
        let (last_turn_ended, resting_until, begin) = Default::default();
        Self { settings, last_turn_ended, resting_until, begin }
    }

    /// Call it for each turn in which a connection read requests.
    #[inline]
    pub fn note_turn(&self, started: Duration, ended: Duration) {
        let previous = self.last_turn_ended.replace(ended);
        if started >= self.resting_until.get() && started < previous + self.settings.window {
            self.resting_until.set(Duration::MAX);
            self.begin.notify_one();
        }
    }

    /// A runtime with a task that is ready to run looks at its sockets without sleeping.
    pub async fn run(&self, clock: &Clock) {
        let mut share = CpuShare::default();
        loop {
            self.begin.notified().await;
            let (mut since, mut pause) = (Reading::take(clock), None);
            while pause.is_none() && clock.now() < self.last_turn_ended.get() + self.settings.window
            {
                tokio::task::yield_now().await;
                if self.settings.only_on_own_cpu {
                    // Any other thread that wants the CPU gets it now, and so shows in the sample.
                    std::thread::yield_now();
                    if clock.now() >= since.wall + SAMPLE {
                        pause = share.add(&mut since, clock);
                    }
                }
            }
            let pause = pause.or_else(|| share.add(&mut since, clock));
            let pause = pause.filter(|_| self.settings.only_on_own_cpu);
            self.resting_until.set(clock.now() + pause.unwrap_or_default());
        }
    }
}

#[derive(Clone, Copy)]
struct Reading {
    wall: Duration,
    cpu: Duration,
}

impl Reading {
    fn take(clock: &Clock) -> Self {
        let cpu = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
        Self { wall: clock.now(), cpu }
    }
}

/// Finds out whether other threads use the core's CPU. A polling thread never sleeps, so any time
/// that it does not get has gone to them.
#[derive(Default)]
struct CpuShare {
    polled: Duration,
    ran: Duration,
    last_pause: Duration,
}

impl CpuShare {
    /// Counts the polling since a reading, which it renews. Returns a pause if the CPU is shared.
    fn add(&mut self, since: &mut Reading, clock: &Clock) -> Option<Duration> {
        let before = std::mem::replace(since, Reading::take(clock));
        self.judge(since.wall.saturating_sub(before.wall), since.cpu.saturating_sub(before.cpu))
    }

    fn judge(&mut self, polled: Duration, ran: Duration) -> Option<Duration> {
        (self.polled, self.ran) = (self.polled + polled, self.ran + ran);
        if self.polled < SAMPLE {
            return None;
        }
        let is_shared = std::mem::take(&mut self.ran) < std::mem::take(&mut self.polled) * 7 / 8;
        self.last_pause = match is_shared {
            true => (self.last_pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE),
            false => self.last_pause / 2,
        };
        is_shared.then_some(self.last_pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_begins_only_after_a_short_gap_and_never_without_a_window() {
        let micros = Duration::from_micros;
        for (window, gap, begins) in [(100, 99, true), (100, 100, false), (0, 0, false)] {
            let poll = BusyPoll::new(Polling { window: micros(window), only_on_own_cpu: true });
            poll.note_turn(micros(5000), micros(5010));
            poll.note_turn(micros(5010 + gap), micros(6000));
            assert_eq!(poll.resting_until.get() == Duration::MAX, begins, "{window} {gap}");
        }
    }

    #[test]
    fn a_shared_cpu_pauses_the_polling_for_longer_each_time() {
        let mut share = CpuShare::default();
        assert_eq!(share.judge(SAMPLE / 2, Duration::ZERO), None);
        assert_eq!(share.judge(SAMPLE / 2, SAMPLE / 2), Some(FIRST_PAUSE));
        assert_eq!(share.judge(SAMPLE, SAMPLE / 2), Some(FIRST_PAUSE * 2));
        assert_eq!(share.judge(SAMPLE, SAMPLE), None);
        let pauses = [(); 20].map(|()| share.judge(SAMPLE, Duration::ZERO));
        assert_eq!(pauses[19], Some(LONGEST_PAUSE));
    }
}
