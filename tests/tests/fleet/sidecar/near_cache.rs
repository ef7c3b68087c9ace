//! The near cache spares the tier, and still follows it.

use pith_tests::messages::{answer, first_record, name};
use pith_tests::{Daemon, wait_until};

use crate::front::{Front, a, addresses, ask, metric};
use crate::tier::{RUNTIME, Tier};
use crate::upstream::Upstream;

/// A sidecar that has `a.test` at both levels.
fn warm(ttl: u32) -> (Upstream, Tier, Daemon) {
    let (upstream, tier) = (Upstream::with_ttl(ttl), Tier::new(1));
    let proxy = tier.proxy(upstream.address, &[]);
    assert_eq!(addresses(&proxy, "a.test"), ["192.0.2.1"]);
    tier.wait_for_puts(1);
    upstream.change(|key| answer(key, 300, &[192, 0, 2, 2]));
    (upstream, tier, proxy)
}

#[test]
fn a_popular_name_needs_no_node_and_the_tier_still_hears_of_it() {
    let (_upstream, tier, proxy) = warm(300);
    (0..1000).for_each(|_| assert_eq!(addresses(&proxy, "A.test"), ["192.0.2.1"]));
    assert_eq!(metric(&proxy, "near_cache_hits_total"), 1000);
    wait_until("the tier counts it as popular", || tier.stat("hits") >= 2);
    assert!(tier.stat("hits") < 200);
    tier.freeze(0);
    assert_eq!(addresses(&proxy, "a.test"), ["192.0.2.1"]);
    assert_eq!(metric(&proxy, "tier_errors_total"), 0);
}

#[test]
fn a_popular_name_is_refreshed_before_it_ends_and_its_ttl_never_passes_the_tiers() {
    let ((upstream, tier, proxy), qname) = (warm(8), name("a.test"));
    let client = tier.client();
    wait_until("the new answer is served", || {
        let in_tier = RUNTIME.block_on(client.get(&a(&qname))).unwrap().map(|it| first_record(&it));
        let (ttl, address) = first_record(&ask(&proxy, &a(&qname)));
        assert!(in_tier.is_none_or(|(limit, theirs)| theirs != address || ttl <= limit));
        address == [192, 0, 2, 2]
    });
    assert_eq!(upstream.count(), 2);
}

#[test]
fn a_purge_a_delete_and_a_put_in_the_tier_all_reach_it() {
    let ((upstream, tier, proxy), qname) = (warm(300), name("a.test"));
    let (client, key) = (tier.client(), a(&qname));
    let wait_for = |last: u8| {
        let want = [format!("192.0.2.{last}")];
        wait_until("the change is seen", || addresses(&proxy, "a.test") == want);
        (0..20).for_each(|_| assert_eq!(addresses(&proxy, "a.test"), want));
    };
    tier.pith(&["purge", "--zone", "test"]).success();
    wait_until("it is gone before any hit is reported", || {
        metric(&proxy, "near_cache_entries") == 0
    });
    wait_for(2);
    tier.wait_for_puts(2);
    upstream.change(|key| answer(key, 300, &[192, 0, 2, 3]));
    assert!(RUNTIME.block_on(client.delete(&key)).unwrap());
    wait_for(3);
    tier.wait_for_puts(3);
    RUNTIME.block_on(client.put(&key, &answer(&key, 900, &[192, 0, 2, 4]))).unwrap();
    wait_for(4);
}

#[test]
fn an_answer_that_was_sought_before_a_purge_is_not_kept() {
    let (upstream, tier, proxy) = warm(300);
    let front = Front::Proxy(proxy);
    let Front::Proxy(proxy) = &front else { unreachable!() };
    upstream.hold();
    let early = front.send(&a(&name("slow.test")), 1);
    upstream.wait_for(2);
    tier.pith(&["purge", "--zone", "test"]).success();
    wait_until("the sidecar has heard", || metric(proxy, "near_cache_entries") == 0);
    upstream.release();
    early();
    upstream.change(|key| answer(key, 300, &[192, 0, 2, 3]));
    assert_eq!(addresses(proxy, "slow.test"), ["192.0.2.3"]);
}

#[test]
fn while_the_tier_is_down_a_name_goes_upstream_once() {
    let (upstream, mut tier, proxy) = warm(300);
    let front = Front::Proxy(proxy);
    tier.kill(0);
    upstream.hold();
    let crowd = front.send(&a(&name("slow.test")), 400);
    upstream.wait_for(2);
    upstream.release();
    assert_eq!(crowd().len(), 400);
    (0..200).for_each(|_| assert_eq!(front.addresses("slow.test"), ["192.0.2.2"]));
    assert_eq!(upstream.count(), 2);
}
