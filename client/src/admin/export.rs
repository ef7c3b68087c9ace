//! Reads a namespace's fresh answers, node by node.

use std::sync::Arc;

use bytes::Bytes;
use pith_protocol::{Reply, Request};

use super::connection::AdminConnection;
use crate::client::Client;
use crate::error::Error;
use crate::tier::Member;

/// An export that is under way. An answer that is kept at both of its homes comes twice.
pub struct Export {
    namespace: u32,
    /// The nodes that are not finished, the current one last.
    members: Vec<Arc<Member>>,
    current: Option<(AdminConnection, u64)>,
}

impl Client {
    /// Starts reading a namespace's fresh answers from every node.
    pub fn export(&self, namespace: u32) -> Result<Export, Error> {
        if let Some((_, error)) = self.tier().unresolved().into_iter().next() {
            return Err(error);
        }
        let members = self.tier().members().into_iter().rev().collect();
        Ok(Export { namespace, members, current: None })
    }
}

impl Export {
    /// The next part of a message file, or `None` after the last.
    pub async fn next_part(&mut self) -> Result<Option<Bytes>, Error> {
        let (mut connection, cursor) = match (self.current.take(), self.members.last()) {
            (Some(current), _) => current,
            (None, Some(member)) => (AdminConnection::open_purged(member).await?, 0),
            (None, None) => return Ok(None),
        };
        let received =
            connection.ask(Request::Export { namespace: self.namespace, cursor }).await?;
        let (cursor, len) = connection.read(&received, |reply| match reply {
            Reply::Entries { cursor, messages } => Some((cursor, messages.len())),
            _ => None,
        })?;
        match cursor {
            0 => drop(self.members.pop()),
            _ => self.current = Some((connection, cursor)),
        }
        Ok(Some(received.into_tail(len)))
    }
}
