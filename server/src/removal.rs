//! Removals that sweep every shard: purges and flushes.

use std::sync::Arc;

use anyhow::Context;
use pith_cache::{Stored, Verdict};
use pith_protocol::{PurgeBuf, Purged};

use crate::core::Core;
use crate::node::Node;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Removal {
    Purge(Box<PurgeBuf>),
    /// The Redis entries of one database, or of all.
    Flush(Option<u8>),
}

/// When this returns `Ok`, nothing that the removal covers is served, now or after a restart.
///
/// It runs to its end, whether or not the result is awaited.
pub fn remove(node: Arc<Node>, removal: Removal) -> impl Future<Output = anyhow::Result<Purged>> {
    node.snapshots.detach(record_and_sweep(Arc::clone(&node), removal))
}

async fn record_and_sweep(node: Arc<Node>, removal: Removal) -> anyhow::Result<Purged> {
    // A full disk must not keep a bad answer in memory, so the sweep runs either way.
    let (_sweeping, recorded) = node.snapshots.record(&removal).await;
    let results = node.run_on_each(|core| async move { remove_from(&core, &removal).await }).await;
    let mut total = Purged::default();
    results.into_iter().for_each(|purged| total += purged);
    recorded.context("removed from memory, but a restart could bring the entries back")?;
    Ok(total)
}

async fn remove_from(core: &Core, removal: &Removal) -> Purged {
    match *removal {
        Removal::Purge(ref purge) => {
            let id = core.shard().begin_purge(purge.as_purge());
            core.in_slices(|shard, now| shard.continue_purge(&id, now)).await
        }
        Removal::Flush(flushed) => {
            let (mut cursor, mut removed) = (Some(0), 0);
            core.in_slices(|shard, now| {
                cursor = shard.walk(cursor?, now, |stored| match stored {
                    Stored::Pair { database, .. }
                        if flushed.is_none_or(|flushed| flushed == database) =>
                    {
                        removed += 1;
                        Verdict::Remove
                    }
                    _ => Verdict::Keep,
                });
                cursor.is_none().then_some(Purged { removed, opaque: 0 })
            })
            .await
        }
    }
}
