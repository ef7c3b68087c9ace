//! The native requests that concern every shard, and take longer than a batch.

use std::pin::Pin;
use std::sync::Arc;

use pith_cache::Stored;
use pith_protocol::{ErrorCode, Reply, Request, message_file};

use crate::connection::FLUSH_AT;
use crate::node::Node;
use crate::removal::{self, Removal};
use crate::snapshot;
use crate::walk::walk;

/// The reply to come, or `None` if the request is not such a job.
pub fn start(
    node: &Arc<Node>,
    request: Request<'_>,
    id: u32,
) -> Option<Pin<Box<dyn Future<Output = Vec<u8>>>>> {
    let node = Arc::clone(node);
    let encode = move |reply: anyhow::Result<Reply<'_>>| {
        let mut bytes = Vec::new();
        reply
            .unwrap_or_else(|error| Reply::error(ErrorCode::Failed, format!("{error:#}")))
            .write(id, &mut bytes);
        bytes
    };
    Some(match request {
        Request::Stats => {
            Box::pin(async move { encode(Ok(Reply::Stats(Box::new(node.stats().await)))) })
        }
        Request::Snapshot => {
            Box::pin(async move { encode(snapshot::save(node).await.map(|()| Reply::Done)) })
        }
        Request::Purge(purge) => {
            let removal = Removal::Purge(Box::new(purge.to_buf()));
            Box::pin(async move { encode(removal::remove(node, removal).await.map(Reply::Purged)) })
        }
        Request::Export { namespace, cursor } => Box::pin(async move {
            let (cursor, messages) = export(&node, namespace, cursor).await;
            encode(Ok(Reply::Entries { cursor, messages: &messages }))
        }),
        _ => return None,
    })
}

/// Some of a namespace's fresh answers, and the cursor after them.
async fn export(node: &Node, wanted: u32, cursor: u64) -> (u64, Vec<u8>) {
    let mut messages = Vec::new();
    let next = walk(node, cursor, |stored, now| {
        if let Stored::Answer { namespace, message, as_of } = stored
            && (namespace, as_of) == (wanted, now)
        {
            message_file::write(message, &mut messages);
        }
        messages.len() >= FLUSH_AT
    });
    (next.await, messages)
}
