//! The time that TTLs count in: Unix time at start, plus the time since.
//!
//! It never steps with the wall clock, and it goes on while the machine is suspended.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

pub struct Clock {
    started_at: Duration,
    boot_time_at_start: Duration,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            started_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            boot_time_at_start: boot_time(),
        }
    }

    /// Since the Unix epoch.
    #[inline]
    pub fn now(&self) -> Duration {
        self.started_at + self.uptime()
    }

    /// As shards take it.
    #[inline]
    pub fn seconds(&self) -> u32 {
        self.now().as_secs() as u32
    }

    #[inline]
    pub fn uptime(&self) -> Duration {
        boot_time() - self.boot_time_at_start
    }
}

#[inline]
fn boot_time() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("the time since boot is positive")
}
