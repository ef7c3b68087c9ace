//! Whether one upstream is answering.
//!
//! Silence about one name says nothing, since that name's own servers may be down. It only raises a
//! doubt, and a probe settles it. Any reply at all, to a probe or to a query, shows health.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use tokio::sync::Notify;

/// Upstreams are preferred in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Up,
    /// A probe is overdue.
    Late,
    Down,
}

#[derive(Default)]
pub struct Health {
    standing: AtomicU8,
    replies: AtomicU64,
    doubt: Notify,
}

/// How many replies had come at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heard(u64);

impl Health {
    pub fn standing(&self) -> Standing {
        [Standing::Up, Standing::Late, Standing::Down][usize::from(self.standing.load(Relaxed))]
    }

    pub fn heard(&self) -> Heard {
        Heard(self.replies.load(Relaxed))
    }

    /// Returns whether it was down until now.
    pub fn note_reply(&self) -> bool {
        self.replies.fetch_add(1, Relaxed);
        self.standing() != Standing::Up
            && self.standing.swap(Standing::Up as u8, Relaxed) == Standing::Down as u8
    }

    /// Returns whether that is a change. Probes follow until it replies again.
    pub fn lower_to(&self, standing: Standing) -> bool {
        let is_change = self.standing.fetch_max(standing as u8, Relaxed) < standing as u8;
        if is_change {
            self.doubt.notify_one();
        }
        is_change
    }

    /// Asks for a probe, unless there has been a reply since then.
    pub fn doubt_if_silent_since(&self, then: Heard) {
        if self.heard() == then {
            self.doubt.notify_one();
        }
    }

    pub async fn doubted(&self) {
        self.doubt.notified().await;
    }
}
