//! One upstream query for the whole fleet.

use std::convert::Infallible;
use std::future::pending;

use pith_protocol::dns::rcode;
use pith_tests::messages::{answer, name};
use pith_tests::wait_until;

use crate::front::{Awaited, Front, Way, a, both_ways, code, data};
use crate::tier::{RUNTIME, Tier};
use crate::upstream::Upstream;

both_ways!(
    a_thousand_askers_of_a_cold_name_cause_one_query,
    another_takes_over_when_the_holder_dies,
    a_failure_holds_back_only_who_had_it,
    an_uncacheable_answer_frees_all_who_wait,
    a_resolution_that_began_before_a_purge_is_not_stored,
    a_popular_entry_is_refreshed_once_and_behind_its_hits,
    those_who_wait_resolve_alone_when_the_node_dies,
);

/// Starts askers of `slow.test` on each front, and returns when all but `leading` of their lookups
/// wait at a node.
fn crowd(tier: &Tier, fronts: &[Front], each: usize, leading: usize) -> Awaited {
    let waiting = (lookups(fronts, each) - leading) as u64;
    let sent: Vec<_> =
        fronts.iter().map(|front| front.send(&a(&name("slow.test")), each)).collect();
    wait_until("the others wait", || tier.stat("lease_waits") >= waiting);
    Box::new(|| sent.into_iter().flat_map(|replies| replies()).collect())
}

/// A sidecar makes one lookup for all who ask it the same.
fn lookups(fronts: &[Front], each: usize) -> usize {
    fronts.iter().map(|front| if matches!(front, Front::Proxy(_)) { 1 } else { each }).sum()
}

fn fleet(way: Way, ttl: u32) -> (Upstream, Tier, [Front; 4]) {
    let (upstream, tier) = (Upstream::with_ttl(ttl), Tier::new(3));
    let fronts = [0; 4].map(|_| way.front(&tier, &upstream));
    upstream.hold();
    (upstream, tier, fronts)
}

fn all_answered(replies: Awaited) -> bool {
    replies().iter().all(|reply| data(reply) == ["192.0.2.1"])
}

fn a_thousand_askers_of_a_cold_name_cause_one_query(way: Way) {
    let (upstream, tier, fronts) = fleet(way, 300);
    let replies = crowd(&tier, &fronts, 250, 1);
    upstream.release();
    assert!(all_answered(replies));
    assert_eq!(upstream.count(), 1);
}

fn another_takes_over_when_the_holder_dies(way: Way) {
    let (upstream, tier, fronts) = fleet(way, 300);
    let kill: Box<dyn FnOnce()> = match way.front(&tier, &upstream) {
        Front::Client(client, _) => {
            let resolver = |_| pending::<Result<Vec<u8>, Infallible>>();
            let call = async move { client.get_or_resolve(&a(&name("slow.test")), resolver).await };
            let task = RUNTIME.spawn(call);
            Box::new(move || task.abort())
        }
        proxy => {
            drop(proxy.send(&a(&name("slow.test")), 1));
            upstream.wait_for(1);
            Box::new(|| drop(proxy))
        }
    };
    wait_until("it has the lease", || tier.stat("lease_grants") == 1);
    let (before, replies) = (upstream.count(), crowd(&tier, &fronts, 250, 0));
    kill();
    upstream.wait_for(before + 1);
    upstream.release();
    assert!(all_answered(replies));
    assert_eq!((upstream.count() - before, tier.stat("lease_timeouts")), (1, 0));
}

fn a_failure_holds_back_only_who_had_it(way: Way) {
    let (broken, well, tier) = (Upstream::with_ttl(300), Upstream::with_ttl(300), Tier::new(3));
    let (unlucky, other) = (way.front(&tier, &broken), way.front(&tier, &well));
    broken.fail();
    broken.hold();
    let replies = unlucky.send(&a(&name("slow.test")), 25);
    broken.wait_for(1);
    let waits = tier.stat("lease_waits");
    let others = other.send(&a(&name("slow.test")), 1);
    wait_until("the other waits", || tier.stat("lease_waits") > waits);
    well.hold();
    broken.release();
    well.wait_for(1);
    well.release();
    assert!(all_answered(others));
    let is_expected =
        |reply: &Vec<u8>| code(reply) == rcode::SERVFAIL || data(reply) == ["192.0.2.1"];
    assert!(replies().iter().all(is_expected));
    assert_eq!((broken.count(), well.count()), (1, 1));
}

fn an_uncacheable_answer_frees_all_who_wait(way: Way) {
    let (upstream, tier, fronts) = fleet(way, 0);
    let replies = crowd(&tier, &fronts, 5, 1);
    upstream.release();
    assert!(all_answered(replies));
    assert_eq!(upstream.count(), lookups(&fronts, 5));
    assert_eq!((tier.stat("entries"), tier.stat("lease_grants")), (0, 1));
}

fn a_resolution_that_began_before_a_purge_is_not_stored(way: Way) {
    let (upstream, tier, [front, ..]) = fleet(way, 300);
    let reply = front.send(&a(&name("slow.test")), 1);
    upstream.wait_for(1);
    tier.pith(&["purge", "--name", "slow.test"]).success();
    upstream.release();
    assert!(all_answered(reply));
    upstream.change(|key| answer(key, 300, &[192, 0, 2, 2]));
    assert_eq!(front.addresses("slow.test"), ["192.0.2.2"]);
}

fn a_popular_entry_is_refreshed_once_and_behind_its_hits(way: Way) {
    let upstream = Upstream::with_ttl(8);
    let (tier, front) = way.start(&upstream);
    front.addresses("slow.test");
    tier.wait_for_puts(1);
    upstream.change(|key| answer(key, 300, &[192, 0, 2, 2]));
    upstream.hold();
    wait_until("it is refreshed", || {
        assert_eq!(front.addresses("slow.test"), ["192.0.2.1"]);
        upstream.count() == 2
    });
    assert!(all_answered(front.send(&a(&name("slow.test")), 20)));
    upstream.release();
    wait_until("the new answer is served", || front.addresses("slow.test") == ["192.0.2.2"]);
    assert_eq!((upstream.count(), tier.stat("misses")), (2, 1));
}

fn those_who_wait_resolve_alone_when_the_node_dies(way: Way) {
    let (upstream, mut tier, fronts) = fleet(way, 300);
    let replies = crowd(&tier, &fronts, 5, 1);
    (0..3).for_each(|index| tier.kill(index));
    upstream.wait_for(lookups(&fronts, 5));
    upstream.release();
    assert!(all_answered(replies));
}
