//! A purge holds whichever nodes it missed.

use std::time::Duration;

use pith_client::{Client, Next};
use pith_protocol::dns::{NameBuf, rtype};
use pith_protocol::{GetOptions, Key, Purge, RedisKey, Refusal, Value};
use pith_tests::messages::{answer, name};
use pith_tests::wait_until;

use crate::cluster::{Cluster, RUNTIME, connect, names, pass};
use crate::mock;

fn redis_key(name: &NameBuf) -> RedisKey<'_> {
    RedisKey { database: 0, bytes: name.as_name().as_bytes() }
}

/// Three nodes with 300 names of `a.test`, each as an answer and as a Redis entry.
fn filled() -> (Cluster, Client, Vec<NameBuf>) {
    let (cluster, names) = (Cluster::new(3), names(300, "a.test"));
    let client = cluster.client(1);
    for name in &names {
        let bytes = &answer(&Key::new(name.as_name(), rtype::A), 3600, &[192, 0, 2, 1]);
        client
            .set_value(redis_key(name), Value { bytes, seconds_left: None }, client.purge_mark())
            .unwrap();
    }
    pass(&client, &names, 1);
    assert_eq!(cluster.stat("entries"), 600);
    (cluster, client, names)
}

fn assert_all_gone(client: &Client, names: &[NameBuf]) {
    for name in names {
        assert_eq!(RUNTIME.block_on(client.get_value(redis_key(name))), Ok(None), "{name}");
    }
    assert_eq!(pass(client, names, 2).outdated, 0);
}

/// Returns once the client has heard of a purge.
fn hear_purge(client: &Client) {
    RUNTIME.block_on(client.follow_purges().next());
}

#[test]
fn a_node_that_was_down_serves_nothing_old_to_a_running_client() {
    let (mut cluster, client, names) = filled();
    cluster.stop(0);
    let purge = cluster.pith(&["purge", "--zone", "a.test"]);
    assert!(
        purge.code != Some(0) && purge.stderr.contains(cluster.nodes[0].address()),
        "{purge:?}"
    );
    hear_purge(&client);
    cluster.kill(1);
    cluster.kill(2);
    cluster.move_on(0);
    cluster.nodes.truncate(1);
    cluster.tell(&client);
    assert_all_gone(&client, &names);
}

#[test]
fn a_node_that_was_not_listed_serves_nothing_old_to_a_new_client() {
    let (mut cluster, client, names) = filled();
    drop(client);
    cluster.stop(2);
    let away = cluster.nodes.pop().unwrap();
    cluster.pith(&["purge", "--zone", "a.test"]).success();
    // The witnesses remember it across a crash.
    for index in 0..2 {
        cluster.kill(index);
        cluster.move_on(index);
    }
    drop(away);
    cluster.add();
    assert!(cluster.nodes[2].stat("entries") > 100);
    assert_all_gone(&cluster.client(1), &names);
}

#[test]
fn a_node_that_was_frozen_serves_nothing_old_and_is_handed_the_purge() {
    let (cluster, client, names) = filled();
    cluster.freeze(0);
    let others = connect(&cluster.servers()[1..], |_| {});
    RUNTIME.block_on(others.purge(Purge::Zone(name("a.test").as_name())));
    hear_purge(&client);
    cluster.thaw(0);
    assert_all_gone(&client, &names);
    wait_until("no node lacks it", || {
        let logs = RUNTIME.block_on(others.purge_logs());
        let whole = RUNTIME.block_on(client.purge_logs());
        (logs.purges.len(), whole.purges[0].lacking.len()) == (1, 0)
    });
}

#[test]
fn a_node_that_was_away_for_longer_than_the_logs_reach_drops_everything() {
    let (mut cluster, client, kept) = filled();
    cluster.stop(0);
    let unrelated = names(6000, &["x".repeat(60), "y".repeat(60), "z".repeat(60)].join("."));
    let targets: Vec<_> = unrelated.iter().map(|name| Purge::Name(name.as_name())).collect();
    let others = connect(&cluster.servers()[1..], |_| {});
    assert!(RUNTIME.block_on(others.purge_many(&targets)).iter().all(|node| node.result.is_ok()));
    drop((client, others));

    let held = cluster.nodes[1].stat("entries") + cluster.nodes[2].stat("entries");
    cluster.move_on(0);
    assert!(held > 300 && cluster.nodes[0].stat("entries") > 100);
    let client = cluster.client(1);
    wait_until("it is empty", || cluster.nodes[0].stat("entries") == 0);
    assert_eq!(cluster.stat("entries"), held, "the others keep theirs");
    assert!(pass(&client, &kept, 1).resolved < 150);
}

#[test]
fn only_a_store_that_a_purge_covers_is_refused() {
    let (cluster, purged, unrelated) = (Cluster::new(2), name("x.a.test"), name("xa.test"));
    let (client, operator) = (cluster.client(2), cluster.client(1));
    let keys = [&purged, &unrelated].map(|name| Key::new(name.as_name(), rtype::A));
    let found = RUNTIME.block_on(client.lookup_many(&keys, Client::RESOLVING));
    RUNTIME.block_on(operator.purge(Purge::Zone(name("a.test").as_name())));
    let fill = |(key, found): (&Key<'_>, Result<pith_client::Found, _>)| {
        let Ok(Next::Resolve(lease)) = found.map(|found| found.next) else { panic!("no lease") };
        RUNTIME.block_on(lease.fill(&client, &answer(key, 300, &[192, 0, 2, 1])))
    };
    assert!(keys.iter().zip(found).map(fill).eq([Err(Refusal::Purged.into()), Ok(())]));
    RUNTIME.block_on(client.flush());
    assert_eq!(cluster.stat("entries"), 2);
}

#[test]
fn nothing_that_a_purge_covers_is_stored_until_every_follower_has_finished() {
    let (cluster, covered, unrelated) = (Cluster::new(2), names(20, "a.test"), names(20, "b.test"));
    let client = cluster.client(1);
    let mut follower = client.follow_purges();
    cluster.pith(&["purge", "--zone", "a.test"]).success();
    let heard = RUNTIME.block_on(follower.next());
    let resolved_twice = |names| [(); 2].map(|()| pass(&client, names, 1).resolved);
    assert_eq!((resolved_twice(&covered), resolved_twice(&unrelated)), ([20, 20], [20, 0]));
    let key = Key::new(covered[0].as_name(), rtype::A);
    let found = RUNTIME.block_on(client.lookup(&key, GetOptions::default())).unwrap();
    let other = Key::new(unrelated[0].as_name(), rtype::AAAA);
    let other_found = RUNTIME.block_on(client.lookup(&other, GetOptions::default())).unwrap();
    let new = answer(&other, 300, &[0; 16]);
    assert_eq!(RUNTIME.block_on(client.fill(&other, &new, other_found.generation)), Ok(()));
    assert!(RUNTIME.block_on(client.put(&key, &answer(&key, 300, &[0; 4]))).is_err());
    follower.finish(heard.generation);
    let old = answer(&key, 300, &[192, 0, 2, 9]);
    assert_eq!(
        RUNTIME.block_on(client.fill(&key, &old, found.generation)),
        Err(Refusal::Purged.into())
    );
    assert_eq!(resolved_twice(&covered), [20, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_yet_to_apply_a_purge_serves_only_what_it_does_not_cover() {
    let (client, zone) = (mock::client(Duration::ZERO).await, name("a.test"));
    let purge = client.purge(Purge::Zone(zone.as_name()));
    assert!(tokio::time::timeout(Duration::from_millis(500), purge).await.is_err());
    for (qname, is_served) in [("x.a.test", false), ("xa.test", true)] {
        let found = client.get(&Key::new(name(qname).as_name(), rtype::A)).await;
        assert_eq!(found.unwrap().is_some(), is_served, "{qname}");
    }
}
