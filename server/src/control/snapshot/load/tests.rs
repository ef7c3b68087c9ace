//! Requests that meet a load. A node's load waits for `Node::start`, so they always do.

use std::fs;
use std::path::Path;
use std::time::Duration;

use pith_protocol::{Generation, Purge, PurgeLog, Reply, Request};

use crate::control::snapshot::SavedState;
use crate::offline::OfflineNode;
use crate::testing::{Sample, connect, decode, encode, setup};

fn open(path: &Path) -> OfflineNode {
    let mut log = PurgeLog::new(Generation(1));
    let saved = SavedState::open(path, Duration::ZERO, &mut log).unwrap();
    OfflineNode::assemble(setup(), log, Some(saved)).unwrap()
}

/// Saves these answers and the Redis key `k`, and opens a node that has yet to load them.
async fn about_to_load(path: &Path, samples: &[Sample]) -> OfflineNode {
    let first = path.with_added_extension("first");
    let mut node = open(&first);
    let (native, redis) = (connect(&mut node), node.connect_redis());
    samples.iter().for_each(|sample| node.send(native, &encode(&[sample.put(Generation::ANY)])));
    node.send(redis, b"SET k v\n");
    node.node.save().await.unwrap();
    fs::copy(first, path).unwrap();
    open(path)
}

fn figure(node: &OfflineNode, name: &str) -> u64 {
    node.node.quick_stats().total(name)
}

#[tokio::test]
async fn a_load_undoes_no_put_delete_purge_or_flush_and_a_save_waits_for_it() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("snapshot");
    let samples = ["kept", "replaced", "deleted", "purged"].map(|name| Sample::new(name, 9000));
    let (mut node, newer) = (about_to_load(&path, &samples).await, Sample::new("replaced", 5000));
    let (native, redis) = (connect(&mut node), node.connect_redis());
    let requests = [
        newer.put(Generation::ANY),
        Request::Delete { key: samples[2].key() },
        Request::Purge(Purge::Name(samples[3].name.as_name())),
    ];
    assert_eq!(decode(&node.exchange(native, &encode(&requests)).await).len(), 3);
    assert_eq!(node.exchange(redis, b"FLUSHALL\n").await, b"+OK\r\n");
    node.send(native, &encode(&[Request::Snapshot]));
    tokio::task::yield_now().await;
    assert_eq!(["snapshot_loading", "entries"].map(|name| figure(&node, name)), [1, 1]);

    node.node.start();
    assert_eq!(decode(&node.exchange(native, b"").await), [(1, Reply::Done)]);
    let ttls = samples.each_ref().map(|sample| sample.ttl_on(&mut node));
    assert!(matches!(ttls, [Some(8000..=9000), Some(5000), None, None]), "{ttls:?}");
    let figures = ["snapshot_loading", "redis_entries", "snapshot_saves"];
    assert_eq!(figures.map(|name| figure(&node, name)), [0, 0, 1]);
    assert!(fs::read(path).unwrap().windows(4).any(|bytes| bytes == b"kept"));
}

#[tokio::test]
async fn a_shutdown_during_a_load_leaves_the_snapshot_as_it_is() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("snapshot");
    let node = about_to_load(&path, &[Sample::new("kept", 9000)]).await;
    let before = fs::read(&path).unwrap();
    let (stopped, ()) = tokio::join!(biased; node.node.stop(), async { node.node.start() });
    stopped.unwrap();
    assert_eq!((figure(&node, "snapshot_loading"), fs::read(&path).unwrap()), (1, before));
}
