//! `ab`: one workload on a fresh pithd under each allocator, interleaved and repeated.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use pith_server::allocator::Allocator;
use serde::Serialize;

use super::charts;
use super::options::{Summary, Traffic, Workload, duration};
use crate::driver::{Action, Order, Pace, Plan, Shape, Tally};
use crate::figures::{Figures, Metric, Rounds, interleave};
use crate::ratio::Spread;
use crate::report::{Findings, Report, Table};
use crate::target::{Moment, Server, Setup, Target};

/// The connections that are opened, used and closed together.
const WAVE: Shape = Shape { connections: 100, depth: 64 };
/// Few enough that closed connections do not use up the local ports.
const MAX_WAVES: u32 = 30;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// How many times each allocator is measured. A verdict needs three
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// How long entries churn. Connection churn and the rest after it take up to half as long each
    #[arg(long, default_value = "4s", value_parser = duration)]
    duration: Duration,
    /// The server's memory limit
    #[arg(long, default_value = "256MiB")]
    memory: ByteSize,
    /// The server's shards
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    shards: u16,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    traffic: Traffic,
}

#[derive(Serialize)]
pub struct Trial {
    traffic: Summary,
    rounds: u32,
    memory_limit_bytes: u64,
    allocators: BTreeMap<String, Contender>,
    /// For each metric, the allocators that another beats by more than the noise, and that other.
    verdicts: BTreeMap<Metric, Verdict>,
}

#[derive(Default, Serialize)]
struct Contender {
    #[serde(flatten)]
    spreads: BTreeMap<Metric, Spread>,
    /// Of the last round.
    timeline: Vec<Moment>,
    #[serde(skip)]
    rounds: Rounds,
    #[serde(skip)]
    churn: Tally,
}

#[derive(Serialize)]
struct Verdict {
    best: String,
    beats: Vec<String>,
}

pub fn run(arguments: Arguments) -> Result<Trial> {
    let workload = arguments.traffic.load()?;
    let mut allocators = BTreeMap::<_, Contender>::new();
    for (round, allocator) in interleave(&Allocator::ALL, arguments.rounds) {
        // Entries expire, and are dropped, about half-way through the churn.
        let ttl = format!("{}s", (arguments.duration.as_secs() / 2).max(2));
        let setup = Setup {
            memory: Some(arguments.memory.0),
            shards: arguments.shards.into(),
            allocator: Some(allocator),
            flags: ["--max-ttl", &ttl, "--stale-for", "0s"].map(String::from).into(),
            ..Setup::new(&workload.answers)
        };
        let mut server = Server::start(Target::Pith, &setup)?;
        let running = server.control.status()?.allocator;
        ensure!(
            running == allocator.to_string(),
            "the server runs on {running:?} instead of {allocator}"
        );
        server.label = format!("round {round} of {}, {allocator}, ", arguments.rounds);
        let contender = allocators.entry(running).or_default();
        let figures = play(&arguments, &workload, &mut server, &mut contender.churn);
        contender.rounds.0.push(figures.with_context(|| format!("under {allocator}"))?);
        contender.spreads = contender.rounds.spreads();
        contender.timeline = server.timeline;
    }
    let metrics = allocators.values().flat_map(|contender| contender.spreads.keys());
    let verdicts =
        metrics.filter_map(|&metric| Some((metric, judge(&allocators, metric)?))).collect();
    let Arguments { rounds, memory, .. } = arguments;
    Ok(Trial {
        traffic: workload.summary,
        rounds,
        memory_limit_bytes: memory.0,
        allocators,
        verdicts,
    })
}

fn play(
    arguments: &Arguments,
    workload: &Workload,
    server: &mut Server,
    all: &mut Tally,
) -> Result<Figures> {
    let Arguments { shape, duration, .. } = *arguments;
    let pool = workload.pool();
    server.note(0.0)?;
    server.measure("fill", &mut pool.fill(), Plan::whole(shape))?;
    let filled = server.counter("rss_bytes")?;

    let mut churn = workload.gets()?.with_action(Action::Resolve).with_puts_from(pool.len());
    let plan = Plan { shape, pace: Pace::Closed, warmup: duration / 10, duration };
    let churned = server.measure("churn", &mut churn, plan)?;
    all.latency += churned.tally.latency;

    let (start, mut waves, mut next) = (Instant::now(), 0, churn.next_new());
    while waves == 0 || (waves < MAX_WAVES && start.elapsed() < duration / 2) {
        let numbers = next..next + u64::from(WAVE.connections * WAVE.depth);
        (waves, next) = (waves + 1, numbers.end);
        let mut script = pool.script(Action::Put, Order::Series(numbers));
        let wave = server.measure("connection churn", &mut script, Plan::whole(WAVE))?;
        server.note(wave.figures[&Metric::OperationsPerSecond])?;
    }
    let connection_rate = f64::from(waves * WAVE.connections) / start.elapsed().as_secs_f64();
    server.rest(duration / 2)?;

    let mut figures = churned.figures;
    figures.retain(|metric, _| {
        use Metric::*;
        matches!(
            metric,
            OperationsPerSecond | CpuMicrosPerOperation | P50Micros | P99Micros | P999Micros
        )
    });
    figures.extend([
        (Metric::FilledBytes, filled as f64),
        (Metric::ConnectionsPerSecond, connection_rate),
    ]);
    let counters = server.counters()?;
    let settled = [
        (Metric::Entries, "entries"),
        (Metric::PeakBytes, "peak_rss_bytes"),
        (Metric::SettledBytes, "rss_bytes"),
        (Metric::AllocatorAllocatedBytes, "allocator_allocated_bytes"),
        (Metric::AllocatorResidentBytes, "allocator_resident_bytes"),
        (Metric::HugePageBytes, "huge_page_bytes"),
    ];
    figures.extend(
        settled.iter().filter_map(|&(metric, name)| Some((metric, *counters.get(name)? as f64))),
    );
    Ok(figures)
}

fn judge(allocators: &BTreeMap<String, Contender>, metric: Metric) -> Option<Verdict> {
    let sign = if metric.is_more_better()? { -1.0 } else { 1.0 };
    let spreads = || {
        allocators
            .iter()
            .filter_map(|(name, contender)| Some((name, contender.spreads.get(&metric)?)))
    };
    let (best, lead) =
        spreads().min_by(|a, b| (sign * a.1.median).total_cmp(&(sign * b.1.median)))?;
    let beats: Vec<_> = spreads()
        .filter(|(_, spread)| lead.differs_from(spread))
        .map(|(name, _)| name.clone())
        .collect();
    (!beats.is_empty()).then(|| Verdict { best: best.clone(), beats })
}

impl Findings for Trial {
    fn report(&self) -> Report {
        let names = || self.allocators.keys().map(String::as_str);
        let header = [""].into_iter().chain(names()).chain(["verdict"]);
        let mut table = Table::new("Speed during the churn, and memory", header);
        let metrics = self.allocators.values().flat_map(|contender| contender.spreads.keys());
        for &metric in metrics.collect::<std::collections::BTreeSet<_>>() {
            let cells = self.allocators.values().map(|contender| {
                let spread = contender.spreads.get(&metric);
                spread.map(|spread| spread.show(|value| metric.show(value))).unwrap_or_default()
            });
            let verdict = metric.is_more_better().map(|_| match self.verdicts.get(&metric) {
                Some(Verdict { best, beats }) => format!("{best} beats {}", beats.join(" and ")),
                None if self.rounds < 3 => "too few rounds".into(),
                None => "within noise".into(),
            });
            table.row(metric.label(), cells.chain(verdict));
        }

        let timelines: Vec<_> = self
            .allocators
            .iter()
            .map(|(name, contender)| (name.clone(), &contender.timeline[..]))
            .collect();
        let tallies =
            self.allocators.iter().map(|(name, contender)| (name.clone(), &contender.churn));
        let mut charts = vec![
            charts::memory(&timelines),
            charts::throughput(&timelines),
            charts::latency("Latency by percentile during the churn", tallies),
        ];
        charts.extend(
            [Metric::CpuMicrosPerOperation, Metric::PeakBytes, Metric::SettledBytes].map(
                |metric| {
                    charts::bars(
                        metric.label().into(),
                        metric,
                        self.allocators.iter().zip(0..).map(|((name, contender), group)| {
                            (name.clone(), group, &contender.spreads)
                        }),
                    )
                },
            ),
        );
        let too_few =
            "Fewer than three rounds say too little about the noise, so no difference is called.";
        Report {
            title: "pith-loadgen ab".into(),
            facts: vec![
                self.traffic.fact(),
                ("memory limit", ByteSize(self.memory_limit_bytes).to_string()),
                (
                    "rounds",
                    format!("{}; figures are medians, with the range in brackets", self.rounds),
                ),
            ],
            tables: vec![table],
            notes: (self.rounds < 3).then(|| too_few.into()).into_iter().collect(),
            charts,
        }
    }
}
