//! With two copies, repeats hits at the second home. That keeps the second copy of a popular entry
//! from being evicted as unused, and restores one that is missing.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::entry::{Held, Subject, SubjectBuf};
use super::failover::{Asked, Reading};
use crate::routes::Router;

/// So many recent hits are remembered, and are not repeated.
const REMEMBERED: usize = 4096;
const REMEMBERED_SECONDS: u64 = 8;

/// While so many wait for a second home's reply, further hits are not repeated.
const MAX_UNDER_WAY: usize = 1024;

pub struct Mirror {
    recent: Box<[AtomicU32]>,
    started_at: Instant,
    checks: mpsc::Sender<Check>,
}

struct Check {
    asked: Asked<'static>,
    subject: SubjectBuf,
    held: Held,
    reading: Reading,
}

impl Mirror {
    pub fn start(router: &Arc<Router>) -> Self {
        let (checks, queue) = mpsc::channel(MAX_UNDER_WAY);
        router.runtime.spawn(restore_missing(Arc::downgrade(router), queue));
        let recent = (0..REMEMBERED).map(|_| AtomicU32::new(0)).collect();
        Self { recent, started_at: Instant::now(), checks }
    }

    /// Notes a fresh hit at `first`.
    pub fn repeat(&self, router: &Router, subject: Subject<'_>, held: &Held, first: &Asked<'_>) {
        let period =
            (router.routes().version, self.started_at.elapsed().as_secs() / REMEMBERED_SECONDS);
        let hasher = foldhash::quality::FixedState::default();
        let hash = match subject {
            Subject::Answer(key) => hasher.hash_one((period, key)),
            Subject::Value(key) => hasher.hash_one((period, key.database, key.bytes)),
        };
        let (slot, tag) = (&self.recent[hash as usize % REMEMBERED], (hash >> 32) as u32);
        if slot.load(Relaxed) == tag {
            return;
        }
        if self.checks.capacity() > 0
            && let Some(second) = router.ask_other_home(subject, first.node)
        {
            slot.store(tag, Relaxed);
            self.check(subject, held, first, second);
        }
    }

    /// Copies a hit at `first` if the reply to `second` shows that the second home lacks it.
    pub fn check(
        &self,
        subject: Subject<'_>,
        held: &Held,
        first: &Asked<'_>,
        second: Asked<'static>,
    ) {
        if let Ok(place) = self.checks.try_reserve() {
            let (subject, held) = (subject.to_buf(), held.clone());
            place.send(Check { asked: second, subject, held, reading: first.reading() });
        }
    }
}

async fn restore_missing(router: Weak<Router>, mut queue: mpsc::Receiver<Check>) {
    while let Some(Check { mut asked, subject, held, reading }) = queue.recv().await {
        let Ok(received) = asked.call.reply().await else { continue };
        if let Ok(copy) = Held::read(received, &asked.call.calls.node)
            && copy.is_none_or(|copy| copy.is_stale)
            && let Some(router) = router.upgrade()
        {
            subject.with(|subject| router.copy(subject, &held, reading, asked.node));
        }
    }
}
