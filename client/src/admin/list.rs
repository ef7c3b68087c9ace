//! Reads, from every node, the entries that a purge would remove.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use pith_protocol::{ListPage, ListedEntry, Purge, PurgeBuf, Reply, Request};

use super::connection::AdminConnection;
use super::every_node::NodeResult;
use crate::client::Client;
use crate::error::Error;
use crate::tier::Member;

/// A list that is under way. No request is open between calls, so its reader may be slow.
pub struct Listing {
    target: PurgeBuf,
    unresolved: Vec<NodeResult<ListPart>>,
    walks: Vec<Walk>,
}

/// One node's next entries, of which there may be none.
#[derive(Clone, Debug)]
pub struct ListPart {
    /// How many entries the node has looked at so far.
    pub visited: u64,
    /// How many it holds.
    pub held: u64,
    entries: Bytes,
}

/// How far the list is on one node.
struct Walk {
    member: Arc<Member>,
    connection: Option<AdminConnection>,
    /// `None` once the node has finished or failed.
    cursor: Option<u64>,
    visited: u64,
}

impl Client {
    /// Starts listing what a purge would remove: answers in every namespace and Redis entries in
    /// every database, stale ones too.
    pub fn list(&self, target: Purge<'_>) -> Listing {
        let walk = |member| Walk { member, connection: None, cursor: Some(0), visited: 0 };
        Listing {
            target: target.to_buf(),
            unresolved: self.label(&[], Vec::new()),
            walks: self.tier().members().into_iter().map(walk).collect(),
        }
    }
}

impl Listing {
    /// A part from each node that has more, or `None` after the last. A node that fails is not
    /// asked again, and the others go on.
    pub async fn next_parts(&mut self) -> Option<Vec<NodeResult<ListPart>>> {
        let target = self.target.as_purge();
        let steps = self.walks.iter_mut().filter_map(|walk| {
            let (cursor, node) = (walk.cursor.take()?, walk.member.endpoint.address.to_string());
            Some(async move { NodeResult { node, result: walk.step(target, cursor).await } })
        });
        let mut parts = join_all(steps).await;
        parts.append(&mut self.unresolved);
        Some(parts).filter(|parts| !parts.is_empty())
    }
}

impl ListPart {
    pub fn entries(&self) -> impl Iterator<Item = ListedEntry<'_>> {
        ListedEntry::all_in(&self.entries)
    }
}

impl Walk {
    async fn step(&mut self, target: Purge<'_>, cursor: u64) -> Result<ListPart, Error> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => AdminConnection::open_purged(&self.member).await?,
        };
        let received = connection.ask(Request::List { target, cursor }).await?;
        let ListPage { cursor, visited, held, entries } = connection.read(&received, |reply| {
            if let Reply::Listed(page) = reply { Some(page) } else { None }
        })?;
        if cursor != 0 {
            (self.connection, self.cursor) = (Some(connection), Some(cursor));
        }
        self.visited += u64::from(visited);
        let len = entries.len();
        Ok(ListPart { visited: self.visited, held, entries: received.into_tail(len) })
    }
}
