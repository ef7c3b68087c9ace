//! The client's standing with one run of one node: it follows the node's purge log, and hands the
//! node the purges that it lacks. A session ends with its connection.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pith_protocol::route::NodeId;
use pith_protocol::{Generation, NodeInfo, PurgePage, Reply, Request};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::node_clock::NodeClock;
use super::node_purges::NodePurges;
use super::purges::Purges;
use crate::connection::{Calls, Endpoint, Greeting};
use crate::error::Error;

/// A purge's maker usually reaches every node by itself. Waiting for up to this long spares a node
/// a copy from each client.
const HAND_OVER_DELAY: Duration = Duration::from_millis(40);

const MAX_PAGES: usize = 256;

pub struct Session {
    pub endpoint: Endpoint,
    pub id: NodeId,
    pub info: NodeInfo<String>,
    pub shards: u16,
    /// The connection that the session runs on. It also takes any call that has no other.
    pub control: Arc<Calls>,
    pub clock: NodeClock,
    pub ended: CancellationToken,
    purges: Arc<Purges>,
    node_purges: Mutex<NodePurges>,
    advanced: Notify,
    /// The client's generation and the node's after each recent page of the log, oldest first.
    pages: Mutex<VecDeque<(Generation, Generation)>>,
    heard: AtomicU64,
    applied: AtomicU64,
}

impl Session {
    pub fn new(endpoint: &Endpoint, greeting: Greeting, purges: &Arc<Purges>) -> Self {
        let Greeting { shards, info } = greeting;
        Self {
            id: NodeId::of(&info.name.clone().unwrap_or_else(|| endpoint.address.to_string())),
            control: Calls::new(endpoint),
            clock: NodeClock::new(info.unix_millis, Instant::now()),
            ended: CancellationToken::new(),
            purges: Arc::clone(purges),
            node_purges: Mutex::default(),
            advanced: Notify::new(),
            pages: Mutex::default(),
            heard: 0.into(),
            applied: 0.into(),
            endpoint: endpoint.clone(),
            shards,
            info,
        }
    }

    #[inline]
    pub fn is_answering(&self) -> bool {
        self.control.is_usable()
    }

    /// The node's generation, as far as the client has heard its purges.
    #[inline]
    pub fn heard(&self) -> Generation {
        Generation(self.heard.load(SeqCst))
    }

    /// The client's generation, as far as the node has applied its purges. What a later one covers
    /// must not be taken from this node.
    #[inline]
    pub fn applied(&self) -> Generation {
        Generation(self.applied.load(SeqCst))
    }

    /// The node's generation, as far as the client's followers have finished with its purges. If
    /// that is too long ago, it is one that no node accepts.
    pub fn finished(&self) -> Generation {
        let (finished, pages) = (self.purges.finished(), lock(&self.pages));
        pages
            .iter()
            .rfind(|(ours, _)| *ours <= finished)
            .map_or(Generation(u64::MAX), |page| page.1)
    }

    /// Reads the whole log. Nothing that the node holds is used before this has returned.
    pub async fn hear_log(&self) -> Result<(), Error> {
        while self.hear_page().await? > self.heard() {}
        Ok(())
    }

    pub async fn follow_log(&self) -> Result<Infallible, Error> {
        loop {
            self.hear_page().await?;
        }
    }

    pub async fn hand_over_purges(&self) -> Result<Infallible, Error> {
        loop {
            let (records, through) =
                self.purges.read_log(|log| lock(&self.node_purges).lacking(log));
            let apply =
                |record| self.control.submit_slow(&Request::ApplyPurge { record, wait: false });
            let calls: Vec<_> = records.iter().map(|record| apply(record.as_record())).collect();
            for call in calls {
                let mut call = call?;
                let received = self.endpoint.within(self.endpoint.patience(), call.reply()).await?;
                received.done(&self.endpoint.address)?;
            }
            let applied = self.advance(through);
            if applied == self.purges.latest() {
                self.purges.grown_past(applied).await;
                sleep(HAND_OVER_DELAY.mul_f64(fastrand::f64())).await;
            }
        }
    }

    /// Returns once the node has every purge that the client knows of now.
    pub async fn caught_up(&self) -> Result<(), Error> {
        let wanted = self.purges.latest();
        loop {
            let advanced = self.advanced.notified();
            if self.applied() >= wanted {
                return Ok(());
            }
            if self.ended.run_until_cancelled(advanced).await.is_none() {
                return Err(self.failure());
            }
        }
    }

    /// Why it is not answering.
    pub fn failure(&self) -> Error {
        self.control.failure().unwrap_or_else(|| Error::timeout(&self.endpoint.address))
    }

    /// Returns the node's generation.
    async fn hear_page(&self) -> Result<Generation, Error> {
        let (node, limit) =
            (&self.endpoint.address, PurgePage::LONGEST_WAIT + self.endpoint.patience());
        let mut call = self.control.submit_slow(&Request::FollowPurges { after: self.heard() })?;
        let received = self.endpoint.within(limit, call.reply()).await?;
        let Reply::Purges(page) = received.reply(node)? else {
            return Err(Error::unexpected_reply(node));
        };
        self.clock.adjust(page.unix_millis, Instant::now());
        for record in page.records {
            self.purges.hear(record);
            lock(&self.node_purges).note(record);
        }
        if page.through != self.heard() {
            let mut pages = lock(&self.pages);
            if pages.len() == MAX_PAGES {
                pages.pop_front();
            }
            pages.push_back((self.purges.latest(), page.through));
        }
        // Only now, since a store that names this generation relies on the client's own check.
        self.heard.store(page.through.0, SeqCst);
        self.advance(Generation(0));
        Ok(page.latest)
    }

    fn advance(&self, confirmed: Generation) -> Generation {
        let applied = self.purges.read_log(|log| lock(&self.node_purges).advance(log, confirmed));
        self.applied.store(applied.0, SeqCst);
        self.advanced.notify_waiters();
        applied
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
