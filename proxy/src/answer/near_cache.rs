//! Popular answers, kept in the sidecar so that they need no trip to the tier.
//!
//! No entry outlives the tier's own, and each purge is applied as soon as the client hears of it.

use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use parking_lot::Mutex;
use pith_cache::{Config, Shard};
use pith_client::{Bytes, Client, PurgeFollower};
use pith_daemon::Clock;
use pith_protocol::dns::{ClientSubnet, rtype};
use pith_protocol::route::Route;
use pith_protocol::{Generation, Key, Purge};

use super::question::Question;
use crate::message::outline::{Located, Outline};
use crate::policy::Sharing;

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
            // What is stored here has been limited to the nodes' own `--max-ttl`.
            config.max_ttl = Config::MAX_SECONDS;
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

    /// Keeps a response, unless a purge since the question was asked covers it. Returns it with the
    /// TTLs that near hits will start from.
    pub fn store(&self, question: &Question, response: &[u8], client: &Client) -> Option<Vec<u8>> {
        let key = question.near_key()?;
        let shard = &self.shards[self.shard_of(&key)?];
        let copy = cautious_copy(response, question.sharing)?;
        // Under the lock, so that a purge is either seen here or applied afterwards.
        let mut shard = shard.lock();
        if !client.is_purged_since(question.purge_mark, &copy) {
            // A refusal leaves the question to the tier.
            let _ = shard.put(&key, &copy, self.now());
        }
        Some(copy)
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

    /// It takes effect at once. The memory is freed by `maintain`.
    pub fn purge<'a, I: IntoIterator<Item = Purge<'a>>>(&self, targets: impl Fn() -> I) {
        for mut shard in self.shards.iter().map(Mutex::lock) {
            let generation = Generation(shard.generation().0 + 1);
            shard.start_purge(generation, targets());
        }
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
                    self.purge(|| purge.record.as_record().targets());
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
fn cautious_copy(response: &[u8], sharing: Sharing) -> Option<Vec<u8>> {
    let outline = Outline::read(response)?;
    // With no echo, an answer serves exactly its key's subnet. The tier shows such an answer with a
    // scope of that length, which would let it serve the narrower subnets inside.
    let is_exact = |echo: ClientSubnet| {
        sharing == Sharing::SameAddress || (echo.scope > 0 && echo.scope == echo.source.prefix())
    };
    let mut copy = match outline.edns {
        Some(edns) if edns.client_subnet().ok()?.is_some_and(is_exact) => {
            outline.with_opt(edns.dnssec_ok, None)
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
