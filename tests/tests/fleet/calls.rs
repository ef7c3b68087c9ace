//! The client's calls: alone, in batches, concurrent and cancelled.

use std::pin::pin;
use std::task::{Context, Waker};

use pith_client::{Client, Config, Error, Next};
use pith_protocol::dns::rtype;
use pith_protocol::{Key, Refusal};
use pith_tests::messages::{answer, first_record, name, numbered};
use pith_tests::{Daemon, wait_until};

use crate::front::a;
use crate::tier::{RUNTIME, Tier};

#[test]
fn a_batch_keeps_its_order_and_each_result_across_nodes() {
    let tier = Tier::new(3);
    let (client, entries) =
        (tier.client(), (0..3000).map(|number| numbered(number, number % 3 * 300)));
    let entries: Vec<_> = entries.collect();
    let responses: Vec<_> = entries.iter().map(|(name, wire)| (a(name), &wire[..])).collect();
    let keys: Vec<_> = responses.iter().map(|&(key, _)| key).collect();

    let stored = RUNTIME.block_on(client.put_many(&responses));
    let found = RUNTIME.block_on(client.get_many(&keys));
    assert_eq!((stored.len(), found.len()), (3000, 3000));
    for ((number, stored), found) in (0_u32..).zip(stored).zip(found) {
        let is_kept = number % 3 != 0;
        assert_eq!(stored.err(), (!is_kept).then_some(Refusal::ZeroTtl.into()));
        let address = found.unwrap().map(|wire| first_record(&wire).1);
        assert_eq!(address, is_kept.then(|| number.to_be_bytes().into()));
    }
    assert!(tier.nodes.iter().all(|node| node.stat("entries") > 500));
    assert!(RUNTIME.block_on(client.get_many(&[])).is_empty());
}

#[test]
fn batches_of_the_largest_answers_do_not_jam() {
    let tier = Tier::new(1);
    let (client, qname, data) = (tier.client(), name("big.test"), [7; 65_000]);
    let key = Key::new(qname.as_name(), 4000);
    let wire = answer(&key, 300, &data);
    RUNTIME.block_on(async {
        let responses = vec![(key, &wire[..]); 200];
        let (stored, found) =
            (client.put_many(&responses).await, client.get_many(&[key; 200]).await);
        assert!(stored.iter().all(Result::is_ok));
        assert!(found.into_iter().all(|hit| first_record(&hit.unwrap().unwrap()).1 == data));
        assert_eq!(client.put(&key, &vec![0; 65_536]).await, Err(Refusal::TooLarge.into()));
        assert_eq!((client.delete(&key).await, client.delete(&key).await), (Ok(true), Ok(false)));
    });
}

/// Starts a call, and drops it before its reply can have come.
fn cancel(call: impl Future) {
    let _ = pin!(call).poll(&mut Context::from_waker(Waker::noop()));
}

#[test]
fn concurrent_and_cancelled_calls_never_get_one_anothers_replies() {
    let tier = Tier::new(2);
    let client = tier.client();
    let caller = |number: u32| {
        let (client, (qname, wire), other) =
            (client.clone(), numbered(number, 300), numbered(0, 300).0);
        RUNTIME.spawn(async move {
            client.put(&a(&qname), &wire).await.unwrap();
            for _ in 0..50 {
                cancel(client.get(&a(&other)));
                let hit = client.get(&a(&qname)).await.unwrap().unwrap();
                assert_eq!(first_record(&hit).1, number.to_be_bytes());
            }
        })
    };
    let callers: Vec<_> = (0..256).map(caller).collect();
    callers.into_iter().for_each(|caller| RUNTIME.block_on(caller).unwrap());
}

#[test]
fn a_cancelled_lookup_gives_its_lease_back() {
    let tier = Tier::new(1);
    let (client, qname) = (tier.client(), name("a.test"));
    cancel(client.lookup(&a(&qname), Client::RESOLVING));
    wait_until("the lease ends", || (tier.stat("lease_grants"), tier.stat("leases")) == (1, 0));
    assert_eq!(tier.stat("lease_timeouts"), 0);
}

#[test]
fn a_lease_that_is_never_used_times_out_and_wakes_those_who_wait() {
    let tier = Tier::new(1);
    let (client, qname) = (tier.client(), name("a.test"));
    RUNTIME.block_on(async {
        let next = async || client.lookup(&a(&qname), Client::RESOLVING).await.unwrap().next;
        let (Next::Resolve(_forgotten), Next::Wait(waiting)) = (next().await, next().await) else {
            panic!("the first resolves and the second waits");
        };
        assert_eq!(client.get(&Key::new(qname.as_name(), rtype::TXT)).await, Ok(None));
        waiting.ended().await;
        assert!(matches!(next().await, Next::Resolve(_)));
    });
}

#[test]
fn shards_past_the_cap_share_connections() {
    let tier = Tier { nodes: vec![Daemon::pithd(&["--shards", "5", "--memory", "256MiB"])] };
    let watcher = tier.client();
    // The watcher has one connection for entries, and one for each such call.
    let others = || {
        let stats = RUNTIME.block_on(watcher.stats()).remove(0).result.unwrap();
        stats.totals()["connections"] - 2
    };
    let client = tier.client_with(|config| config.connections_per_node = 2);
    for (qname, wire) in (0..100).map(|number| numbered(number, 300)) {
        RUNTIME.block_on(client.put(&a(&qname), &wire)).unwrap();
    }
    wait_until("two are open", || others() == 2);
    assert_eq!(tier.stat("entries"), 100);
    drop(client);
    wait_until("they close with the client", || others() == 0);
}

#[test]
fn a_list_that_names_no_server_is_refused() {
    for servers in [&[][..], &["127.0.0.1:port"], &["127.0.0.1:1", ""]] {
        let connected = RUNTIME.block_on(Client::connect(Config::new(servers)));
        assert!(matches!(connected, Err(Error::Config(_))), "{servers:?}");
    }
}
