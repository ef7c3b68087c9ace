//! `pith stats`

use std::fmt::Write;
use std::time::Duration;

use bytesize::ByteSize;
use indicatif::HumanCount;
use pith_client::Client;
use pith_protocol::{Counters, Refusal, Stats};
use serde_json::{Value, json};

use crate::output::{Output, counted};
use crate::report::report;

/// The shard table's headings, and the counters under them.
const COLUMNS: [(&str, &str); 9] = [
    ("entries", "entries"),
    ("hits", "hits"),
    ("stale hits", "stale_hits"),
    ("misses", "misses"),
    ("puts", "puts"),
    ("evictions", "evictions"),
    ("leases", "leases"),
    ("index", "index_bytes"),
    ("segments", "segment_bytes"),
];

pub async fn run(client: &Client, output: Output) -> anyhow::Result<()> {
    let results = client.stats().await;
    let mut fleet = Stats::default();
    for stats in results.iter().flat_map(|node| &node.result) {
        fleet.shards.extend(stats.shards.iter().cloned());
        for (name, &value) in &stats.process {
            let total = fleet.process.entry(name.clone()).or_default();
            *total = if name.ends_with("_seconds") { value.max(*total) } else { *total + value };
        }
        for (all, own) in
            [(&mut fleet.version, &stats.version), (&mut fleet.allocator, &stats.allocator)]
        {
            *all = if all.is_empty() || all == own { own.clone() } else { "mixed".into() };
        }
    }
    let describe = |stats: &Stats| {
        let mut fields = totals(stats);
        fields["per_shard"] = json!(stats.shards);
        (node_text(stats), fields)
    };
    report(
        client,
        &results,
        (headline(&fleet) + &lookups_text(&fleet), totals(&fleet)),
        describe,
        output,
        "no figures from",
    )
}

fn totals(stats: &Stats) -> Value {
    let mut fields = json!(stats.totals());
    fields["shards"] = json!(stats.shards.len());
    fields["version"] = json!(stats.version);
    fields["allocator"] = json!(stats.allocator);
    fields["bytes_per_entry"] = json!(stats.bytes_per_entry());
    fields
}

fn headline(stats: &Stats) -> String {
    let [entries, hits, stale, misses] =
        ["entries", "hits", "stale_hits", "misses"].map(|name| stats.total(name));
    let mut text = counted(HumanCount(entries), "entry");
    // Below this, the figure is mostly the empty index.
    if let Some(bytes) = stats.bytes_per_entry().filter(|_| entries >= 100_000) {
        text += &format!(" at {bytes:.1} bytes each");
    }
    text += &format!(
        ", {} resident of {}",
        ByteSize(stats.total("rss_bytes")),
        ByteSize(stats.total("memory_limit_bytes"))
    );
    if hits + stale + misses > 0 {
        text +=
            &format!(", {:.1}% fresh hits", 100.0 * hits as f64 / (hits + stale + misses) as f64);
    }
    text
}

/// Who looks up, and why lookups miss. Each line starts with its line break.
fn lookups_text(stats: &Stats) -> String {
    let lookups_by = |kind| -> u64 {
        ["hits", "stale_hits", "misses"]
            .iter()
            .map(|name| stats.total(&format!("{kind}_{name}")))
            .sum()
    };
    let [native, redis] = ["native", "redis"].map(lookups_by);
    let mut text = String::new();
    if native + redis > 0 {
        text += &format!("\n  lookups: {} native, {} Redis", HumanCount(native), HumanCount(redis));
    }
    if stats.total("misses") > 0 {
        let [expired, evicted, never_stored] = ["expired", "evicted", "never_stored"]
            .map(|cause| HumanCount(stats.total(&format!("misses_{cause}"))));
        let share = 100.0 * evicted.0 as f64 / (native + redis) as f64;
        text += &format!(
            "\n  misses: {expired} expired, {evicted} evicted, {never_stored} never stored"
        );
        text += &format!("; more memory could save at most {share:.1}% of lookups");
    }
    text
}

fn node_text(stats: &Stats) -> String {
    let mut text = format!(
        "{}\n  pithd {}, allocator {}, {}, {}, up {}{}\n",
        headline(stats),
        stats.version.escape_debug(),
        stats.allocator.escape_debug(),
        counted(stats.shards.len(), "shard"),
        counted(stats.total("connections"), "connection"),
        humantime::format_duration(Duration::from_secs(stats.total("uptime_seconds"))),
        lookups_text(stats),
    );
    let row = |label: String, counters: &Counters| {
        let cells = COLUMNS.map(|(_, name)| match counters.get(name).copied().unwrap_or(0) {
            bytes if name.ends_with("_bytes") => ByteSize(bytes).to_string(),
            count => HumanCount(count).to_string(),
        });
        (label, cells)
    };
    let mut rows = vec![("shard".to_owned(), COLUMNS.map(|(heading, _)| heading.to_owned()))];
    rows.extend(
        stats.shards.iter().enumerate().map(|(index, counters)| row(index.to_string(), counters)),
    );
    rows.extend((stats.shards.len() > 1).then(|| row("all".into(), &stats.totals())));
    for (label, cells) in &rows {
        text += &format!("  {label:>5}");
        for (column, cell) in cells.iter().enumerate() {
            let width = rows.iter().map(|(_, cells)| cells[column].len()).max().unwrap_or(0);
            let _ = write!(text, "  {cell:>width$}");
        }
        text.push('\n');
    }
    for refusal in Refusal::ALL {
        if let count @ 1.. = stats.total(&format!("refused_{}", refusal.label())) {
            let _ = writeln!(text, "  {} refused because {refusal}", HumanCount(count));
        }
    }
    text
}
