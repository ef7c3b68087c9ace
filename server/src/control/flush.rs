//! Removes the Redis entries of one database, or of all: `FLUSHDB` and `FLUSHALL`.

use std::sync::Arc;

use pith_cache::{StoredEntry, Verdict};
use tokio::sync::oneshot;

use super::snapshot::{Removal, Snapshots, not_recorded};
use super::threads::Threads;
use crate::shards::Shards;

/// When this returns `Ok`, no flushed entry is served, now or after a restart.
pub async fn flush(
    shards: &Arc<Shards>,
    threads: &Threads,
    snapshots: Option<&Snapshots>,
    database: Option<u8>,
) -> anyhow::Result<()> {
    snapshots.inspect(|snapshots| snapshots.exclude_from_load(&Removal::Flush(database)));
    threads.on_each_core(|index| flush_shard(Arc::clone(shards), index, database)).await;
    // Only now, since a save counts all that the journal holds as gone from the shards.
    let Some(snapshots) = snapshots else { return Ok(()) };
    let (sender, recorded) = oneshot::channel();
    snapshots.journal.append(Removal::Flush(database), |result| drop(sender.send(result)));
    recorded.await?.map_err(not_recorded)
}

async fn flush_shard(shards: Arc<Shards>, index: usize, flushed: Option<u8>) {
    let judge = |entry: StoredEntry<'_>| match entry {
        StoredEntry::Redis { database, .. } if flushed.is_none_or(|only| only == database) => {
            Verdict::Remove
        }
        _ => Verdict::Keep,
    };
    let mut cursor = Some(0);
    let sweep = shards.in_slices(index, |shard, now| {
        cursor = shard.scan(cursor?, now, judge);
        cursor.is_none().then_some(())
    });
    sweep.await;
}
