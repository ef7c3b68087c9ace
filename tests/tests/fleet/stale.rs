//! Serving stale answers (RFC 8767).

use std::time::Duration;

use pith_protocol::dns::{Flags, option, rcode};
use pith_tests::messages::{answer, first_record, name, response};
use pith_tests::resolvers::free_address;
use pith_tests::wait_until;

use crate::front::{Front, Way, a, both_ways, data, options};
use crate::tier::Tier;
use crate::upstream::{Asked, Upstream};

both_ways!(
    servfail_does_not_displace_a_stale_answer,
    a_prompt_upstream_is_preferred_to_a_stale_answer,
    a_slow_upstream_is_asked_once_while_a_crowd_gets_the_stale_answer,
);

/// A tier whose one entry, for `slow.test`, has expired.
fn stale(way: Way) -> (Upstream, Tier, Front) {
    let upstream = Upstream::with_ttl(1);
    let (tier, front) = way.start(&upstream);
    front.addresses("slow.test");
    tier.wait_until_stale(&a(&name("slow.test")));
    upstream.change(|key| answer(key, 300, &[192, 0, 2, 2]));
    (upstream, tier, front)
}

#[track_caller]
fn assert_stale(way: Way, reply: &[u8]) {
    assert_eq!(first_record(reply), (30, vec![192, 0, 2, 1]));
    if way == Way::Proxy {
        assert_eq!(options(reply), [(option::EXTENDED_ERROR, vec![0, 3])]);
    }
}

fn servfail_does_not_displace_a_stale_answer(way: Way) {
    let (upstream, _tier, front) = stale(way);
    upstream.fail();
    (0..3).for_each(|_| assert_stale(way, &front.ask(&a(&name("slow.test")))));
    assert_eq!(upstream.count(), 2);
}

fn a_prompt_upstream_is_preferred_to_a_stale_answer(way: Way) {
    let (upstream, tier, front) = stale(way);
    let other = way.front(&tier, &upstream);
    upstream.hold();
    let first = front.send(&a(&name("slow.test")), 3);
    upstream.wait_for(2);
    let second = other.send(&a(&name("slow.test")), 3);
    wait_until("the other front waits", || tier.stat("lease_waits") > 0);
    upstream.release();
    assert!([first(), second()].concat().iter().all(|reply| data(reply) == ["192.0.2.2"]));
}

fn a_slow_upstream_is_asked_once_while_a_crowd_gets_the_stale_answer(way: Way) {
    let (upstream, tier, _) = stale(way);
    let front = match way {
        Way::Proxy => Front::Proxy(tier.proxy(upstream.address, &["--stale-after", "50ms"])),
        Way::Client => {
            let client = tier.client_with(|config| config.stale_after = Duration::from_millis(50));
            Front::Client(client, upstream.address)
        }
    };
    upstream.hold();
    front.send(&a(&name("slow.test")), 100)().iter().for_each(|reply| assert_stale(way, reply));
    upstream.release();
    wait_until("the late answer is served", || front.addresses("slow.test") == ["192.0.2.2"]);
    assert_eq!(upstream.count(), 2);
}

#[test]
fn once_a_zone_is_known_to_be_silent_its_stale_answers_come_at_once() {
    with_a_dead_zone(|_| Vec::new());
}

#[test]
fn once_a_zone_is_known_to_fail_slowly_its_stale_answers_come_at_once() {
    with_a_dead_zone(|asked| {
        std::thread::sleep(Duration::from_millis(500));
        let flags = Flags::RESPONSE.with_rcode(rcode::SERVFAIL);
        vec![asked.addressed(response(&asked.key.as_key(), flags, |_| {}))]
    });
}

fn with_a_dead_zone(dead_reply: fn(&Asked) -> Vec<Vec<u8>>) {
    let (upstream, tier) = (Upstream::with_ttl(1), Tier::new(1));
    let args = ["--stale-after", "1s", "--upstream-timeout", "1m"];
    let (front, names) = (Front::Proxy(tier.proxy(upstream.address, &args)), 0..100);
    let dead = |number| name(&format!("n{number}.dead.test"));
    names.clone().for_each(|number| _ = front.ask(&a(&dead(number))));
    front.addresses("www.well.test");
    tier.wait_for_puts(101);
    tier.wait_until_stale(&a(&name("www.well.test")));
    upstream.rescript(move |asked| match asked.is_in("dead.test") {
        true => dead_reply(asked),
        false => asked.answered(300, [192, 0, 2, 2]),
    });
    // Half a second for each would take longer than `wait_until` allows.
    let mut names = names.map(dead);
    wait_until("all are answered", || {
        names.next().inspect(|name| assert_stale(Way::Proxy, &front.ask(&a(name)))).is_none()
    });
    assert_eq!(front.addresses("www.well.test"), ["192.0.2.2"]);
}

#[test]
fn a_sidecar_asks_its_own_resolver_in_time_when_anothers_is_stuck() {
    let (stuck, tier, other) = stale(Way::Proxy);
    stuck.hold();
    drop(other.send(&a(&name("slow.test")), 1));
    stuck.wait_for(2);
    let well = Upstream::new(|key| answer(key, 300, &[192, 0, 2, 3]));
    let front = Front::Proxy(
        tier.proxy(well.address, &["--stale-after", "3s", "--upstream-timeout", "6s"]),
    );
    assert_eq!(front.addresses("slow.test"), ["192.0.2.3"]);
}

#[test]
fn a_proxy_whose_upstream_is_down_serves_stale_answers() {
    let (_upstream, tier, _) = stale(Way::Client);
    let front = Front::Proxy(tier.proxy(free_address(), &[]));
    assert_stale(Way::Proxy, &front.ask(&a(&name("slow.test"))));
}
