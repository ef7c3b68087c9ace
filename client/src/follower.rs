//! Purges for a process that keeps answers outside the tier too.

use std::sync::Arc;

use pith_protocol::{Generation, PurgeRecordBuf};

use crate::client::Client;
use crate::tier::Purges;

/// Yields each purge once, starting with those in the nodes' logs. Until it has finished with one,
/// the client and its forks store nothing that the purge covers.
pub struct PurgeFollower {
    purges: Arc<Purges>,
    key: usize,
    yielded: Generation,
}

#[derive(Clone, Debug)]
pub struct HeardPurge {
    /// The client's own number for it, which grows with each.
    pub generation: Generation,
    /// A follower that has fallen a whole log behind gets a horizon, which purges everything.
    pub record: PurgeRecordBuf,
}

/// The purges that every follower had finished with at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PurgeMark(pub(crate) Generation);

impl Client {
    pub fn follow_purges(&self) -> PurgeFollower {
        let purges = Arc::clone(&self.tier().purges);
        let key = purges.update_followers(|followers| followers.insert(Generation(0)));
        PurgeFollower { purges, key, yielded: Generation(0) }
    }

    /// Take it before fetching an answer, for [`is_purged_since`](Self::is_purged_since).
    #[inline]
    pub fn purge_mark(&self) -> PurgeMark {
        PurgeMark(self.tier().purges.finished())
    }

    /// Whether a response that was fetched after `mark` may hold data that a purge has removed.
    #[inline]
    pub fn is_purged_since(&self, mark: PurgeMark, response: &[u8]) -> bool {
        self.tier().purges.cover_after(mark.0, response)
    }
}

impl PurgeFollower {
    /// Can be cancelled without losing a purge.
    pub async fn next(&mut self) -> HeardPurge {
        loop {
            if let Some(heard) = self.try_next() {
                return heard;
            }
            self.purges.grown_past(self.yielded).await;
        }
    }

    /// The next purge, if one is waiting.
    pub fn try_next(&mut self) -> Option<HeardPurge> {
        let heard = self.purges.read_log(|log| {
            let (generation, record) = log.after(self.yielded).next()?;
            Some(HeardPurge { generation, record: record.clone() })
        })?;
        self.yielded = heard.generation;
        Some(heard)
    }

    /// Says that every purge up to `generation` is done.
    pub fn finish(&self, generation: Generation) {
        self.purges.update_followers(|followers| {
            followers[self.key] = followers[self.key].max(generation);
        });
    }
}

impl Drop for PurgeFollower {
    fn drop(&mut self) {
        self.purges.update_followers(|followers| followers.remove(self.key));
    }
}
