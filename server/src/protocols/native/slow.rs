//! The replies that take longer than a batch. Each holds back the requests behind it.

use std::sync::Arc;

use pith_cache::StoredEntry;
use pith_protocol::{ErrorCode, PurgeBuf, PurgeId, Reply, message_file};

use super::list;
use crate::control::Node;
use crate::protocols::{FLUSH_AT, SlowReply};

pub enum Job {
    Stats,
    Save,
    Export {
        namespace: u32,
        cursor: u64,
    },
    List {
        target: Box<PurgeBuf>,
        cursor: u64,
    },
    /// Wait until the purge is on disk and its entries are freed.
    FinishPurge(PurgeId),
    /// Wait only until the journal has caught up with it.
    RecordPurge(PurgeId),
}

impl Job {
    /// `id` is the request's.
    pub fn start(self, node: Arc<Node>, id: u32) -> SlowReply {
        Box::pin(async move {
            let (mut messages, mut bytes) = (Vec::new(), Vec::new());
            let reply = self.run(&node, &mut messages).await;
            let failure = |error| Reply::error(ErrorCode::Failed, format!("{error:#}"));
            reply.unwrap_or_else(failure).write(id, &mut bytes);
            bytes
        })
    }

    async fn run<'a>(self, node: &Node, messages: &'a mut Vec<u8>) -> anyhow::Result<Reply<'a>> {
        Ok(match self {
            Self::Stats => Reply::Stats(Box::new(node.stats().await)),
            Self::Save => node.save().await.map(|()| Reply::Done)?,
            Self::Export { namespace, cursor } => {
                let cursor = export(node, namespace, cursor, messages).await;
                Reply::Entries { cursor, messages }
            }
            Self::List { target, cursor } => {
                Reply::Listed(list::page(node, target.as_purge(), cursor, messages).await)
            }
            Self::FinishPurge(purge) => Reply::Purged(node.purges.finished(purge).await?),
            Self::RecordPurge(purge) => {
                node.purges.written(purge).await;
                Reply::Done
            }
        })
    }
}

/// Collects some of a namespace's fresh answers, and returns the cursor after them.
async fn export(node: &Node, wanted: u32, cursor: u64, messages: &mut Vec<u8>) -> u64 {
    let walk = node.walk(cursor, |entry, now| {
        if let StoredEntry::Answer { namespace, message, as_of, .. } = entry
            && namespace == wanted
            && as_of >= now
        {
            message_file::write(message, messages);
        }
        messages.len() >= FLUSH_AT
    });
    walk.await
}
