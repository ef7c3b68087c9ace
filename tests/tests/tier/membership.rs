//! How many of 3,000 warm names go to the resolver when nodes die, move and join.

use std::time::Duration;

use pith_client::{Client, Error};
use pith_protocol::dns::{NameBuf, rtype};
use pith_protocol::{Key, RedisKey, Value};
use pith_tests::messages::{answer, name};
use pith_tests::{Daemon, wait_until};

use crate::cluster::{Cluster, RUNTIME, connect, names, pass};

fn warm(copies: usize) -> (Cluster, Client, Vec<NameBuf>) {
    let (cluster, names) = (Cluster::new(3), names(3000, "test"));
    let client = cluster.client(copies);
    assert_eq!(pass(&client, &names, 1).resolved, 3000);
    assert_eq!(cluster.stat("entries"), 3000 * copies as u64);
    (cluster, client, names)
}

#[test]
fn nodes_that_restart_at_new_addresses_keep_their_names() {
    let (mut cluster, client, names) = warm(1);
    for index in 0..3 {
        cluster.stop(index);
        cluster.move_on(index);
    }
    cluster.tell(&client);
    assert_eq!(pass(&client, &names, 1).resolved, 0);
    assert_eq!(pass(&cluster.client(1), &names, 1).resolved, 0);
    assert_eq!(cluster.stat("entries"), 3000);
}

#[test]
fn a_node_that_joins_is_warmed_by_the_others() {
    let (mut cluster, client, names) = warm(1);
    cluster.add();
    cluster.tell(&client);
    assert_eq!(pass(&client, &names, 1).resolved, 0);
    let copied = cluster.nodes[3].stat("entries");
    assert!((650..850).contains(&copied), "{copied}");
    let misses = cluster.stat("misses");
    assert_eq!((pass(&client, &names, 1).resolved, cluster.stat("misses")), (0, misses));
}

#[test]
fn with_one_copy_a_dead_node_costs_its_share_once() {
    let (mut cluster, client, names) = warm(1);
    let share = cluster.nodes[1].stat("entries") as u32;
    cluster.kill(1);
    assert_eq!([(); 2].map(|()| pass(&client, &names, 1).resolved), [share, 0]);
    cluster.move_on(1);
    cluster.tell(&client);
    assert_eq!(pass(&client, &names, 1).resolved, 0, "it is warmed again");
}

#[test]
fn with_two_copies_a_frozen_node_costs_nothing() {
    let (cluster, _, names) = warm(2);
    let client = connect(&cluster.servers(), |config| {
        (config.copies, config.deadline) = (2, Duration::from_secs(3));
    });
    cluster.freeze(0);
    assert_eq!(pass(&client, &names, 1).resolved, 0);
}

#[test]
fn with_two_copies_each_node_in_turn_can_be_killed_and_replaced_by_an_empty_one() {
    let (mut cluster, client, names) = warm(2);
    let shares: Vec<_> = cluster.nodes.iter().map(|node| node.stat("entries")).collect();
    for (index, held) in shares.into_iter().enumerate() {
        cluster.kill(index);
        assert_eq!(pass(&client, &names, 1).resolved, 0);
        cluster.move_on(index);
        cluster.tell(&client);
        wait_until("it has both kinds of copy again", || {
            assert_eq!(pass(&client, &names, 1).resolved, 0);
            cluster.nodes[index].stat("entries") >= held
        });
    }
}

#[test]
fn a_delete_or_a_withdrawal_reaches_both_homes() {
    let (cluster, qname) = (Cluster::new(2), name("a.test"));
    let (two, one) = (cluster.client(2), cluster.client(1));
    let (key, redis_key) =
        (Key::new(qname.as_name(), rtype::A), RedisKey { database: 3, bytes: b"k" });
    let store_twice = || {
        RUNTIME.block_on(two.put(&key, &answer(&key, 300, &[192, 0, 2, 1]))).unwrap();
        two.set_value(redis_key, Value { bytes: b"old", seconds_left: None }, two.purge_mark())
            .unwrap();
        RUNTIME.block_on(two.flush());
        assert_eq!(cluster.stat("entries"), 4);
    };
    store_twice();
    assert_eq!(RUNTIME.block_on(one.delete(&key)), Ok(true));
    assert_eq!(RUNTIME.block_on(one.delete_value(redis_key)), Ok(true));
    assert_eq!(cluster.stat("entries"), 0);

    store_twice();
    assert!(RUNTIME.block_on(one.put(&key, &answer(&key, 0, &[192, 0, 2, 2]))).is_err());
    one.set_value(redis_key, Value { bytes: &[0; 4], seconds_left: None }, one.purge_mark())
        .unwrap();
    RUNTIME.block_on(one.flush());
    assert_eq!(cluster.stat("entries"), 1);
}

#[test]
fn two_nodes_with_one_name_are_reported() {
    let nodes = [(); 2].map(|()| Daemon::pithd(&["--node-name", "twin"]));
    let client = connect(&nodes.each_ref().map(|node| node.address().into()), |_| {});
    assert!(
        matches!(client.check_names(), Err(Error::DuplicateName { name, .. }) if &*name == "twin")
    );
    assert!(RUNTIME.block_on(client.ping()).iter().any(|node| node.result.is_err()));
}

#[test]
fn a_node_is_reached_through_a_unix_socket() {
    let (directory, names) = (tempfile::tempdir().unwrap(), names(100, "test"));
    let path = directory.path().join("socket").display().to_string();
    let _node = Daemon::pithd(&["--listen", &path]);
    let client = connect(&[path], |_| {});
    assert_eq!([(); 2].map(|()| pass(&client, &names, 1).resolved), [100, 0]);
}

#[test]
fn what_is_replaced_or_deleted_does_not_come_back_from_the_second_home() {
    let (cluster, names) = (Cluster::new(2), names(200, "test"));
    let (two, one) = (cluster.client(2), cluster.client(1));
    for name in &names {
        let key = Key::new(name.as_name(), rtype::A);
        RUNTIME.block_on(async {
            two.put(&key, &answer(&key, 3600, &[192, 0, 2, 1])).await.unwrap();
            two.flush().await;
            // This clears the second home, so the hit below finds its copy missing.
            one.put(&key, &answer(&key, 60, &[192, 0, 2, 2])).await.unwrap();
            one.flush().await;
            assert!(two.get(&key).await.unwrap().is_some());
            assert_eq!(two.delete(&key).await, Ok(true));
        });
    }
    RUNTIME.block_on(two.flush());
    assert_eq!(cluster.stat("entries"), 0);
}
