//! One client's connections to one node: one for each shard, as far as the node has room.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pith_protocol::Request;
use pith_protocol::route::Route;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::connection::{Backoff, Calls, CloseOnDrop, Wire, carry};
use crate::error::Error;
use crate::tier::Session;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(30);

pub struct NodeConnections {
    pub session: Arc<Session>,
    /// Each opens with its first call.
    by_shard: Box<[OnceLock<ShardConnection>]>,
    /// Whether shard 0's calls go on the session's connection, which they do for one client.
    owns_control: bool,
    runtime: Handle,
}

/// A connection that the client can do without: the session's own takes its calls when it fails.
struct ShardConnection {
    calls: Arc<Calls>,
    has_opened: Arc<AtomicBool>,
    task: AbortHandle,
}

impl NodeConnections {
    pub fn new(session: Arc<Session>, owns_control: bool, runtime: Handle) -> Self {
        let count = session.endpoint.config.connections_per_node.min(session.shards.into());
        Self {
            by_shard: (0..count).map(|_| OnceLock::new()).collect(),
            session,
            owns_control,
            runtime,
        }
    }

    /// The connection for a call. One that is still opening fails its calls if that takes long.
    #[inline]
    pub fn connection(&self, route: Route) -> &Arc<Calls> {
        self.usable_for(route).map_or(&self.session.control, |own| &own.calls)
    }

    /// The connection for a request that nobody would send again.
    #[inline]
    pub fn open_connection(&self, route: Route) -> &Arc<Calls> {
        let own = self.usable_for(route).filter(|own| own.has_opened.load(Relaxed));
        own.map_or(&self.session.control, |own| &own.calls)
    }

    pub fn usable_connections(&self) -> impl Iterator<Item = &Arc<Calls>> {
        let by_shard = self.by_shard.iter().filter_map(|own| Some(&own.get()?.calls));
        by_shard.chain([&self.session.control]).filter(|calls| calls.is_usable())
    }

    #[inline]
    fn usable_for(&self, route: Route) -> Option<&ShardConnection> {
        let index = route.shard(self.session.shards.into()) % self.by_shard.len();
        if index == 0 && self.owns_control {
            return None;
        }
        let own = self.by_shard[index].get_or_init(|| self.start(index as u16));
        Some(own).filter(|own| own.calls.is_usable())
    }

    #[cold]
    fn start(&self, shard: u16) -> ShardConnection {
        let (session, has_opened) = (Arc::clone(&self.session), Arc::new(AtomicBool::new(false)));
        let calls = Calls::new(&session.endpoint);
        let (closing, opened) = (CloseOnDrop(Arc::clone(&calls)), Arc::clone(&has_opened));
        let task = self.runtime.spawn(async move {
            let closing = closing;
            session.ended.run_until_cancelled(keep_open(&session, shard, &closing.0, &opened)).await
        });
        ShardConnection { calls, has_opened, task: task.abort_handle() }
    }
}

impl Drop for ShardConnection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn keep_open(
    session: &Session,
    shard: u16,
    calls: &Calls,
    has_opened: &AtomicBool,
) -> Infallible {
    let mut backoff = Backoff::new(FIRST_RETRY, LAST_RETRY);
    loop {
        let mut opening = pin!(open(session, shard));
        let opened = match timeout(session.endpoint.config.deadline / 4, &mut opening).await {
            Ok(opened) => opened,
            Err(_) => {
                calls.close(Error::unreachable(&calls.node, "the connection is slow to open"));
                opening.await
            }
        };
        match opened {
            Ok(wire) => {
                backoff = Backoff::new(FIRST_RETRY, LAST_RETRY);
                calls.reopen();
                has_opened.store(true, Relaxed);
                // What was sent on the session's connection meanwhile must not be overtaken.
                if let Ok(mut ping) = session.control.submit(&Request::Ping, None) {
                    let _ = ping.reply().await;
                }
                carry(wire, calls, Some(&session.control)).await;
            }
            Err(error) => calls.close(error),
        }
        sleep(backoff.next_wait()).await;
    }
}

async fn open(session: &Session, shard: u16) -> Result<Wire, Error> {
    let (wire, greeting) = session.endpoint.open(shard).await?;
    let (info, node) = (greeting.info, &session.endpoint.address);
    if info.incarnation != session.info.incarnation {
        return Err(Error::unreachable(node, "it has restarted"));
    }
    // The last quarter of a node's places is left to clients that have no connection at all.
    if info.connections > info.max_connections - info.max_connections / 4 {
        return Err(Error::unreachable(node, "it has few places left for connections"));
    }
    Ok(wire)
}
