//! The calls that reach every node. Each has connections of its own, so lookups never wait for it.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use pith_protocol::{Purge, Purged, Reply, Request, Stats};
use tokio::time::timeout;

use crate::wire::{Endpoint, Received, Wire, unexpected};
use crate::{Client, Error};

/// One node's part of a call. A name that does not resolve stands for the nodes behind it.
#[derive(Clone, Debug)]
pub struct NodeResult<T> {
    pub node: String,
    pub result: Result<T, Error>,
}

/// An export that is under way.
pub struct Export {
    namespace: u32,
    /// The nodes that are not finished, the current one last.
    endpoints: Vec<Endpoint>,
    current: Option<(Wire, Duration, u64)>,
}

impl Client {
    /// Each node's round-trip time.
    pub async fn ping(&self) -> Vec<NodeResult<Duration>> {
        self.ask_all(Request::Ping, |reply, elapsed| (reply == Reply::Done).then_some(elapsed))
            .await
    }

    pub async fn stats(&self) -> Vec<NodeResult<Stats>> {
        self.ask_all(Request::Stats, |reply, _| {
            if let Reply::Stats(stats) = reply { Some(*stats) } else { None }
        })
        .await
    }

    /// Removes matching entries in every namespace. A node that failed may still serve them.
    pub async fn purge(&self, purge: Purge<'_>) -> Vec<NodeResult<Purged>> {
        self.ask_all(Request::Purge(purge), |reply, _| {
            if let Reply::Purged(purged) = reply { Some(purged) } else { None }
        })
        .await
    }

    /// Has each node save its snapshot.
    pub async fn snapshot(&self) -> Vec<NodeResult<()>> {
        self.ask_all(Request::Snapshot, |reply, _| (reply == Reply::Done).then_some(())).await
    }

    /// Starts reading a namespace's fresh answers from every node.
    pub fn export(&self, namespace: u32) -> Result<Export, Error> {
        let topology = self.0.topology.load();
        if let Some((_, error)) = topology.unresolved().next() {
            return Err(error.clone());
        }
        let endpoints = topology.nodes.iter().rev().map(|node| node.endpoint.clone()).collect();
        Ok(Export { namespace, endpoints, current: None })
    }

    async fn ask_all<T>(
        &self,
        request: Request<'_>,
        read: fn(Reply<'_>, Duration) -> Option<T>,
    ) -> Vec<NodeResult<T>> {
        let mut topology = self.0.topology.load_full();
        if topology.has_names() {
            // A purge must also reach a node that joined a moment ago.
            topology = topology.resolved(&self.0.config).await.into();
        }
        let asked = topology.nodes.iter().map(|node| ask_one(&node.endpoint, request, read));
        let mut results = join_all(asked).await;
        results.extend(
            topology.unresolved().map(|(server, error)| NodeResult {
                node: server.into(),
                result: Err(error.clone()),
            }),
        );
        results
    }
}

impl Export {
    /// The next part of a message file, or `None` after the last.
    pub async fn next_part(&mut self) -> Result<Option<Bytes>, Error> {
        let (mut wire, deadline, cursor) = match (self.current.take(), self.endpoints.last()) {
            (Some(current), _) => current,
            (None, Some(endpoint)) => (endpoint.open(0).await?.0, endpoint.patience(), 0),
            (None, None) => return Ok(None),
        };
        let received =
            ask_within(deadline, &mut wire, Request::Export { namespace: self.namespace, cursor })
                .await?;
        let Reply::Entries { cursor, messages } = received.reply(wire.node)? else {
            return Err(unexpected(wire.node));
        };
        match cursor {
            0 => drop(self.endpoints.pop()),
            _ => self.current = Some((wire, deadline, cursor)),
        }
        let len = messages.len();
        Ok(Some(received.into_tail(len)))
    }
}

async fn ask_one<T>(
    endpoint: &Endpoint,
    request: Request<'_>,
    read: fn(Reply<'_>, Duration) -> Option<T>,
) -> NodeResult<T> {
    let deadline = match request {
        Request::Purge(_) | Request::Snapshot => endpoint.config.job_deadline,
        _ => endpoint.patience(),
    };
    let result = async {
        let (mut wire, _) = endpoint.open(0).await?;
        let asked_at = Instant::now();
        let received = ask_within(deadline, &mut wire, request).await?;
        read(received.reply(wire.node)?, asked_at.elapsed()).ok_or_else(|| unexpected(wire.node))
    };
    NodeResult { node: endpoint.address.to_string(), result: result.await }
}

async fn ask_within(
    deadline: Duration,
    wire: &mut Wire,
    request: Request<'_>,
) -> Result<Received, Error> {
    let node = wire.node;
    timeout(deadline, wire.ask(request)).await.unwrap_or(Err(Error::Timeout { node }))
}
