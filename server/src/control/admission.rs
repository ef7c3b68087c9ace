//! How many connections may be open, and the count of those that the node has closed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::warn;

/// Beyond `--max-connections`, so that `pith` can reach a node that is full.
const OPERATOR_PLACES: usize = 8;

const WARNING_PAUSE: Duration = Duration::from_secs(10);

/// Room for one connection. Hold it until the connection closes.
pub type Place = OwnedSemaphorePermit;

pub struct Admission {
    pub limit: usize,
    places: Arc<Semaphore>,
    operator_places: Arc<Semaphore>,
    last_warning: Mutex<Option<Instant>>,
    rejected: AtomicU64,
    unauthorized: AtomicU64,
    shed: AtomicU64,
}

impl Admission {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            places: Arc::new(Semaphore::new(limit)),
            operator_places: Arc::new(Semaphore::new(OPERATOR_PLACES)),
            last_warning: Mutex::default(),
            rejected: 0.into(),
            unauthorized: 0.into(),
            shed: 0.into(),
        }
    }

    pub fn admit(&self) -> Option<Place> {
        Arc::clone(&self.places).try_acquire_owned().ok()
    }

    /// One of the places kept for operators' commands.
    pub fn admit_operator(&self) -> Option<Place> {
        Arc::clone(&self.operator_places).try_acquire_owned().ok()
    }

    /// How many places are taken, not counting those for operators.
    pub fn open(&self) -> usize {
        self.limit - self.places.available_permits()
    }

    /// Counts a connection that found no place, and logs it unless another was logged lately.
    pub fn note_rejected(&self) {
        let rejected = self.rejected.fetch_add(1, Relaxed) + 1;
        let mut last_warning = self.last_warning.lock().expect("nothing panics under this lock");
        if last_warning.is_none_or(|time| time.elapsed() >= WARNING_PAUSE) {
            *last_warning = Some(Instant::now());
            warn!(limit = self.limit, rejected, "turning connections away at --max-connections");
        }
    }

    /// Counts a wrong token or password.
    pub fn note_unauthorized(&self) {
        self.unauthorized.fetch_add(1, Relaxed);
    }

    /// Counts connections that were closed for holding memory that others needed.
    pub fn note_shed(&self, count: u64) {
        self.shed.fetch_add(count, Relaxed);
    }

    pub fn counters(&self) -> [(&'static str, u64); 5] {
        let operators = OPERATOR_PLACES - self.operator_places.available_permits();
        [
            ("connections", (self.open() + operators) as u64),
            ("connection_limit", self.limit as u64),
            ("connections_rejected", self.rejected.load(Relaxed)),
            ("connections_unauthorized", self.unauthorized.load(Relaxed)),
            ("connections_shed", self.shed.load(Relaxed)),
        ]
    }
}
