//! One zone, name, node or asker in trouble costs the others nothing.

use std::io::Write;
use std::net::TcpStream;

use pith_protocol::Key;
use pith_protocol::dns::{Flags, rcode, rtype};
use pith_tests::messages::{answer, name, numbered, response};
use pith_tests::wait_until;

use crate::front::{
    Front, a, addresses, code, data, exchange_tcp, framed, metric, outcomes, query, receive, udp,
};
use crate::tier::Tier;
use crate::upstream::Upstream;

fn silent_for_dead_test() -> Upstream {
    Upstream::scripted(|asked| match asked.is_in("dead.test") {
        true => Vec::new(),
        false => asked.answered(300, [192, 0, 2, 1]),
    })
}

#[test]
fn a_flood_at_a_silent_zone_takes_only_its_own_places() {
    let (tier, upstream) = (Tier::new(1), silent_for_dead_test());
    let front = Front::Proxy(tier.proxy(upstream.address, &["--max-pending", "10"]));
    let Front::Proxy(proxy) = &front else { unreachable!() };
    upstream.hold();
    let oldest = front.send(&a(&name("slow.test")), 1);
    upstream.wait_for(1);
    let socket = udp(proxy.listener("dns"));
    for number in 0..100 {
        socket.send(&query(&a(&name(&format!("n{number}.dead.test"))), &[])).unwrap();
        assert_eq!(addresses(proxy, &format!("n{number}.well.test")), ["192.0.2.1"]);
    }
    assert!((0..90).all(|_| code(&receive(&socket)) == rcode::SERVFAIL));
    upstream.release();
    assert_eq!(data(&oldest()[0]), ["192.0.2.1"]);
    wait_until("the losers' leases are given back", || tier.stat("leases") < 10);
    let log = proxy.log();
    assert!(log.contains("has filled --max-pending") && !log.contains("dead.test"), "{log}");
}

#[test]
fn the_askers_of_one_slow_name_need_one_place() {
    let (tier, upstream) = (Tier::new(1), Upstream::with_ttl(300));
    let front = Front::Proxy(tier.proxy(upstream.address, &["--max-pending", "2"]));
    upstream.hold();
    let crowd = front.send(&a(&name("slow.test")), 1000);
    assert_eq!(front.addresses("other.test"), ["192.0.2.1"]);
    upstream.release();
    assert!(crowd().iter().all(|reply| data(reply) == ["192.0.2.1"]));
    assert_eq!(upstream.count(), 2);
}

#[test]
fn retries_add_little_to_a_flood() {
    let (tier, upstream) = (Tier::new(1), silent_for_dead_test());
    let proxy = tier.proxy(upstream.address, &["--upstream-timeout", "1500ms"]);
    let socket = udp(proxy.listener("dns"));
    for number in 0..300 {
        socket.send(&query(&a(&name(&format!("n{number}.dead.test"))), &[])).unwrap();
    }
    wait_until("all have failed", || outcomes(&proxy, "failed") == 300);
    let sent =
        metric(&proxy, &format!("upstream_queries_total{{upstream=\"{}\"}}", upstream.address));
    assert!(sent <= 360, "{sent}");
}

#[test]
fn no_query_waits_for_another_names_node() {
    let (tier, upstream) = (Tier::new(2), Upstream::with_ttl(300));
    let proxy = tier.proxy(upstream.address, &["--threads", "1", "--near-cache", "0"]);
    let questions = (0..100).map(|number| query(&a(&numbered(number, 0).0), &[]));
    let (socket, questions) = (udp(proxy.listener("dns")), questions.collect::<Vec<_>>());
    let send_all = || questions.iter().for_each(|wire| _ = socket.send(wire).unwrap());
    send_all();
    (0..100).for_each(|_| _ = receive(&socket));
    tier.wait_for_puts(100);

    // The frozen node's names wait for the whole deadline, which is as long as `receive` waits.
    let on_the_other = tier.nodes[1].stat("entries");
    tier.freeze(0);
    send_all();
    (0..on_the_other).for_each(|_| assert_eq!(data(&receive(&socket)), ["192.0.2.1"]));
    assert_eq!((upstream.count(), metric(&proxy, "tier_errors_total")), (100, 0));
}

#[test]
fn tcp_askers_that_never_read_hold_little_and_keep_nobody_out() {
    let text = [&[249][..], &[b'x'; 249]].concat().repeat(240);
    let upstream = Upstream::scripted(move |asked| {
        let key = asked.key.as_key();
        vec![asked.addressed(match (key.question.qtype, asked.udp_port) {
            (rtype::TXT, Some(_)) => response(&key, Flags::RESPONSE | Flags::TC, |_| {}),
            (rtype::TXT, None) => answer(&key, 300, &text),
            _ => answer(&key, 300, &[192, 0, 2, 1]),
        })]
    });
    let (tier, big) = (Tier::new(1), name("big.test"));
    let proxy = tier.proxy(upstream.address, &["--max-connections", "50"]);
    let (address, wire) = (proxy.listener("dns"), query(&Key::new(big.as_name(), rtype::TXT), &[]));
    assert!(exchange_tcp(address, &wire).len() > 60_000);
    let deaf = (0..49).map(|_| TcpStream::connect(address).unwrap());
    let mut deaf: Vec<_> = deaf.collect();
    deaf.push(TcpStream::connect(address).unwrap());
    deaf.iter_mut().for_each(|stream| _ = stream.write_all(&framed(&wire).repeat(1000)));
    let mut hits = 0;
    wait_until("they are all stuck", || {
        let before = std::mem::replace(&mut hits, outcomes(&proxy, "hit"));
        hits >= 50 && hits == before
    });

    assert_eq!(addresses(&proxy, "a.test"), ["192.0.2.1"]);
    assert_eq!(data(&exchange_tcp(address, &query(&a(&name("b.test")), &[]))), ["192.0.2.1"]);
    assert!(outcomes(&proxy, "hit") < 5000 && metric(&proxy, "tier_errors_total") == 0);
}
