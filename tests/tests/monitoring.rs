//! The metrics and health endpoints of `pithd`.

use std::fs;
use std::io::Read;
use std::process::Command;

use pith_tests::raw::Raw;
use pith_tests::{Daemon, run};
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

#[test]
fn probes_are_answered_past_idle_connections() {
    let (server, _directory) = start();
    let _idle: Vec<_> = (0..50).map(|_| Raw::dial(server.listener("metrics"))).collect();
    assert_eq!(["/health", "/ready", "/"].map(|path| get(&server, path).0), [200, 200, 404]);
}

#[test]
fn metrics_count_requests_and_show_no_name() {
    let (server, _directory) = start();
    assert_eq!(server.pith(["get", "private.test"]).code, Some(1));
    let (_, metrics) = get(&server, "/metrics");
    assert!(metrics.contains("\npith_lookups_total{result=\"miss\"} 1\n"), "{metrics}");
    assert!(!metrics.contains("private"));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let (server, directory) = start();
    let path = directory.path().join("checked");
    fs::write(&path, get(&server, "/metrics").1).unwrap();
    run(Command::new("promtool").args(["check", "metrics"]).stdin(fs::File::open(&path).unwrap()))
        .success();
}
