//! Carries times from the clock of the node that saved to that of the node that loads.
//!
//! Where the clocks disagree on how long the server was down, the longest time counts.

use std::fs;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::shards::Clock;

/// The clocks are read one after another, and that alone should not cost each entry a second.
const JITTER_MILLIS: i128 = 5;

/// One instant on three clocks, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    /// The clock that the entries' times count in.
    pub node: u64,
    pub wall: u64,
    pub since_boot: u64,
    /// Tells one boot from another. It is 0 if unknown.
    pub boot: u64,
}

impl Moment {
    pub(super) fn now(clock: &Clock) -> Self {
        let boot = fs::read("/proc/sys/kernel/random/boot_id").map_or(0, |id| xxh3_64(&id));
        let [node, wall, since_boot] = [
            clock.now(),
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default(),
        ]
        .map(|time| time.as_millis() as u64);
        Self { node, wall, since_boot, boot }
    }
}

/// The seconds to add to a saved time, if the time since the save can be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shift(pub Option<i128>);

impl Shift {
    pub fn between(saved: Moment, now: Moment) -> Self {
        let is_same_boot = saved.boot == now.boot && now.boot != 0;
        let by_boot = now.since_boot.checked_sub(saved.since_boot).filter(|_| is_same_boot);
        let by_wall = now.wall.checked_sub(saved.wall);
        // The wall clock may have been wrong at the save, and right when that node started.
        let down = by_wall.max(by_boot.or(now.wall.checked_sub(saved.node)));
        Self(down.map(|down| {
            let millis = i128::from(now.node) - i128::from(saved.node) - i128::from(down);
            (millis + JITTER_MILLIS).div_euclid(1000)
        }))
    }

    #[inline]
    pub fn apply(self, second: u32) -> Option<u32> {
        (i128::from(second) + self.0?).try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(node: u64, wall: u64, since_boot: u64, boot: u64) -> Moment {
        Moment { node: node * 1000, wall: wall * 1000, since_boot: since_boot * 1000, boot }
    }

    #[test]
    fn no_step_of_the_wall_clock_lengthens_a_ttl() {
        // Each entry has 300 s left at the save, and the server is down for 60 s.
        let cases = [
            ("no step", at(5000, 5000, 10, 1), at(5060, 5060, 70, 1), Some(240)),
            ("a reboot", at(5000, 5000, 10, 1), at(5060, 5060, 5, 2), Some(240)),
            ("back while up", at(5000, 4000, 10, 1), at(4060, 4060, 70, 1), Some(240)),
            ("back while up, reboot", at(5000, 4000, 10, 1), at(4060, 4060, 5, 2), Some(240)),
            ("on while up", at(5000, 6000, 10, 1), at(6060, 6060, 70, 1), Some(240)),
            ("on while up, undone", at(5000, 6000, 10, 1), at(5060, 5060, 5, 2), Some(240)),
            ("back while down", at(5000, 5000, 10, 1), at(4060, 4060, 70, 1), Some(240)),
            ("a little back while down", at(5000, 5000, 10, 1), at(5010, 5010, 70, 1), Some(240)),
            ("on while down", at(5000, 5000, 10, 1), at(5160, 5160, 70, 1), Some(140)),
            ("back while down, reboot", at(5000, 5000, 10, 1), at(4060, 4060, 70, 2), None),
            ("back, boots unknown", at(5000, 5000, 10, 0), at(4060, 4060, 70, 0), None),
        ];
        for (case, saved, now, want) in cases {
            let deadline = Shift::between(saved, now).apply(5300);
            assert_eq!(deadline.map(|second| u64::from(second) - now.node / 1000), want, "{case}");
        }
    }
}
