//! The time that TTLs count in, since the Unix epoch.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

pub struct Clock {
    started_at: Duration,
    uptime: Uptime,
}

enum Uptime {
    /// Counted by the kernel, from this time since boot.
    Since(Duration),
    SetByHand(Mutex<Duration>),
}

impl Clock {
    /// Unix time now, plus the time since. It never steps with the wall clock, and it goes on while
    /// the machine is suspended.
    pub fn start() -> Self {
        let started_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { started_at, uptime: Uptime::Since(time_since_boot()) }
    }

    /// A clock that only [`advance_to`](Self::advance_to) moves.
    pub fn stopped_at(now: Duration) -> Self {
        Self { started_at: now, uptime: Uptime::SetByHand(Mutex::default()) }
    }

    /// Moves a stopped clock, though never back.
    pub fn advance_to(&self, now: Duration) {
        if let Uptime::SetByHand(uptime) = &self.uptime {
            let mut uptime = uptime.lock().expect("nothing panics under this lock");
            *uptime = now.saturating_sub(self.started_at).max(*uptime);
        }
    }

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
        match &self.uptime {
            Uptime::Since(start) => time_since_boot() - *start,
            Uptime::SetByHand(uptime) => *uptime.lock().expect("nothing panics under this lock"),
        }
    }
}

#[inline]
fn time_since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("the time since boot is positive")
}
