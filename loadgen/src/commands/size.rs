//! `size`: hit ratio against memory, on real shards in this process and on the traffic's own clock.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use pith_cache::{Config, Shard};
use pith_settings::parse::{self, duration, number_in};
use serde::Serialize;

use super::flags::Ports;
use super::workload::{Summary, Traffic};
use crate::capture::{Capture, Census};
use crate::driver::Script;
use crate::figures::{count, percent};
use crate::progress;
use crate::report::{Axis, Chart, Curve, Findings, Plot, Report, Table};
use crate::traffic::{Entry, unix_seconds};

/// A size whose hit ratio is within this of the best one's is enough.
const TOLERATED_LOSS: f64 = 0.005;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A pcap, pcapng, dnstap, query list or message file, compressed or not. Without it, a mix is used
    #[arg(conflicts_with_all = ["mix", "file", "entries", "zipf", "one_time", "lookups"])]
    capture: Option<PathBuf>,
    /// The memory limits to try, separated by commas
    #[arg(
        long,
        value_name = "SIZE",
        value_delimiter = ',',
        value_parser = parse::size,
        default_value = "4MiB,8MiB,16MiB,32MiB,64MiB,128MiB,256MiB"
    )]
    memory: Vec<ByteSize>,
    /// How many lookups of the mix to make
    #[arg(long, default_value = "5M", value_parser = parse::count)]
    lookups: u64,
    /// Lookups a second, which sets the clock for a mix or for a file without times
    #[arg(long, default_value_t = 5000.0, value_parser = number_in(1.0..=1e9))]
    rate: f64,
    /// How much of the traffic's time is not counted [default: a quarter for a mix, none for a file]
    #[arg(long, value_parser = duration)]
    warmup: Option<Duration>,
    #[command(flatten)]
    ports: Ports,
    #[command(flatten)]
    traffic: Traffic,
}

#[derive(Serialize)]
pub struct Sizing {
    traffic: Option<Summary>,
    capture: Option<Census>,
    /// On the traffic's clock.
    seconds: f64,
    warmup_seconds: f64,
    /// After the warm-up.
    lookups: u64,
    curve: Vec<Point>,
    /// The Unix time at which the shards' clock starts.
    #[serde(skip)]
    began: u32,
}

#[derive(Serialize)]
struct Point {
    memory_bytes: u64,
    hits: u64,
    hit_ratio: f64,
    entries: usize,
    evictions: u64,
    #[serde(skip)]
    shard: Shard,
}

pub fn run(mut arguments: Arguments) -> Result<Sizing> {
    arguments.memory.sort();
    arguments.memory.dedup();
    let Arguments { lookups, rate, ref traffic, .. } = arguments;
    let point = |&ByteSize(memory_bytes)| {
        let shard =
            Shard::new(Config { secret: traffic.seed, ..Config::new(memory_bytes as usize) })?;
        Ok(Point { memory_bytes, hits: 0, hit_ratio: 0.0, entries: 0, evictions: 0, shard })
    };
    let curve = arguments.memory.iter().map(point).collect::<Result<_>>()?;
    let usual_warmup = if arguments.capture.is_some() { 0.0 } else { lookups as f64 / rate / 4.0 };
    let warmup_seconds = arguments.warmup.map_or(usual_warmup, |warmup| warmup.as_secs_f64());
    let mut sizing = Sizing {
        traffic: None,
        capture: None,
        seconds: 0.0,
        warmup_seconds,
        lookups: 0,
        curve,
        began: unix_seconds(),
    };

    if let Some(path) = &arguments.capture {
        let (mut capture, mut origin) = (Capture::open(path, &arguments.ports.port)?, None);
        while let Some(exchange) = capture.next_exchange()? {
            let done = capture.census().lookups;
            let own = exchange
                .time
                .map(|time| time.saturating_sub(*origin.get_or_insert(time)) as f64 / 1e9);
            sizing.look_up(exchange.entry(0), own.unwrap_or((done - 1) as f64 / rate));
            progress::show_count(done, "lookups");
        }
        sizing.capture = Some(capture.census().clone());
    } else {
        let workload = traffic.load()?;
        let mut script = workload.resolves(0)?;
        for done in 0..lookups {
            let Some(op) = script.next_op() else { break };
            sizing.look_up(script.entry(op.number), done as f64 / rate);
            progress::show_count(done, "lookups");
        }
        sizing.traffic = Some(workload.summary.clone());
    }

    ensure!(sizing.lookups > 0, "the traffic ended during the warm-up; shorten --warmup");
    for point in &mut sizing.curve {
        point.hit_ratio = point.hits as f64 / sizing.lookups as f64;
        (point.entries, point.evictions) = (point.shard.len(), point.shard.statistics().evictions);
    }
    Ok(sizing)
}

impl Sizing {
    fn finding(&self) -> Vec<String> {
        let best = self.curve.iter().map(|point| point.hit_ratio).fold(0.0, f64::max);
        let enough = self.curve.iter().position(|point| point.hit_ratio >= best - TOLERATED_LOSS);
        let (at, largest) = (enough.unwrap_or(0), self.curve.len() - 1);
        let describe = |at: usize| {
            let point = &self.curve[at];
            (ByteSize(point.memory_bytes), percent(point.hit_ratio))
        };
        let (size, ratio) = describe(at);
        let choice = match self.curve[at].evictions {
            1.. if at == largest => format!(
                "Choose at least {size}: {ratio} of lookups hit there, and a larger size may do better."
            ),
            _ => format!(
                "Choose {size}: {ratio} of lookups hit there, and no size tried gains over half a point."
            ),
        };
        let smaller = match at.checked_sub(1).map(describe) {
            Some((size, ratio)) => format!("With {size} the hit ratio falls to {ratio}."),
            None => "It is the smallest size that was tried.".into(),
        };
        let caveat = "Give pithd a little more, since its --memory also covers the process.".into();
        vec![choice, smaller, caveat]
    }

    fn look_up(&mut self, Entry { key, response }: Entry<'_>, seconds: f64) {
        let is_new_second = seconds as u32 > self.seconds as u32;
        self.seconds = self.seconds.max(seconds);
        // Limited, so that a wild time in a damaged file cannot push an expiry past 32 bits.
        let now = self.began + (self.seconds as u32).min(u32::MAX / 8);
        let counts = u64::from(self.seconds >= self.warmup_seconds);
        self.lookups += counts;
        for Point { shard, hits, .. } in &mut self.curve {
            while is_new_second && shard.upkeep(now) {}
            if shard.get(&key, now).is_some() {
                *hits += counts;
            } else {
                // An answer that may not be cached misses each time, as it would in service.
                let _ = shard.put(&key, response, now);
            }
        }
    }
}

impl Findings for Sizing {
    fn report(&self) -> Report {
        let mut table = Table::new(
            "Hit ratio against memory",
            ["memory", "hit ratio", "entries at the end", "evictions"],
        );
        for Point { memory_bytes, hit_ratio, entries, evictions, .. } in &self.curve {
            let cells = [percent(*hit_ratio), count(*entries as u64), count(*evictions)];
            table.row(ByteSize(*memory_bytes), cells);
        }
        let points = self.curve.iter().map(|point| (point.memory_bytes as f64, point.hit_ratio));
        let Self { seconds, warmup_seconds, lookups, .. } = *self;
        let clock = format!(
            "{} lookups, from {warmup_seconds:.0} s to {seconds:.0} s of the traffic's time",
            count(lookups)
        );
        let mut report = Report {
            title: "pith-loadgen size".into(),
            facts: self.traffic.iter().map(Summary::fact).chain([("counted", clock)]).collect(),
            finding: self.finding(),
            charts: vec![Chart {
                title: table.title.clone(),
                is_more_better: true,
                plot: Plot::Lines {
                    x: Axis::Bytes,
                    y: Axis::Percent,
                    curves: vec![Curve { name: String::new(), group: 0, points: points.collect() }],
                    marker: None,
                },
            }],
            tables: vec![table],
            notes: Vec::new(),
        };
        self.capture.iter().for_each(|census| census.annotate(&mut report));
        report
    }
}
