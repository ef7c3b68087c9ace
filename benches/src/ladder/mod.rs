//! The layout ladder: every subject under every allocator, each in a fresh process.

pub mod rung;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use pith_loadgen::figures::{count, interleave};
use pith_loadgen::ratio::Spread;
use pith_loadgen::report::{Bar, Chart, Plot};
use pith_server::allocator::Allocator;
use pith_settings::parse;

use self::rung::{BATCH_INSERTS, BATCH_LOOKUP, INSERTS, Job, LOOKUP, NET, RESIDENT, Subject};
use crate::results::{Results, Table, show};
use crate::workload::{Traffic, parse_count};

/// Net bytes, allocated bytes, thousand inserts a second and lookup nanoseconds.
const PUBLISHED: [(&str, [f64; 4]); 2] = [
    ("Cloudflare, before", [953.0, 1100.0, 625.0, 828.0]),
    ("Cloudflare, after", [420.0, 461.0, 893.0, 670.0]),
];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    traffic: Traffic,
    /// How many entries to store, such as 500k or 1M,1.5M,2M
    #[arg(long, default_value = "2M", value_delimiter = ',', value_parser = parse_count)]
    entries: Vec<usize>,
    #[arg(long, value_delimiter = ',', default_values_t = Subject::value_variants().to_vec(), value_enum)]
    subjects: Vec<Subject>,
    #[arg(long, value_delimiter = ',', default_values_t = Allocator::ALL, value_enum)]
    allocators: Vec<Allocator>,
    /// How many lookups to time
    #[arg(long, default_value = "2M", value_parser = parse_count)]
    lookups: usize,
    /// How many times to replace as many entries as are held. 0 leaves the churn out
    #[arg(long, default_value_t = 2)]
    churn: u8,
    #[arg(long, default_value_t = 1, value_parser = parse::count_in(1..=1000_u32))]
    rounds: u32,
    /// Write a chart of the first table's net bytes, beside the published figures
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<Results> {
    let mut results = Results::new("The layout ladder", vec![options.traffic.fact()]);
    let mut advantages = Table::new("How many times better pith is");
    for &entries in &options.entries {
        for &allocator in &options.allocators {
            let title = format!("{} entries, {allocator}", count(entries as u64));
            let mut table = Table::new(format!("{title}: bytes and allocations are per entry"));
            for (_, subject) in interleave(&options.subjects, options.rounds) {
                let Options { lookups, churn, .. } = *options;
                let job =
                    Job { traffic: options.traffic.clone(), subject, entries, lookups, churn };
                table.add(subject.label(), in_child(&job, allocator)?);
            }
            compare(&table, &title, &mut advantages);
            results.charts.push(chart(&table, &title));
            results.tables.push(table);
        }
    }
    let mut published = Table::new("As published, on other hardware and entries");
    for (name, figures) in PUBLISHED {
        published.add(name, [NET, rung::ALLOCATED, INSERTS, LOOKUP].into_iter().zip(figures));
    }
    results.tables.extend([advantages, published]);
    results.notes = vec![
        "Bytes include the index. All but pith are given their size beforehand, outside the timing.",
        "The wire map and Segcache store a message without checking it. Segcache's heap, which it \
         maps itself, is counted as allocated. It just fits the fill, so the churn makes it evict, and its \
         settled bytes are per entry that it still holds.",
    ];
    if let Some(path) = &options.svg {
        let svg = results.charts[0].to_svg()?;
        std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(results)
}

fn in_child(job: &Job, allocator: Allocator) -> Result<rung::Figures> {
    let output = Command::new(std::env::current_exe()?)
        .args(["rung", &serde_json::to_string(job)?])
        .env(Allocator::VARIABLE, allocator.to_string())
        .output()?;
    let (name, error) = (job.subject.label(), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{name} ended with {}: {}", output.status, error.trim());
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn compare(table: &Table, title: &str, advantages: &mut Table) {
    // The heading, the other's column, pith's column, and whether more is better.
    let measures = [
        ("resident bytes", RESIDENT, RESIDENT, false),
        ("inserts", INSERTS, INSERTS, true),
        ("batched inserts", INSERTS, BATCH_INSERTS, true),
        ("lookups", LOOKUP, LOOKUP, false),
        ("batched lookups", LOOKUP, BATCH_LOOKUP, false),
    ];
    for other in [Subject::Step5, Subject::Segcache].map(Subject::label) {
        for (heading, theirs, ours, is_more_better) in measures {
            let pairs =
                table.rounds(other, theirs).iter().zip(table.rounds(Subject::Pith.label(), ours));
            for (theirs, ours) in pairs {
                let ratio = if is_more_better { ours / theirs } else { theirs / ours };
                advantages.add(&format!("{title}, than {other}"), [(heading, ratio)]);
            }
        }
    }
}

fn chart(table: &Table, title: &str) -> Chart {
    let published =
        PUBLISHED.map(|(name, [net, ..])| (format!("{name} (published)"), Spread::of([net]), 7));
    let measured = table.rows.iter().map(|row| {
        let group = usize::from(row.name != Subject::Pith.label());
        (row.name.clone(), table.spread(&row.name, NET), group)
    });
    let bars = published.into_iter().chain(measured).filter_map(|(name, value, group)| {
        Some(Bar { name, value: value?, text: format!("{} B", show(value?.median)), group })
    });
    let title = format!("Net bytes per entry, {title}");
    Chart { title, is_more_better: false, plot: Plot::Bars(bars.collect()) }
}
