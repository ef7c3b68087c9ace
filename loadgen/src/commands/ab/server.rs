//! One allocator's turn in `pithd`: a fill, a churn, waves of short connections, and a rest.
//!
//! Each step is a fixed number of requests, so a faster allocator is not left holding more entries.

use std::time::Instant;

use anyhow::{Result, ensure};
use pith_server::allocator::Allocator;

use super::{Arguments, Turn};
use crate::commands::workload::Workload;
use crate::driver::{Action, Order, Plan, Shape};
use crate::figures::Metric::{self, *};
use crate::target::{Server, Setup, Target};

/// The connections that are opened, used and closed together.
const WAVE: Shape = Shape { connections: 100, depth: 64 };
/// Few enough that closed connections do not use up the local ports.
const MAX_WAVES: u64 = 30;
const CHURN_OPERATIONS_PER_WAVE: u64 = 100_000;
const SPEED: [Metric; 5] =
    [OperationsPerSecond, CpuMicrosPerOperation, P50Micros, P99Micros, P999Micros];
const AT_REST: [(Metric, &str); 4] = [
    (Entries, "entries"),
    (PeakBytes, "peak_rss_bytes"),
    (SettledBytes, "rss_bytes"),
    (HugePageBytes, "huge_page_bytes"),
];

pub(super) fn play(
    arguments: &Arguments,
    workload: &Workload,
    allocator: Allocator,
    label: String,
) -> Result<Turn> {
    let setup = Setup {
        memory: Some(arguments.memory.0),
        shards: arguments.shards,
        threads: arguments.concurrency.threads,
        allocator: Some(allocator),
        ..Setup::new(&workload.answers)
    };
    let mut server = Server::start(Target::Pith, &setup)?;
    let running = server.status()?.allocator;
    ensure!(running == allocator.to_string(), "the server runs on {running:?} instead");
    (server.label, server.allow_stale) = (label, true);

    let (pool, plan) = (workload.pool(), Plan::whole(arguments.concurrency.shape()));
    server.note(None)?;
    server.measure("fill", &pool.fill(), plan)?;
    let filled = server.resident_bytes()?;

    let puts = arguments.churn_operations().div_ceil(2);
    let churn = workload.gets()?.with_puts_from(pool.len()).limited_to(puts);
    let churned = server.measure("churn", &churn, plan)?;

    let waves = (2 * puts).div_ceil(CHURN_OPERATIONS_PER_WAVE).min(MAX_WAVES);
    let (start, size) = (Instant::now(), u64::from(WAVE.connections * WAVE.depth));
    for first in (0..waves).map(|wave| pool.len() + puts + wave * size) {
        let script = pool.script(Action::Put, Order::Series(first..first + size));
        server.measure_each("connection churn", &mut [script], Plan::whole(WAVE))?;
        server.note(None)?;
    }
    let connection_rate =
        (waves * u64::from(WAVE.connections)) as f64 / start.elapsed().as_secs_f64();
    server.rest(arguments.duration / 2)?;

    let (mut figures, counters) = (churned.figures, server.counters()?);
    figures.retain(|metric, _| SPEED.contains(metric));
    figures.extend([(FilledBytes, filled as f64), (ConnectionsPerSecond, connection_rate)]);
    figures.extend(
        AT_REST.iter().filter_map(|&(metric, name)| Some((metric, *counters.get(name)? as f64))),
    );
    Ok(Turn { figures, timeline: server.timeline.moments, churn: churned.tally })
}
