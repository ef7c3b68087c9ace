//! Deadlines and limits: one late call or refused connection costs nobody else.

use std::sync::Arc;
use std::time::Duration;

use pith_client::{Client, Config, Error, Stream};
use pith_protocol::dns::rtype;
use pith_protocol::frame::{Frame, MAX_REQUEST};
use pith_protocol::{Generation, Key, Lookup, NodeInfo, PurgeLog, PurgePage, Reply, Request};
use pith_tests::Daemon;
use pith_tests::messages::name;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{Instant, sleep, sleep_until};

use crate::cluster::{RUNTIME, connect, names, pass};

/// A node that misses everything, says nothing from 1 s on for `pause`, and never answers a TXT get.
async fn mock_node(mut stream: DuplexStream, start: Instant, pause: Duration) {
    let (mut input, log) = (Vec::new(), PurgeLog::new(Generation(1)));
    let (paused_at, mut last_follow) = (start + Duration::from_secs(1), None);
    while stream.read_buf(&mut input).await.is_ok_and(|len| len > 0) {
        if Instant::now() >= paused_at {
            sleep_until(paused_at + pause).await;
        }
        let mut output = Vec::new();
        while let Some(frame) = Frame::peek(&input, MAX_REQUEST).unwrap() {
            let reply = match Request::read(&frame).unwrap() {
                Request::Hello(_) => Some(Reply::Welcome { shards: 1, shard: 0 }),
                Request::Describe => Some(Reply::Node(NodeInfo {
                    name: None,
                    incarnation: 1,
                    unix_millis: 0,
                    max_ttl: 60,
                    connections: 1,
                    max_connections: 100,
                })),
                Request::FollowPurges { after } => last_follow
                    .replace(after)
                    .is_none()
                    .then(|| Reply::Purges(PurgePage::of(&log, after, 0))),
                Request::Get { key, .. } if key.question.qtype == rtype::TXT => None,
                Request::Get { .. } => Some(Reply::Lookup(Lookup::miss(Generation(1)))),
                _ => Some(Reply::Done),
            };
            reply.inspect(|reply| reply.write(frame.id, &mut output));
            input.drain(..frame.wire_len());
        }
        stream.write_all(&output).await.unwrap();
    }
}

/// How long each get takes to fail, in milliseconds. Each is made so long after the pause begins.
async fn failures(pause_millis: u64, gets: &[(u64, u16)]) -> Vec<Option<u128>> {
    let (mut config, start) = (Config::new(["127.0.0.1:1"]), Instant::now());
    config.dialer = Arc::new(move |_| {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        tokio::spawn(mock_node(theirs, start, Duration::from_millis(pause_millis)));
        Box::pin(async { Ok(Box::new(ours) as Box<dyn Stream>) })
    });
    let (client, qname) = (Client::connect(config).await.unwrap(), name("a.test"));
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
            let threads: Vec<_> = (0..16).map(|_| client.fork()).collect();
            resolved += threads.iter().map(|fork| pass(fork, &names, 1).resolved).sum::<u32>();
            threads
        })
        .collect();
    assert_eq!((resolved, node.stat("entries")), (200, 200));
}
