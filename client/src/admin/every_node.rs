//! Asks every node the same thing at once.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pith_protocol::{Reply, Request, Stats};
use tokio::time::Instant;

use super::connection::AdminConnection;
use crate::client::Client;
use crate::error::Error;
use crate::tier::Member;

/// One node's part of a call. A name that does not resolve stands for the nodes behind it.
#[derive(Clone, Debug)]
pub struct NodeResult<T> {
    /// Its address. [`Client::node_states`] has its name.
    pub node: String,
    pub result: Result<T, Error>,
}

impl Client {
    /// Each node's round-trip time. It is an error for a node to have the name of another.
    pub async fn ping(&self) -> Vec<NodeResult<Duration>> {
        self.on_every_node(async |member| {
            let mut connection = AdminConnection::open(&member).await?;
            let asked_at = Instant::now();
            connection.ask(Request::Ping).await?.done(&member.endpoint.address)?;
            match self.check_names() {
                Err(ref error @ Error::DuplicateName { ref second, .. })
                    if *second == member.endpoint.address =>
                {
                    Err(error.clone())
                }
                _ => Ok(asked_at.elapsed()),
            }
        })
        .await
    }

    pub async fn stats(&self) -> Vec<NodeResult<Stats>> {
        self.on_every_node(async |member| {
            let mut connection = AdminConnection::open(&member).await?;
            let received = connection.ask(Request::Stats).await?;
            connection.read(&received, |reply| {
                if let Reply::Stats(stats) = reply { Some(*stats) } else { None }
            })
        })
        .await
    }

    /// Has each node save its snapshot.
    pub async fn snapshot(&self) -> Vec<NodeResult<()>> {
        self.on_every_node(async |member| {
            let saved =
                AdminConnection::open(&member).await?.ask_for_job(Request::Snapshot).await?;
            saved.done(&member.endpoint.address)
        })
        .await
    }

    pub(super) async fn on_every_node<T, F: Future<Output = Result<T, Error>>>(
        &self,
        ask: impl Fn(Arc<Member>) -> F,
    ) -> Vec<NodeResult<T>> {
        self.tier().refresh().await;
        let members = self.tier().members();
        let results = join_all(members.iter().cloned().map(ask)).await;
        self.label(&members, results)
    }

    /// Pairs each result with its node, and adds the servers that stand for none.
    pub(super) fn label<T>(
        &self,
        members: &[Arc<Member>],
        results: Vec<Result<T, Error>>,
    ) -> Vec<NodeResult<T>> {
        let nodes = members.iter().map(|member| member.endpoint.address.to_string()).zip(results);
        let unresolved = self.tier().unresolved().into_iter();
        let unresolved = unresolved.map(|(server, error)| (server.to_string(), Err(error)));
        nodes.chain(unresolved).map(|(node, result)| NodeResult { node, result }).collect()
    }
}
