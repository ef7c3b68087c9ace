//! Gathers the figures of `pith stats`.

use std::time::Instant;

use pith_daemon::process;
use pith_protocol::Stats;
use tokio::sync::Mutex;

use super::threads::Threads;
use crate::allocator::Allocator;
use crate::shards::Shards;

/// The figures of the shards and of the process, with some `others`.
pub fn collect(shards: &Shards, others: impl Iterator<Item = (&'static str, u64)>) -> Stats {
    let allocator = Allocator::current();
    let usage = allocator.usage();
    let process = [
        ("rss_bytes", process::resident_bytes()),
        ("cpu_micros", process::cpu_time().as_micros() as u64),
        ("uptime_seconds", shards.clock.uptime().as_secs()),
        ("allocator_allocated_bytes", usage.allocated),
        ("allocator_resident_bytes", usage.resident),
    ];
    let of_shards = shards.each().map(|shard| shard.statistics());
    Stats {
        version: env!("CARGO_PKG_VERSION").into(),
        allocator: allocator.name().into(),
        process: process
            .into_iter()
            .chain(others)
            .map(|(name, value)| (name.into(), value))
            .collect(),
        shards: of_shards.map(|statistics| statistics.counters()).collect(),
    }
}

/// The last measurement of the memory in huge pages, with the time that it began.
#[derive(Default)]
pub struct HugePages(Mutex<Option<(Instant, u64)>>);

impl HugePages {
    /// The kernel walks the page tables for this, which takes too long for a core. Callers that
    /// arrive together share one measurement, and so one thread.
    pub async fn measure(&self, threads: &Threads) -> u64 {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        if let Some((_, bytes)) = last.filter(|&(began, _)| began > asked) {
            return bytes;
        }
        let began = Instant::now();
        let bytes = threads.main.spawn_blocking(process::huge_page_bytes).await.unwrap_or(0);
        *last = Some((began, bytes));
        bytes
    }
}
