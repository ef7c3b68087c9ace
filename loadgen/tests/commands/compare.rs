//! `compare` and `ab`.

use serde_json::Value;

use crate::{assert_fails, json, loadgen, number};

fn median(compare: &Value, row: &str, target: &str, metric: &str) -> f64 {
    number(&compare["rows"][row]["targets"][target][metric]["median"])
}

#[test]
fn ab_gives_each_allocator_the_same_work_and_calls_nothing_on_one_round() {
    for (cache, entries) in
        [("--memory 64MiB", 2000.0 + 5000.0 + 6400.0), ("--layout step5", 1600.0)]
    {
        let trial =
            json(&mut loadgen(&format!("ab --entries 2k --rounds 1 --duration 10ms {cache}")));
        let figure = |of: &str, name: &str| number(&trial["allocators"][of][name]["median"]);
        assert!((figure("system", "entries") / entries - 1.0).abs() < 0.05, "{trial}");
        for allocator in ["jemalloc", "mimalloc", "system"] {
            assert_eq!(figure(allocator, "entries"), figure("system", "entries"));
            assert!(
                figure(allocator, "peak_bytes") >= figure(allocator, "settled_bytes"),
                "{trial}"
            );
        }
        assert_eq!(trial["verdicts"], serde_json::json!({}));
    }
}

#[test]
fn compare_says_when_a_sample_is_too_small() {
    let compare =
        json(&mut loadgen("compare --targets pith --rows memory,put --entries 9 --rounds 1"));
    let warnings = compare["warnings"].to_string();
    assert!(warnings.contains("In memory (pith) and put (pith): too few"), "{warnings}");
}

#[test]
fn compare_names_the_peers_that_it_did_not_find() {
    let compare = json(
        loadgen("compare --entries 2000 --rounds 1 --duration 100ms --rows get").env("PATH", ""),
    );
    assert_eq!(compare["not_found"], serde_json::json!(["redis", "valkey", "memcached"]));
    assert!(
        number(&compare["rows"]["get"]["ratios"]["floor"]["operations_per_second"]["median"]) > 0.0
    );
    assert_fails(
        loadgen("compare --targets pith,redis").env("PATH", ""),
        "redis-server is not on the PATH",
    );
}

#[test]
#[ignore = "needs redis-server, valkey-server and memcached"]
fn compare_measures_every_row_on_every_peer() {
    let every_row = "memory,put,put-leased,blocking,blocking-unix,get,multi-get,miss,get-32,get-1000,round-trip,overwrite,resolve,evict,tail-quiet,tail-purge,tail-snapshot,tail-evict,tail-growth";
    let some = "memory,put,get,multi-get,round-trip";
    let unbound = "memory,put,get,multi-get,miss,blocking-unix";
    for (form, rows) in [("native", every_row), ("unbound", unbound), ("native --tls", some)] {
        let flags = "--entries 20000 --rounds 1 --duration 100ms --rate 2000 --evict-memory 24MiB";
        let compare = json(&mut loadgen(&format!("compare {flags} --form {form} --rows {rows}")));
        assert_eq!(compare["not_found"], serde_json::json!([]));
        for row in rows.split(',') {
            let standing = &compare["rows"][row];
            let [peer, headline] =
                ["best_peer", "headline"].map(|name| standing[name].as_str().unwrap());
            assert!(number(&standing["ratios"][peer][headline]["median"]) > 0.0, "{row}");
        }
        if rows == every_row {
            assert_eq!(median(&compare, "miss", "pith", "hit_ratio"), 0.0);
        }
        for target in ["pith", "redis", "valkey", "memcached"] {
            let median = |row, metric| median(&compare, row, target, metric);
            assert_eq!(
                (median("memory", "entries"), median("multi-get", "hit_ratio")),
                (20_000.0, 1.0),
                "{target}"
            );
        }
    }
}

#[test]
#[ignore = "needs redis-server, valkey-server, redis-cli, and pith beside this program"]
fn the_commands_and_a_restart_keep_every_entry() {
    let rows = "import,snapshot,export,purge,restart";
    let compare = json(&mut loadgen(&format!("compare --entries 1k --rounds 1 --rows {rows}")));
    for (row, target) in
        rows.split(',').flat_map(|row| ["pith", "redis", "valkey"].map(|t| (row, t)))
    {
        assert_eq!(median(&compare, row, target, "entries"), 1000.0, "{row}, {target}");
    }
}

const DNS: &str = "compare --form dns --entries 1k --rounds 1 --duration 100ms";

/// A resolver also asks for the names that aliases lead to.
#[track_caller]
fn assert_only_misses_go_upstream(compare: &Value, target: &str) {
    let sent = |row| median(compare, row, target, "upstream_share");
    assert!(sent("miss") >= 1.0 && sent("miss-tcp") >= 1.0, "{target}: {compare}");
    assert!(sent("hit") < 0.1 && sent("hit-tcp") < 0.1, "{target}: {compare}");
}

#[test]
fn the_sidecar_is_asked_real_dns_over_udp_and_tcp() {
    let compare = json(loadgen(DNS).args(["--evict-memory", "128MiB"]).env("PATH", ""));
    assert_eq!(compare["not_found"], serde_json::json!(["dnsdist", "knot", "unbound"]));
    assert_only_misses_go_upstream(&compare, "pith");
    assert!(median(&compare, "hit", "floor", "operations_per_cpu_second") > 0.0);
    assert!(median(&compare, "upstream", "pith", "upstream_share") < 0.25, "{compare}");
}

#[test]
#[ignore = "needs dnsdist, kresd and unbound"]
fn each_dns_peer_is_measured_and_private_caches_ask_upstream_more() {
    let compare = json(&mut loadgen(DNS));
    for target in ["dnsdist", "knot", "unbound"] {
        assert_only_misses_go_upstream(&compare, target);
        let advantage = &compare["rows"]["upstream"]["ratios"][target]["upstream_share"]["median"];
        assert!(number(advantage) > 1.5, "{target}: {advantage}");
    }
}

#[test]
#[ignore = "needs unbound with cachedb, and redis-server"]
fn unbound_waits_for_its_cachedb_and_hits_in_it() {
    let flags = "--entries 1k --rounds 1 --rows cachedb-miss,cachedb-hit --targets pith,redis";
    let compare = json(&mut loadgen(&format!("compare --form dns {flags}")));
    for target in ["pith", "redis"] {
        assert!(median(&compare, "cachedb-miss", target, "upstream_share") >= 1.0, "{compare}");
        assert!(median(&compare, "cachedb-hit", target, "upstream_share") < 0.5, "{compare}");
        assert!(median(&compare, "cachedb-hit", target, "p50_micros") > 1000.0, "{compare}");
    }
}
