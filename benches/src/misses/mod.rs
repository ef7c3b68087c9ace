//! Plays one trace of lookups to each cache, on simulated time, and stores the answer after each miss.

mod recency;
mod trace;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use pith_cache::{Config, Shard};
use pith_loadgen::figures::count;
use pith_loadgen::layouts::Cache;
use pith_loadgen::traffic::{Mix, Popularity};
use pith_settings::parse;
use segcache::Policy;

use self::recency::Lru;
use self::trace::{Recording, Trace};
use crate::check::Checker;
use crate::results::{Results, Table};
use crate::segcache_peer::{self, Plan, Tuning};
use crate::workload::{config, parse_count};

const POLICIES: [(&str, Policy); 7] = [
    ("merge", segcache_peer::MERGE),
    ("s3fifo", Policy::S3Fifo { admission_ratio: 0.1 }),
    ("fifo", Policy::Fifo),
    ("cte", Policy::Cte),
    ("util", Policy::Util),
    ("random", Policy::Random),
    ("random-fifo", Policy::RandomFifo),
];

const MISSES: &str = "misses per 1,000";
const ENTRIES: &str = "entries";

#[derive(clap::Args)]
pub struct Options {
    /// The memory of each cache, index included
    #[arg(long, default_value = "8MiB", value_parser = parse::size)]
    memory: ByteSize,
    /// How many names recur
    #[arg(long, default_value = "2M", value_parser = parse_count)]
    entries: usize,
    /// How many ordinary lookups to play. The first half warms the caches up
    #[arg(long, default_value = "4M", value_parser = parse_count)]
    lookups: usize,
    /// Ordinary lookups in each simulated second
    #[arg(long, default_value = "2k", value_parser = parse_count)]
    rate: usize,
    /// The Zipf exponent
    #[arg(long, default_value_t = Popularity::of(Mix::Resolver).exponent)]
    exponent: f64,
    /// Segcache's policies. With no value, Segcache is left out
    #[arg(long, num_args = 0.., value_delimiter = ',', value_parser = POLICIES.map(|(name, _)| name),
          default_values = POLICIES.map(|(name, _)| name))]
    policies: Vec<String>,
    /// Segcache's segment sizes. Each policy is shown at its best
    #[arg(long, value_delimiter = ',', default_value = "8KiB,64KiB", value_parser = parse::size)]
    segments: Vec<ByteSize>,
}

pub fn run(options: &Options) -> Result<Results> {
    let &Options { memory, entries, lookups, rate, exponent, .. } = options;
    config(memory.0 as usize).check()?;
    let mut results = Results::new(
        "Misses at equal memory",
        vec![
            ("memory", memory.to_string()),
            (
                "traffic",
                format!("the resolver mix: Zipf {exponent} over {} names", count(entries as u64)),
            ),
            ("lookups", format!("{} at {} a second", count(lookups as u64), count(rate as u64))),
        ],
    );
    for (title, mix) in
        [("Without a flood", Mix::Resolver), ("With as many random subdomains again", Mix::Flood)]
    {
        let popularity = Popularity { exponent, ..Popularity::of(mix) };
        let traffic = Recording::generate(entries, popularity, lookups, rate)?;
        results.tables.push(compare(options, &traffic.trace()?, title)?);
    }
    results.notes = vec![
        "Only ordinary lookups in the second half are counted. An expired answer is a miss.",
        "Each of Segcache's policies is tried with each segment size, with and without its own expiry.",
    ];
    Ok(results)
}

fn compare(options: &Options, trace: &Trace<'_>, title: &str) -> Result<Table> {
    let (mut table, memory) = (Table::new(title), options.memory.0 as usize);
    let (misses, entries) = play_shard(trace, config(memory))?;
    table.add("pith", [(MISSES, misses), (ENTRIES, entries)]);
    let (misses, held) = play_shard(trace, Config { stale_for: 0, ..config(memory) })?;
    table.add("pith, keeping nothing stale", [(MISSES, misses), (ENTRIES, held)]);

    for (name, frees_expired) in [("LRU", false), ("LRU that frees expired entries first", true)] {
        let misses = Lru::new(entries as usize, frees_expired).play(trace)?;
        table.add(name, [(MISSES, misses), (ENTRIES, entries)]);
    }
    table.add("unbounded", [(MISSES, Lru::new(trace.entries.len(), false).play(trace)?)]);

    let sizes = trace.entries.iter().map(|&(entry, _)| segcache_peer::item_bytes(entry));
    let mean_item = sizes.sum::<usize>() as f64 / trace.entries.len() as f64;
    for (name, policy) in
        POLICIES.into_iter().filter(|(name, _)| options.policies.iter().any(|p| p == name))
    {
        let mut tries = Vec::new();
        for (size, expires) in
            options.segments.iter().flat_map(|size| [(size, true), (size, false)])
        {
            let tuning = Tuning { policy, segment_bytes: size.0 as usize, expires };
            let mut cache = Plan::within(memory, mean_item, tuning).build()?;
            let expiry = if expires { "own expiry" } else { "no expiry" };
            tries.push((
                play(trace, &mut cache, |_| {})?,
                format!("Segcache {name} ({size}, {expiry})"),
            ));
        }
        if let Some((misses, name)) = tries.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
            table.add(&name, [(MISSES, misses)]);
        }
    }
    Ok(table)
}

/// The misses, and the mean number of entries while they were counted.
fn play_shard(trace: &Trace<'_>, config: Config) -> Result<(f64, f64)> {
    let mut sizes = Vec::new();
    let misses = play(trace, &mut Shard::new(config)?, |shard| sizes.push(shard.len()))?;
    let counted = &sizes[sizes.len() / 2..];
    Ok((misses, counted.iter().sum::<usize>() as f64 / counted.len() as f64))
}

fn play<C: Cache>(
    trace: &Trace<'_>,
    cache: &mut C,
    mut each_second: impl FnMut(&C),
) -> Result<f64> {
    let (mut checker, mut second) = (Checker::default(), 0);
    let mut stored_at = vec![0; trace.entries.len()];
    trace.play(|id, now| {
        if std::mem::replace(&mut second, now) != now {
            cache.settle(now);
            each_second(cache);
        }
        let (entry, lifetime) = trace.entries[id];
        let Some(hit) = cache.get(&entry.key, now) else {
            cache.put(&entry.key, entry.response, now);
            stored_at[id] = now;
            return Ok(false);
        };
        let age = now - stored_at[id];
        ensure!(age < lifetime, "an expired answer was served");
        // Checking all of them would take longer than the simulation.
        if now % 16 == 0 {
            checker.check(entry, hit, age)?;
        }
        Ok(true)
    })
}
