//! The metrics and health endpoints of `pithd`, and the dashboard that reads them.

use std::fs;
use std::io::Read;
use std::process::Command;

use pith_tests::raw::Raw;
use pith_tests::{Daemon, run};
use serde_json::{Value, json};
use tempfile::TempDir;

fn start() -> (Daemon, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Daemon::pithd_command(&["--metrics-listen", "127.0.0.1:0", "--snapshot"]);
    (Daemon::start(command.arg(directory.path().join("snapshot"))), directory)
}

/// The status and the body.
fn get(server: &Daemon, path: &str) -> (u16, String) {
    let (mut raw, mut text) = (Raw::dial(server.listener("metrics")), String::new());
    raw.send(format!("GET {path} HTTP/1.1\r\nHost: pith\r\n\r\n").as_bytes());
    raw.socket.read_to_string(&mut text).unwrap();
    (text[9..12].parse().unwrap(), text.split_once("\r\n\r\n").unwrap().1.into())
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value =
        serde_json::from_str(include_str!("../../deploy/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    targets
        .map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m"))
        .collect()
}

#[test]
fn probes_are_answered_past_idle_connections() {
    let (server, _directory) = start();
    let _idle: Vec<_> = (0..50).map(|_| Raw::dial(server.listener("metrics"))).collect();
    assert_eq!(["/health", "/ready", "/"].map(|path| get(&server, path).0), [200, 200, 404]);
}

#[test]
fn metrics_count_requests_and_cover_the_dashboard() {
    let (server, _directory) = start();
    assert_eq!(server.pith(["get", "private.test"]).code, Some(1));
    let (_, metrics) = get(&server, "/metrics");
    assert!(metrics.contains("\npith_lookups_total{result=\"miss\"} 1\n"), "{metrics}");
    assert!(!metrics.contains("private"));
    for query in dashboard_queries() {
        let name =
            query.split(['(', ')', '[', ' ']).find(|word| word.starts_with("pith_")).unwrap();
        assert!(metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_the_dashboard_queries() {
    let (server, directory) = start();
    let path = directory.path().join("checked");
    fs::write(&path, get(&server, "/metrics").1).unwrap();
    run(Command::new("promtool").args(["check", "metrics"]).stdin(fs::File::open(&path).unwrap()))
        .success();

    let queries = dashboard_queries().into_iter().enumerate();
    let rules: Vec<_> =
        queries.map(|(n, query)| json!({"record": format!("panel{n}"), "expr": query})).collect();
    fs::write(&path, json!({"groups": [{"name": "pith", "rules": rules}]}).to_string()).unwrap();
    run(Command::new("promtool").args(["check", "rules"]).arg(&path)).success();
}
