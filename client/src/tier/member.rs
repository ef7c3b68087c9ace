//! One address in the list of nodes. Its task keeps a session with whichever node is there, and
//! logs when that fails and returns.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pith_protocol::Hello;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use super::purges::Purges;
use super::session::Session;
use crate::connection::{Backoff, CloseOnDrop, Endpoint, carry};
use crate::error::Error;

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(400);

/// A node that keeps failing and returning is logged, and retried at once, no more often than this.
const STEADY: Duration = Duration::from_secs(1);

/// Counts the sessions that have begun and ended, and the members that have come and gone.
#[derive(Default)]
pub struct Changes {
    count: AtomicU64,
    pub happened: Notify,
}

pub struct Member {
    pub endpoint: Endpoint,
    status: watch::Receiver<Status>,
    retry_now: Arc<Notify>,
    task: AbortHandle,
}

struct Status {
    session: Result<Arc<Session>, Error>,
    stage: Stage,
    /// The name that the node last gave.
    name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Dialing,
    HearingLog,
    Settled,
}

/// What the log last said about the node.
struct Logged {
    failure: Option<Error>,
    at: Instant,
}

struct Keeper {
    endpoint: Endpoint,
    purges: Arc<Purges>,
    changes: Arc<Changes>,
    status: watch::Sender<Status>,
    retry_now: Arc<Notify>,
}

impl Changes {
    #[inline]
    pub fn count(&self) -> u64 {
        self.count.load(SeqCst)
    }

    pub fn note(&self) {
        self.count.fetch_add(1, SeqCst);
        self.happened.notify_one();
    }
}

impl Member {
    pub fn start(
        endpoint: Endpoint,
        purges: Arc<Purges>,
        changes: Arc<Changes>,
        runtime: &Handle,
    ) -> Self {
        let session = Err(Error::timeout(&endpoint.address));
        let (sender, status) =
            watch::channel(Status { session, stage: Stage::Dialing, name: None });
        let retry_now = Arc::new(Notify::new());
        let keeper = Keeper {
            endpoint: endpoint.clone(),
            purges,
            changes,
            status: sender,
            retry_now: Arc::clone(&retry_now),
        };
        Self { endpoint, status, retry_now, task: runtime.spawn(keeper.run()).abort_handle() }
    }

    /// The session, which may be failing, or why there is none.
    pub fn session(&self) -> Result<Arc<Session>, Error> {
        self.status.borrow().session.clone()
    }

    pub fn name(&self) -> Option<String> {
        self.status.borrow().name.clone()
    }

    pub fn health(&self) -> Result<(), Error> {
        self.session()?.control.failure().map_or(Ok(()), Err)
    }

    /// Returns once the node's purge log has been heard, or the node has not answered in `limit`.
    pub async fn heard_out(&self, limit: Duration) {
        let mut status = self.status.clone();
        let _ = timeout(limit, status.wait_for(|status| status.stage != Stage::Dialing)).await;
        let _ = status.wait_for(|status| status.stage != Stage::HearingLog).await;
    }

    /// The session, after one more try if there is none.
    pub async fn session_now(&self) -> Result<Arc<Session>, Error> {
        let mut status = self.status.clone();
        if status.borrow_and_update().session.is_err() {
            self.retry_now.notify_waiters();
            while status.changed().await.is_ok() && status.borrow().stage != Stage::Settled {}
        }
        self.session()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Keeper {
    async fn run(self) {
        let new_backoff = || Backoff::new(FIRST_RETRY, LAST_RETRY);
        let (mut backoff, mut logged) = (new_backoff(), None);
        loop {
            let began = Instant::now();
            let Err(error) = self.hold_session(&mut logged).await;
            self.log(&mut logged, Some(&error));
            let was_up = self.status.borrow().session.is_ok();
            if was_up && began.elapsed() >= STEADY {
                backoff = new_backoff();
            }
            let retry_now = self.retry_now.notified();
            self.settle(Err(error));
            let _ = timeout(backoff.next_wait(), retry_now).await;
            self.status.send_modify(|status| status.stage = Stage::Dialing);
        }
    }

    async fn hold_session(&self, logged: &mut Option<Logged>) -> Result<Infallible, Error> {
        let shard = if self.endpoint.config.is_operator { Hello::OPERATOR_SHARD } else { 0 };
        let (wire, greeting) = self.endpoint.open(shard).await?;
        let session = Arc::new(Session::new(&self.endpoint, greeting, &self.purges));
        let _ending = session.ended.clone().drop_guard();
        let _closing = CloseOnDrop(Arc::clone(&session.control));
        self.status.send_modify(|status| {
            (status.stage, status.name) = (Stage::HearingLog, session.info.name.clone());
        });
        let attend = async {
            session.hear_log().await?;
            self.settle(Ok(Arc::clone(&session)));
            tokio::select! {
                biased;
                ended = session.follow_log() => ended,
                ended = session.hand_over_purges() => ended,
                never = self.log_health(&session, logged) => match never {},
            }
        };
        // A task of its own, so that the calls which share this connection poll nothing else.
        let control = Arc::clone(&session.control);
        let mut traffic = tokio::task::JoinSet::new();
        traffic.spawn(async move { carry(wire, &control, None).await });
        attend.await
    }

    async fn log_health(&self, session: &Session, logged: &mut Option<Logged>) -> Infallible {
        loop {
            self.log(logged, session.control.failure().as_ref());
            sleep(STEADY).await;
            if logged.as_ref().is_some_and(|last| last.failure.is_none() == session.is_answering())
            {
                session.control.changed.notified().await;
            }
        }
    }

    fn log(&self, logged: &mut Option<Logged>, failure: Option<&Error>) {
        let (node, name) = (&self.endpoint.address, self.status.borrow().name.clone());
        match (logged.as_ref().map(|last| (&last.failure, last.at.elapsed())), failure) {
            (None, None) => tracing::info!(%node, name, "node joined"),
            (Some((Some(_), _)), None) => tracing::info!(%node, name, "node returned"),
            (None | Some((None, _)), Some(error)) => {
                tracing::warn!(%node, name, "node failed: {error}")
            }
            // It may be back, but with a token or certificate that does not fit.
            (Some((Some(last), age)), Some(error)) if last != error && age >= STEADY => {
                tracing::warn!(%node, name, "node is still not in use: {error}");
            }
            _ => return,
        }
        *logged = Some(Logged { failure: failure.cloned(), at: Instant::now() });
    }

    fn settle(&self, session: Result<Arc<Session>, Error>) {
        // Counted under the lock, so that whoever sees the new status also sees the count.
        self.status.send_modify(|status| {
            if status.session.is_ok() || session.is_ok() {
                self.changes.note();
            }
            (status.session, status.stage) = (session, Stage::Settled);
        });
    }
}
