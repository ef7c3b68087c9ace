//! One server as the client sees it: its connections, and whether it is answering.

use std::convert::Infallible;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use pith_protocol::route::{NodeId, Route};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::Error;
use crate::calls::Calls;
use crate::connection::Connection;
use crate::wire::Endpoint;

pub struct Node {
    pub id: NodeId,
    pub endpoint: Endpoint,
    health: Arc<Health>,
    /// Each opens with its first call.
    connections: Box<[OnceLock<Running>]>,
    runtime: Handle,
}

struct Running {
    calls: Arc<Calls>,
    task: JoinHandle<Infallible>,
}

/// What the connections to a node learn for one another.
pub struct Health {
    /// Why the node counts as down, until it next answers.
    failure: ArcSwapOption<Error>,
    shards: AtomicU16,
}

impl Node {
    /// Needs a tokio runtime, on which the connections will run.
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            id: NodeId::of(&endpoint.address.to_string()),
            health: Arc::new(Health { failure: ArcSwapOption::empty(), shards: AtomicU16::new(1) }),
            connections: (0..endpoint.config.connections_per_node)
                .map(|_| OnceLock::new())
                .collect(),
            runtime: Handle::current(),
            endpoint,
        }
    }

    /// The connection for a name. Past the cap on connections, shards share them.
    #[inline]
    pub fn connection(&self, route: Route) -> Result<&Arc<Calls>, Error> {
        if let Some(failure) = &*self.health.failure.load() {
            return Err(Error::clone(failure));
        }
        let index = route.shard(self.health.shards.load(Relaxed).into()) % self.connections.len();
        let calls = self.open(index);
        Ok(if calls.is_turned_away.load(Relaxed) { self.open(0) } else { calls })
    }

    #[inline]
    fn open(&self, index: usize) -> &Arc<Calls> {
        let running = self.connections[index].get_or_init(|| {
            let (endpoint, health) = (self.endpoint.clone(), Arc::clone(&self.health));
            let calls = Calls::new(endpoint.address);
            let connection =
                Connection { endpoint, shard: index as u16, calls: Arc::clone(&calls), health };
            Running { calls, task: self.runtime.spawn(connection.run()) }
        });
        &running.calls
    }

    pub fn opened(&self) -> impl Iterator<Item = &Arc<Calls>> {
        self.connections.iter().filter_map(|running| Some(&running.get()?.calls))
    }

    pub fn is_up(&self) -> bool {
        self.health.failure.load().is_none()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Health {
    pub fn set_shards(&self, shards: u16) {
        self.shards.store(shards, Relaxed);
    }

    #[inline]
    pub fn mark_up(&self) {
        if self.failure.load().is_some() {
            self.failure.store(None);
        }
    }

    pub fn mark_down(&self, error: &Error) {
        self.failure.store(Some(Arc::new(error.clone())));
    }
}
