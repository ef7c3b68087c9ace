//! The client across nodes that join, die, freeze and return.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use pith_client::{Bytes, Client, Config, Error, Next};
use pith_protocol::dns::NameBuf;
use pith_tests::messages::numbered;
use pith_tests::wait_until;

use crate::front::a;
use crate::tier::{RUNTIME, Tier};

fn fill(client: &Client, count: u32) -> Vec<NameBuf> {
    let entries: Vec<_> = (0..count).map(|number| numbered(number, 300)).collect();
    let responses: Vec<_> = entries.iter().map(|(name, wire)| (a(name), &wire[..])).collect();
    assert!(RUNTIME.block_on(client.put_many(&responses)).iter().all(Result::is_ok));
    entries.into_iter().map(|(name, _)| name).collect()
}

fn get_all(client: &Client, names: &[NameBuf]) -> Vec<Result<Option<Bytes>, Error>> {
    RUNTIME.block_on(client.get_many(&names.iter().map(a).collect::<Vec<_>>()))
}

fn hits(client: &Client, names: &[NameBuf]) -> u64 {
    get_all(client, names).iter().filter(|found| matches!(found, Ok(Some(_)))).count() as u64
}

/// How many of the calls fail without any wait at all.
fn instant_failures(client: &Client, names: &[NameBuf]) -> u64 {
    let fails = |name: &&NameBuf| {
        let key = a(name);
        let polled = pin!(client.get(&key)).poll(&mut Context::from_waker(Waker::noop()));
        matches!(polled, Poll::Ready(Err(_)))
    };
    names.iter().filter(fails).count() as u64
}

#[test]
fn a_fourth_node_takes_a_quarter_of_the_names_whatever_the_order() {
    let mut tier = Tier::new(3);
    let names = fill(&tier.client(), 8000);
    tier.nodes.reverse();
    assert_eq!(hits(&tier.client(), &names), 8000);
    tier.nodes.extend(Tier::new(1).nodes);
    assert_eq!(hits(&tier.client(), &names), 8000);
    let moved = tier.nodes[3].stat("misses");
    assert!((1750..2250).contains(&moved), "{moved}");
}

#[test]
fn a_dead_node_costs_only_its_own_names_and_is_used_again_when_it_returns() {
    let mut tier = Tier::new(3);
    let client = tier.client();
    let (names, lost) = (fill(&client, 300), tier.nodes[1].stat("entries"));
    tier.kill(1);
    assert_eq!(hits(&client, &names), 300 - lost);
    assert!(get_all(&client, &names).iter().all(Result::is_ok));
    assert_eq!(hits(&tier.client(), &names), 300 - lost, "a new client starts without it");

    tier.restart(1);
    wait_until("it is used again", || client.nodes().iter().all(|&(_, is_up)| is_up));
    assert_eq!(hits(&client, &fill(&client, 300)), 300);
}

#[test]
fn a_lone_frozen_node_costs_one_deadline_and_then_no_wait_until_it_answers() {
    let tier = Tier::new(1);
    let names = fill(&tier.client(), 300);
    let client = tier.client_with(|config| config.deadline = Duration::from_millis(300));
    wait_until("all is connected", || hits(&client, &names) == 300);
    tier.freeze(0);
    let timeout = Err(Error::Timeout { node: tier.nodes[0].address().parse().unwrap() });
    let timeouts = get_all(&client, &names).into_iter().filter(|found| *found == timeout);
    assert_eq!(timeouts.count(), 300);
    wait_until("calls fail at once", || instant_failures(&client, &names) == 300);
    tier.thaw(0);
    wait_until("it is used again", || hits(&client, &names) == 300);
}

#[test]
fn a_caller_that_waits_for_a_lease_notices_a_frozen_node() {
    let (tier, qname) = (Tier::new(1), numbered(0, 0).0);
    let client = tier.client_with(|config| config.deadline = Duration::from_secs(1));
    let next = || RUNTIME.block_on(client.lookup(&a(&qname), Client::RESOLVING)).unwrap().next;
    let (_lease, Next::Wait(waiting)) = (next(), next()) else { panic!("the second waits") };
    tier.freeze(0);
    RUNTIME.block_on(waiting.ended());
    wait_until("it counts as down", || !client.nodes()[0].1);
}

#[test]
fn a_purge_that_misses_a_node_fails_names_it_and_still_clears_the_rest() {
    let mut tier = Tier::new(3);
    let names = fill(&tier.client(), 300);
    assert_eq!(tier.pith(&["stats", "--json"]).json()["entries"], 300);
    tier.kill(1);
    let purge = tier.pith(&["purge", "--zone", "test"]);
    assert_ne!(purge.code, Some(0));
    assert!(purge.stderr.contains(tier.nodes[1].address()), "{purge:?}");
    assert_eq!(hits(&tier.client(), &names), 0);
}

#[test]
fn a_name_stands_for_the_same_node_as_its_address() {
    let tier = Tier::new(2);
    let names = fill(&tier.client(), 100);
    let mut config = Config::new(tier.servers().replace("127.0.0.1", "localhost").split(','));
    (config.deadline, config.resolve_interval) = (crate::tier::PATIENCE, Duration::from_millis(1));
    let client = RUNTIME.block_on(Client::connect(config)).unwrap();
    (0..20).for_each(|_| assert_eq!(hits(&client, &names), 100));
}
