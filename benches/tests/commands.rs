//! Runs each benchmark on a small scale. They check the caches' answers themselves.

use std::process::{Command, Output};

use pith_loadgen::traffic::{Mix, Model};
use pith_protocol::message_file;
use serde_json::Value;

fn output(words: &str, more: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_pith-benches"))
        .args(words.split(' '))
        .args(more)
        .output()
        .unwrap()
}

fn run(words: &str, more: &[&str]) -> Value {
    let output = output(&format!("{words} --json"), more);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// One column of a table, from top to bottom.
fn column(results: &Value, table: usize, column: &str) -> Vec<f64> {
    let rows = results["tables"][table]["rows"].as_array().unwrap();
    rows.iter().map(|row| row["figures"][column]["median"].as_f64().unwrap()).collect()
}

#[test]
fn each_step_of_the_ladder_saves_memory() {
    let directory = tempfile::tempdir().unwrap();
    let chart = directory.path().join("ladder.svg");
    let results =
        run("ladder --entries 3k --lookups 1k --churn 1", &["--svg", chart.to_str().unwrap()]);
    for allocator in 0..3 {
        let net = column(&results, allocator, "net B");
        assert_eq!(net.len(), 9);
        assert!(net[..6].is_sorted_by(|a, b| a > b), "{net:?}");
    }
    assert!(std::fs::read_to_string(chart).unwrap().contains("(published)"));
}

#[test]
fn every_subject_answers_rightly_from_a_file_of_chains_denials_and_signatures() {
    let (mut bytes, mut scratch) = (Vec::new(), Vec::new());
    for number in 0..2000 {
        message_file::write(
            Model::new(Mix::Resolver, 1).entry(number, &mut scratch).response,
            &mut bytes,
        );
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let flags =
        ["--allocators", "system", "--lookups", "1k", "--file", file.path().to_str().unwrap()];
    assert_eq!(column(&run("ladder --entries 2000", &flags), 0, "settled B").len(), 9);

    let short = output("ladder --entries 2001", &flags);
    assert!(!short.status.success());
    assert!(String::from_utf8_lossy(&short.stderr).contains("2000 cacheable answers but 2001"));
}

#[test]
fn a_full_cache_misses_more_than_an_unbounded_one_and_pith_less_than_segcache() {
    let flags = "--entries 60k --lookups 160k --rate 20k --exponent 0.2";
    let results =
        run(&format!("misses --memory 4MiB {flags} --policies merge --segments 8KiB"), &[]);
    for flood in 0..2 {
        let misses = column(&results, flood, "misses per 1,000");
        let [pith, _, lru, _, unbounded, segcache] = misses[..] else { panic!("{misses:?}") };
        assert!(
            unbounded > 0.0 && pith.min(lru) > 1.05 * unbounded && pith < segcache,
            "{misses:?}"
        );
    }
}

#[test]
fn turnovers_lose_little_memory() {
    let held = column(
        &run("turnover --memory 4MiB --turnovers 2", &[]),
        0,
        "% of a fresh fill, sizes held",
    );
    assert!(held.len() == 2 && held.iter().all(|share| (60.0..120.0).contains(share)), "{held:?}");
}

#[test]
fn stalls_times_every_call_and_finds_long_work_cut_into_slices() {
    let results = run("stalls --entries 80k --memory 4MiB --rounds 1", &[]);
    let calls = column(&results, 0, "calls");
    assert_eq!(calls[..3], [80_000.0, 40_000.0, 40_000.0]);
    assert!(calls[3] > 10.0 && calls[4] > 10.0, "{calls:?}");
    let quantiles = ["p50", "p99", "longest"].map(|heading| column(&results, 0, heading));
    assert!((0..5).all(|phase| quantiles.iter().map(|all| all[phase]).is_sorted()), "{results}");
}

#[test]
fn ratios_are_those_of_the_figures_beside_them() {
    let assert_near = |got: &[f64], want: Vec<f64>| {
        let is_near = |(got, want): (&f64, &f64)| (got / want - 1.0).abs() < 1e-9;
        assert!(got.len() > 3 && got.iter().zip(&want).all(is_near), "{got:?} {want:?}");
    };
    let cores = run("cores --entries 1k --lookups 1k --rounds 1", &[]);
    let rates = column(&cores, 0, "million lookups/s");
    assert_near(&column(&cores, 0, "times one core"), rates.iter().map(|r| r / rates[0]).collect());

    let calls = run("operations --entries 1k,2k --calls 1k", &[]);
    let [small, large, ratios] = ["1,000", "2,000", "2,000 ÷ 1,000"].map(|c| column(&calls, 0, c));
    assert_near(&ratios, large.iter().zip(small).map(|(large, small)| large / small).collect());
}

#[test]
fn names_of_words_pack_to_under_three_quarters() {
    let packed = column(&run("names --entries 1k", &[]), 0, "packed, %");
    assert!(
        packed.len() == 2 && packed.iter().all(|share| (30.0..75.0).contains(share)),
        "{packed:?}"
    );
}

#[test]
fn sharing_saves_upstream_queries_and_leases_leave_no_duplicates() {
    let results = run("fleet --entries 1k --lookups 10k --rate 2k", &[]);
    let (queries, duplicates) =
        (column(&results, 0, "upstream queries"), column(&results, 0, "of which duplicates"));
    assert!(queries[..3].is_sorted_by(|a, b| a > b), "{queries:?}");
    assert!(duplicates[1] > 0.0 && duplicates[2] == 0.0, "{duplicates:?}");
}

#[test]
#[ignore = "needs Redis"]
fn the_client_and_the_redis_crate_make_every_kind_of_call() {
    let results = run("calls --entries 1k --calls 2k --rounds 1", &[]);
    for kind in 0..5 {
        let [rates, server] =
            ["thousand calls/s", "server CPU µs"].map(|c| column(&results, kind, c));
        let ratio =
            &results["tables"][kind]["rows"][0]["figures"]["times the redis crate"]["median"];
        assert!((ratio.as_f64().unwrap() / (rates[0] / rates[1]) - 1.0).abs() < 1e-9, "{results}");
        assert!(server.iter().all(|&micros| micros > 0.0), "{results}");
    }
}
