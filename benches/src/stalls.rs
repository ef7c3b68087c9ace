//! Times every call by itself, to find the longest.
//!
//! A shard with a fixed secret does the same work in the same call on each run. So the least time
//! of each call over the rounds is its own, without what the machine added.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use pith_cache::{Config, Shard};
use pith_loadgen::layouts::Cache;
use pith_loadgen::traffic::Answers;
use pith_protocol::dns::NameBuf;
use pith_protocol::{Generation, Purge};
use pith_settings::parse;

use crate::results::{Results, Table};
use crate::workload::{STORED_AT, Traffic, for_chunks, parse_count, roomy_shard, shard};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    traffic: Traffic,
    /// How many entries to store in each phase
    #[arg(long, default_value = "2M", value_parser = parse_count)]
    entries: usize,
    /// The memory of the shard that evicts
    #[arg(long, default_value = "32MiB", value_parser = parse::size)]
    memory: ByteSize,
    #[arg(long, default_value_t = 3, value_parser = parse::count_in(1..=1000_u32))]
    rounds: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Growth,
    Eviction,
    PopularEviction,
    Purge,
    Expiry,
}

/// Each call's nanoseconds.
#[derive(Default)]
struct Calls(Vec<u32>);

pub fn run(options: &Options) -> Result<Results> {
    let answers = options.traffic.load_at_least(options.entries, options.entries)?;
    let mut phases = BTreeMap::<_, Vec<_>>::new();
    // They are kept, so that each round has to touch new memory as the first did.
    let mut shards = Vec::new();
    for _ in 0..options.rounds {
        let mut record = |phase, calls| phases.entry(phase).or_default().push(calls);
        let mut roomy = roomy_shard(&answers)?;
        record(Phase::Growth, puts(&mut roomy, &answers, 0));
        record(Phase::Purge, purge(&mut roomy)?);
        let (mut calls, much_later) = (Calls::default(), STORED_AT + Config::MAX_SECONDS);
        while calls.time(|| roomy.upkeep(much_later)) {}
        record(Phase::Expiry, calls);
        shards.push(roomy);

        for (phase, hits) in [(Phase::Eviction, 0), (Phase::PopularEviction, 3)] {
            let mut small = shard(options.memory.0 as usize)?;
            let Calls(calls) = puts(&mut small, &answers, hits);
            let has_evicted = small.len() < answers.len() / 2;
            ensure!(has_evicted, "too little was evicted; give more --entries or less --memory");
            record(phase, Calls(calls[calls.len() / 2..].to_vec()));
        }
    }

    let mut table = Table::new("Microseconds, each call at its least over the rounds");
    phases.iter().for_each(|(phase, rounds)| table.add(phase.label(), summary(rounds)));
    let facts = vec![options.traffic.fact(), ("memory when evicting", options.memory.to_string())];
    Ok(Results { tables: vec![table], ..Results::new("The longest call", facts) })
}

/// Stores every entry, and looks each up `hits` times.
fn puts(shard: &mut Shard, answers: &Answers, hits: usize) -> Calls {
    let mut calls = Calls(Vec::with_capacity(answers.len()));
    for_chunks(answers, 0..answers.len(), |_, entries| {
        for (key, response) in entries {
            calls.time(|| Cache::put(shard, key, response, STORED_AT));
            (0..hits).for_each(|_| _ = shard.get(key, STORED_AT));
        }
    });
    calls
}

fn purge(shard: &mut Shard) -> Result<Calls> {
    let (mut calls, zone) = (Calls::default(), "net".parse::<NameBuf>()?);
    shard.start_purge(Generation(shard.generation().0 + 1), [Purge::Zone(zone.as_name())]);
    while calls.time(|| shard.sweep(STORED_AT)) {}
    Ok(calls)
}

fn summary(rounds: &[Calls]) -> [(&'static str, f64); 7] {
    let micros = |nanos: u32| f64::from(nanos) / 1e3;
    let least = |call| rounds.iter().filter_map(|round| round.0.get(call)).min().copied();
    let mut calls: Vec<_> = (0..).map_while(least).collect();
    calls.sort_unstable();
    let quantile = |share: f64| micros(calls[(share * (calls.len() - 1) as f64) as usize]);
    let raw = rounds.iter().flat_map(|round| &round.0).fold(0, |most, &nanos| nanos.max(most));
    [
        ("calls", calls.len() as f64),
        ("p50", quantile(0.5)),
        ("p99", quantile(0.99)),
        ("p99.9", quantile(0.999)),
        ("p99.99", quantile(0.9999)),
        ("longest", quantile(1.0)),
        ("longest in any round", micros(raw)),
    ]
}

impl Calls {
    #[inline]
    fn time<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = call();
        self.0.push(start.elapsed().as_nanos().try_into().unwrap_or(u32::MAX));
        result
    }
}

impl Phase {
    fn label(self) -> &'static str {
        match self {
            Self::Growth => "put, while the index grows",
            Self::Eviction => "put, evicting entries never hit",
            Self::PopularEviction => "put, evicting when all are popular",
            Self::Purge => "slice of a purge",
            Self::Expiry => "upkeep, once all have expired",
        }
    }
}
