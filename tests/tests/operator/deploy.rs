//! The alert rules and the dashboard in `deploy/` fit the metrics of the real daemons.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::net::UdpSocket;
use std::process::Command;

use pith_tests::raw::Raw;
use pith_tests::{Daemon, binary, run};
use serde_json::{Value, json};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

fn shipped(file: &str) -> String {
    fs::read_to_string(format!("{DEPLOY}/{file}")).unwrap()
}

fn metrics_of(daemon: &Daemon) -> String {
    let (mut raw, mut page) = (Raw::dial(daemon.listener("metrics")), String::new());
    raw.send(b"GET /metrics HTTP/1.1\r\nHost: pith\r\n\r\n");
    raw.socket.read_to_string(&mut page).unwrap();
    page
}

/// The names of metrics in a text, and the values of their labels that it gives in full.
fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"_=\"".contains(c));
    words
        .filter(|word| word.starts_with("pith_") || (word.contains("=\"") && word.ends_with('"')))
        .collect()
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&shipped("dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    targets
        .map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m"))
        .collect()
}

#[test]
fn every_series_that_an_alert_or_a_panel_reads_is_there_from_the_start() {
    let directory = tempfile::tempdir().unwrap();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::write(directory.path().join("cert"), identity.cert.pem()).unwrap();
    fs::write(directory.path().join("key"), identity.signing_key.serialize_pem()).unwrap();
    let start = |command: &mut Command| {
        Daemon::start(command.current_dir(&directory).arg("--metrics-listen=127.0.0.1:0"))
    };
    let node =
        start(&mut Daemon::pithd_command(&["--tls-cert=cert", "--tls-key=key", "--snapshot=file"]));
    let upstream = UdpSocket::bind("127.0.0.1:0").unwrap();
    let sidecar = start(
        Command::new(binary("pith-proxy"))
            .args([
                "--listen=127.0.0.1:0",
                "--tls-ca=cert",
                "--on-purge=/bin/true",
                "--server",
                node.address(),
            ])
            .arg(format!("--upstream={}", upstream.local_addr().unwrap())),
    );

    let served = metrics_of(&node) + &metrics_of(&sidecar);
    let read = shipped("alerts.yml") + &dashboard_queries().join("\n");
    let (served, read) = (names_in(&served), names_in(&read));
    let missing: Vec<_> = read.difference(&served).collect();
    assert!(read.len() > 30 && missing.is_empty(), "{missing:?} of {read:?}");
}

#[test]
#[ignore = "needs promtool"]
fn each_alert_fires_when_it_should() {
    run(Command::new("promtool").args(["test", "rules", "alerts.test.yml"]).current_dir(DEPLOY))
        .success();
    let cases = shipped("alerts.test.yml");
    for alert in
        shipped("alerts.yml").lines().filter_map(|line| line.trim().strip_prefix("- alert:"))
    {
        assert!(cases.contains(&format!("alertname:{alert}\n")), "{alert} has no test");
    }
}

#[test]
#[ignore = "needs promtool"]
fn the_dashboard_queries_are_valid() {
    let queries = dashboard_queries().into_iter().enumerate();
    let rules: Vec<_> =
        queries.map(|(n, query)| json!({"record": format!("panel{n}"), "expr": query})).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": [{"name": "pith", "rules": rules}]}).to_string()).unwrap();
    run(Command::new("promtool").args(["check", "rules"]).arg(file.path())).success();
}
