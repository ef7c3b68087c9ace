//! The metrics and health endpoints of `pithd`.

use std::fs;
use std::process::Command;

use pith_tests::raw::{Raw, http_get};
use pith_tests::{Daemon, run};
use tempfile::TempDir;

fn start() -> (Daemon, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Daemon::pithd_command(&["--metrics-listen", "127.0.0.1:0", "--snapshot"]);
    (Daemon::start(command.arg(directory.path().join("snapshot"))), directory)
}

/// The status and the body.
fn get(server: &Daemon, path: &str) -> (u16, String) {
    http_get(server.listener("metrics"), path)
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
    for line in [
        r#"pith_lookups_total{result="miss"} 1"#,
        r#"pith_native_lookups_total{result="miss"} 1"#,
        r#"pith_redis_lookups_total{result="miss"} 0"#,
        r#"pith_misses_total{cause="never_stored"} 1"#,
        r#"pith_misses_total{cause="evicted"} 0"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line}\n{metrics}");
    }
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
