//! Names the node's figures for Prometheus.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use pith_daemon::monitor::{Metrics, Monitored};
use pith_protocol::{Refusal, Stats};

use super::Node;

/// A figure of `pith stats`, and its value of the metric's label.
type Series = (&'static str, &'static str);

/// A metric's name after `pith_`, its help, its label, and its series. `_total` makes it a counter.
#[rustfmt::skip]
const METRICS: &[(&str, &str, &str, &[Series])] = &[
    ("lookups_total", "Lookups, by result.", "result",
        &[("hits", "fresh"), ("stale_hits", "stale"), ("misses", "miss")]),
    ("native_lookups_total", "Lookups of native answers, by result.", "result",
        &[("native_hits", "fresh"), ("native_stale_hits", "stale"), ("native_misses", "miss")]),
    ("redis_lookups_total", "Lookups of Redis entries, by result.", "result",
        &[("redis_hits", "fresh"), ("redis_stale_hits", "stale"), ("redis_misses", "miss")]),
    ("misses_total", "Misses, by what became of the entry. More memory saves only the evicted ones.", "cause",
        &[("misses_expired", "expired"), ("misses_evicted", "evicted"), ("misses_never_stored", "never_stored")]),
    ("purges_total", "Purges applied.", "", &[("purges", "")]),
    ("puts_total", "Entries stored.", "", &[("puts", "")]),
    ("removals_total", "Entries removed, by cause.", "cause",
        &[("evictions", "evicted"), ("expirations", "expired"), ("deletes", "deleted"), ("purged", "purged")]),
    ("entries", "Entries held, stale ones and Redis entries included.", "", &[("entries", "")]),
    ("redis_entries", "Redis entries held.", "", &[("redis_entries", "")]),
    ("memory_limit_bytes", "The limit for the whole process.", "", &[("memory_limit_bytes", "")]),
    ("huge_page_bytes", "Resident memory in huge pages.", "", &[("huge_page_bytes", "")]),
    ("uptime_seconds", "Time since the start.", "", &[("uptime_seconds", "")]),
    ("leases", "Leases held.", "", &[("leases", "")]),
    ("lease_waiters", "Callers waiting for a lease to end.", "", &[("lease_waiters", "")]),
    ("lease_events_total", "What became of requests for a lease.", "event",
        &[("lease_grants", "granted"), ("lease_waits", "waited"), ("lease_timeouts", "timed_out"), ("lease_overflows", "table_full")]),
    ("connections", "Open connections.", "", &[("connections", "")]),
    ("connection_limit", "The most connections allowed.", "", &[("connection_limit", "")]),
    ("connections_dropped_total", "Connections that the server closed, by reason.", "reason",
        &[("connections_rejected", "limit"), ("connections_unauthorized", "unauthorized"), ("connections_shed", "backlog")]),
    ("snapshot_loading", "1 while the snapshot is being loaded.", "", &[("snapshot_loading", "")]),
    ("snapshot_loaded_entries", "Entries loaded from the snapshot.", "", &[("snapshot_loaded_entries", "")]),
    ("snapshot_damaged", "1 if a snapshot file was found damaged at the start.", "", &[("snapshot_damaged", "")]),
    ("snapshot_saves_total", "Saves, by result.", "result",
        &[("snapshot_saves", "saved"), ("snapshot_failures", "failed")]),
    ("snapshot_age_seconds", "Time since the last save ended, or since the start.", "", &[("snapshot_age_seconds", "")]),
    ("snapshot_bytes", "The size of the last snapshot saved.", "", &[("snapshot_bytes", "")]),
];

impl Monitored for Node {
    async fn measure(&self, metrics: &mut Metrics) {
        let stats = self.stats().await;
        let build = [("version", &*stats.version), ("allocator", &*stats.allocator)];
        metrics.gauge("pith_build_info", "The version and the allocator.", &build, 1.0);
        add_totals(&stats, metrics);
        add_memory(&stats, metrics);
        add_shards(&stats, metrics);
        metrics.latency(
            "pith_request_duration_seconds",
            "From reading a request until the replies of its batch are ready.",
            &[],
            self.threads.latencies(),
        );
        if let Some(expires) = self.access.certificate_expiry() {
            let seconds = expires.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
            let help = "When the TLS certificate expires, in Unix time.";
            metrics.gauge("pith_certificate_expiry_timestamp_seconds", help, &[], seconds);
        }
    }

    fn readiness(&self) -> Result<(), &'static str> {
        self.snapshots.as_ref().map_or(Ok(()), |snapshots| snapshots.readiness())
    }

    async fn check_health(&self) {
        let borrow_shard = |index| {
            let shards = Arc::clone(&self.shards);
            async move { drop(shards.lock(index)) }
        };
        self.threads.on_each_core(borrow_shard).await;
    }
}

fn add_totals(stats: &Stats, metrics: &mut Metrics) {
    let totals = stats.totals();
    for &(name, help, label, series) in METRICS {
        let add = if name.ends_with("_total") { Metrics::counter } else { Metrics::gauge };
        for &(figure, value) in series {
            // Those of snapshots are there only with --snapshot.
            let Some(&total) = totals.get(figure) else { continue };
            let labels: &[_] = if label.is_empty() { &[] } else { &[(label, value)] };
            add(metrics, &format!("pith_{name}"), help, labels, total as f64);
        }
    }
    for reason in Refusal::ALL.map(Refusal::label) {
        let count = stats.total(&format!("refused_{reason}")) as f64;
        let help = "Responses that were not stored, by reason.";
        metrics.counter("pith_refusals_total", help, &[("reason", reason)], count);
    }
}

fn add_memory(stats: &Stats, metrics: &mut Metrics) {
    let [entries, segments, index, idle, resident] =
        ["entry_bytes", "segment_bytes", "index_bytes", "idle_bytes", "rss_bytes"]
            .map(|figure| stats.total(figure));
    let parts = [
        ("entries", entries),
        ("slack", segments.saturating_sub(entries)),
        ("index", index),
        ("idle", idle),
        ("other", resident.saturating_sub(segments + index + idle)),
    ];
    for (part, bytes) in parts {
        metrics.gauge("pith_memory_bytes", "Memory, by part.", &[("part", part)], bytes as f64);
    }
    let each = stats.bytes_per_entry().unwrap_or(0.0);
    metrics.gauge("pith_bytes_per_entry", "Segments and index, for each entry.", &[], each);
}

fn add_shards(stats: &Stats, metrics: &mut Metrics) {
    for (index, figures) in stats.shards.iter().enumerate() {
        let (index, entries) = (index.to_string(), figures["entries"] as f64);
        let lookups = (figures["hits"] + figures["stale_hits"] + figures["misses"]) as f64;
        let labels = [("shard", &*index)];
        metrics.gauge("pith_shard_entries", "Entries held, by shard.", &labels, entries);
        metrics.counter("pith_shard_lookups_total", "Lookups, by shard.", &labels, lookups);
    }
}
