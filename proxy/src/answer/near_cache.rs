//! Popular answers, kept in the sidecar so that they need no trip to the tier.
//!
//! No entry outlives the tier's own, and each purge is applied as soon as the client hears of it.

use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use parking_lot::Mutex;
use pith_cache::{Config, Shard};
use pith_client::{Bytes, Client, PurgeFollower, PurgeMark};
use pith_daemon::Clock;
use pith_protocol::dns::rtype;
use pith_protocol::route::Route;
use pith_protocol::{Generation, Key};

use crate::message::outline::{Located, Outline};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The threads share it, each name in one shard.
pub struct NearCache {
    /// None if it is turned off.
    pub shards: Vec<Mutex<Shard>>,
    clock: Clock,
}

impl NearCache {
    pub fn check_size(size: ByteSize) -> anyhow::Result<()> {
        let [least, most] = [Config::MIN_MEMORY, Config::MAX_MEMORY].map(|it| ByteSize(it as u64));
        let is_valid = size.0 == 0 || (least..=most).contains(&size);
        ensure!(is_valid, "--near-cache is {size}, but must be 0, or {least} to {most}");
        Ok(())
    }

    pub fn new(size: usize, threads: usize) -> anyhow::Result<Self> {
        let count = threads.min(size / Config::MIN_MEMORY);
        let shard = |_| {
            let mut config = Config::new(size / count);
            // Only the tier knows whether a stale answer is still wanted.
            (config.stale_for, config.generation) = (0, Generation(1));
            Ok(Mutex::new(Shard::new(config)?))
        };
        Ok(Self {
            shards: (0..count).map(shard).collect::<anyhow::Result<_>>()?,
            clock: Clock::start(),
        })
    }

    /// The second that shards are given.
    #[inline]
    pub fn now(&self) -> u32 {
        self.clock.seconds()
    }

    /// The place in `shards` of a key's shard, or `None` if there are none.
    #[inline]
    pub fn shard_of(&self, key: &Key<'_>) -> Option<usize> {
        match self.shards.len() {
            0 => None,
            1 => Some(0),
            count => Some(Route::of(key.question.name).shard(count)),
        }
    }

    pub fn get(&self, key: &Key<'_>) -> Option<Bytes> {
        self.shards[self.shard_of(key)?].lock().get(key, self.now()).map(Bytes::copy_from_slice)
    }

    /// Keeps a response that was sought at `purge_mark`, unless a later purge covers it. Returns it
    /// with the TTLs that near hits will start from.
    pub fn store(
        &self,
        key: &Key<'_>,
        response: &[u8],
        client: &Client,
        purge_mark: PurgeMark,
    ) -> Option<Bytes> {
        let (shard, copy) = (&self.shards[self.shard_of(key)?], cautious_copy(response)?);
        // Under the lock, so that a purge is either seen here or applied afterwards.
        let mut shard = shard.lock();
        if !client.is_purged_since(purge_mark, &copy) {
            // A refusal leaves the question to the tier.
            let _ = shard.put(key, &copy, self.now());
        }
        Some(copy.into())
    }

    /// Whether the entry ends about when this response from the tier does. If not, it has been replaced.
    pub fn is_as_old_as(&self, key: &Key<'_>, response: &[u8]) -> bool {
        let lifetime = |wire: &[u8]| Outline::read(wire)?.records().map(|record| record.ttl).min();
        let (ours, theirs) = (self.get(key).and_then(|ours| lifetime(&ours)), lifetime(response));
        ours.zip(theirs).is_some_and(|(ours, theirs)| (ours..=ours + 3).contains(&theirs))
    }

    pub fn forget(&self, key: &Key<'_>) {
        self.shard_of(key).inspect(|&index| _ = self.shards[index].lock().delete(key, self.now()));
    }

    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }

    /// Applies purges, and removes what has expired.
    pub async fn maintain(&self, mut purges: PurgeFollower) {
        let mut upkeep = tokio::time::interval(UPKEEP_INTERVAL);
        let mut has_more_work = false;
        loop {
            tokio::select! {
                biased;
                purge = purges.next() => {
                    for mut shard in self.shards.iter().map(Mutex::lock) {
                        let generation = Generation(shard.generation().0 + 1);
                        shard.start_purge(generation, purge.record.as_record().targets());
                    }
                    purges.finish(purge.generation);
                }
                _ = upkeep.tick() => {}
                () = tokio::task::yield_now(), if has_more_work => {}
            }
            has_more_work = false;
            for mut shard in self.shards.iter().map(Mutex::lock) {
                has_more_work |= shard.upkeep(self.now());
                shard.take_finished_purges();
            }
        }
    }
}

/// The response as the near cache may keep it, or `None` if it is too short-lived.
///
/// Each TTL loses a second, because this cache's seconds do not start when the tier's do.
fn cautious_copy(response: &[u8]) -> Option<Vec<u8>> {
    let outline = Outline::read(response)?;
    let echo = outline.edns.and_then(|edns| Some((edns.dnssec_ok, edns.client_subnet().ok()??)));
    let mut copy = match echo {
        // The tier echoes this scope for an answer that is for one subnet only. Stored with the echo,
        // it would also serve the narrower subnets inside that one.
        Some((dnssec_ok, echo)) if echo.scope > 0 && echo.scope == echo.source.prefix() => {
            outline.with_opt(dnssec_ok, None)
        }
        _ => response.to_vec(),
    };
    let ttl_of = |record: &Located| match response[record.data_span()].last_chunk() {
        Some(&minimum) if record.rtype == rtype::SOA && record.start >= outline.ends[0] => {
            record.ttl.min(u32::from_be_bytes(minimum))
        }
        _ => record.ttl,
    };
    for record in outline.records() {
        let ttl = ttl_of(&record).checked_sub(1).filter(|&ttl| ttl > 0)?;
        copy[record.ttl_span()].copy_from_slice(&ttl.to_be_bytes());
    }
    Some(copy)
}
