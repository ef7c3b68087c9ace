//! Deadlines and limits: one late call or refused connection costs nobody else.

use std::fs;
use std::process::Command;
use std::time::Duration;

use pith_client::{Client, Error};
use pith_protocol::Key;
use pith_protocol::dns::rtype;
use pith_tests::messages::name;
use pith_tests::resolvers::free_address;
use pith_tests::{Daemon, binary, wait_until};
use tokio::time::{Instant, sleep};

use crate::cluster::{RUNTIME, connect, names, pass};
use crate::mock;

/// How long each get takes to fail, in milliseconds. Each is made so long after the pause begins.
async fn failures(pause_millis: u64, gets: &[(u64, u16)]) -> Vec<Option<u128>> {
    let (client, qname) = (mock::client(Duration::from_millis(pause_millis)).await, name("a.test"));
    let get = async |&(after, qtype): &(u64, u16)| {
        sleep(Duration::from_millis(1000 + after)).await;
        let asked_at = Instant::now();
        let error = client.get(&Key::new(qname.as_name(), qtype)).await.err()?;
        assert!(matches!(error, Error::Timeout { .. }), "{error}");
        Some(asked_at.elapsed().as_millis())
    };
    futures_util::future::join_all(gets.iter().map(get)).await
}

#[tokio::test(start_paused = true)]
async fn a_pause_shorter_than_the_deadline_fails_no_call() {
    assert_eq!(failures(98, &[0, 40, 80, 97].map(|after| (after, rtype::A))).await, [None; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_longer_pause_fails_only_the_calls_past_their_own_deadline() {
    let gets = [0, 20, 60, 95, 110, 160].map(|after| (after, rtype::A));
    // The fifth is made while the node counts as down, and so fails at once.
    assert_eq!(failures(150, &gets).await, [Some(100), Some(100), None, None, Some(0), None]);
}

#[tokio::test(start_paused = true)]
async fn one_call_that_is_never_answered_fails_no_other() {
    let gets = [(0, rtype::TXT), (0, rtype::A), (99, rtype::A), (101, rtype::A), (900, rtype::A)];
    assert_eq!(failures(0, &gets).await, [Some(100), None, None, None, None]);
}

#[test]
fn threads_share_the_connections_that_a_full_node_has_room_for() {
    let node = Daemon::pithd(&["--max-connections", "8"]);
    let (servers, names) = ([node.address().into()], names(200, "test"));
    let mut resolved = 0;
    let _sidecars: Vec<Vec<Client>> = (0..2)
        .map(|_| {
            let (client, _in_runtime) = (connect(&servers, |_| {}), RUNTIME.enter());
            // The other sidecar's refused connections each hold a place for a moment.
            wait_until("it is let in", || client.nodes()[0].1);
            let threads: Vec<_> = (0..16).map(|_| client.fork()).collect();
            resolved += threads.iter().map(|fork| pass(fork, &names, 1).resolved).sum::<u32>();
            threads
        })
        .collect();
    assert_eq!((resolved, node.stat("entries")), (200, 200));
}

#[test]
fn a_sidecar_says_why_a_node_stays_away_and_trusts_a_renewed_certificate() {
    let (directory, address) = (tempfile::tempdir().unwrap(), free_address().to_string());
    let [cert, key, trusted] =
        ["cert", "key", "trusted"].map(|name| directory.path().join(name).display().to_string());
    let start_node = || {
        let new = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(&cert, new.cert.pem()).unwrap();
        fs::write(&key, new.signing_key.serialize_pem()).unwrap();
        Daemon::pithd(&["--listen", &address, "--tls-cert", &cert, "--tls-key", &key])
    };
    let node = start_node();
    fs::copy(&cert, &trusted).unwrap();
    let flags = ["--redis-listen", "127.0.0.1:0", "--server", &address, "--tls-ca", &trusted];
    let sidecar = Daemon::start(Command::new(binary("pith-proxy")).args(flags));
    wait_until("the node joins", || sidecar.log().contains("node joined"));

    drop(node);
    let _node = start_node();
    wait_until("the cause is logged", || sidecar.log().contains("certificate"));
    fs::copy(&cert, &trusted).unwrap();
    wait_until("the node returns", || sidecar.log().contains("node returned"));
}
