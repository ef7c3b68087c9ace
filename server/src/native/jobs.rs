//! The native requests that concern every shard, and take longer than a batch.

use std::pin::Pin;
use std::sync::Arc;

use pith_cache::{Stored, Verdict};
use pith_protocol::{ErrorCode, Reply, Request, message_file};

use crate::connection::FLUSH_AT;
use crate::node::Node;
use crate::removal::{self, Removal};
use crate::snapshot;

/// An export's cursor has the shard's index above the shard's own cursor.
const CURSOR_BITS: u32 = 40;

/// So that a reply comes soon even where a namespace has few entries.
const SLICES_PER_REPLY: usize = 256;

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
    let (index, mut position) =
        ((cursor >> CURSOR_BITS) as usize, cursor & ((1 << CURSOR_BITS) - 1));
    let mut messages = Vec::new();
    if index >= node.shard_count() {
        return (0, messages);
    }
    for _ in 0..SLICES_PER_REPLY {
        let now = node.clock.seconds();
        let next = node.lock(index).walk(position, now, |stored| {
            if let Stored::Answer { namespace, message, as_of } = stored
                && (namespace, as_of) == (wanted, now)
            {
                message_file::write(message, &mut messages);
            }
            Verdict::Keep
        });
        match next {
            Some(next) => position = next,
            None => {
                return (((index as u64 + 1) % node.shard_count() as u64) << CURSOR_BITS, messages);
            }
        }
        if messages.len() >= FLUSH_AT {
            break;
        }
        tokio::task::yield_now().await;
    }
    ((index as u64) << CURSOR_BITS | position, messages)
}
