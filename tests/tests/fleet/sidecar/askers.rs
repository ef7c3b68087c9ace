//! The proxy as its askers see it.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::Shutdown;

use pith_protocol::Key;
use pith_protocol::dns::{Flags, Section, rcode, rtype};
use pith_tests::messages::{name, numbered, response};
use pith_tests::wait_until;

use crate::front::{
    Front, a, code, data, exchange, exchange_tcp, framed, metric, outcomes, query, read_frame,
    receive, tcp, udp,
};
use crate::tier::Tier;
use crate::upstream::Upstream;

#[test]
fn replies_come_from_the_address_that_was_asked_in_either_family() {
    let (tier, upstream) = (Tier::new(1), Upstream::with_ttl(300));
    for (listen, hosts) in [
        ("[::1]:0", &["[::1]"][..]),
        ("0.0.0.0:0", &["127.0.0.1", "127.0.0.2"]),
        ("[::]:0", &["[::1]", "127.0.0.2"]),
    ] {
        let proxy = tier.proxy(upstream.address, &["--listen", listen]);
        for host in hosts {
            let address = format!("{host}:{}", proxy.listener("dns").rsplit_once(':').unwrap().1);
            let wire = query(&a(&numbered(rand::random(), 0).0), &[]);
            // A miss, a hit, and a hit over TCP. The sockets are connected, so they take no other source.
            for reply in [
                exchange(&address, &wire),
                exchange(&address, &wire),
                exchange_tcp(&address, &wire),
            ] {
                assert_eq!(data(&reply), ["192.0.2.1"], "{listen} {host}");
            }
        }
    }
}

#[test]
fn pipelined_queries_do_not_wait_for_a_slow_one_and_outlive_a_half_close() {
    let (tier, upstream) = (Tier::new(1), Upstream::with_ttl(300));
    let proxy = tier.proxy(upstream.address, &[]);
    upstream.hold();
    let slow = query(&a(&name("slow.test")), &[]);
    let quick = (0..600).map(|number| query(&a(&numbered(number % 50, 0).0), &[]));
    let mut quick: Vec<_> = quick.collect();
    let mut stream = tcp(proxy.listener("dns"));
    framed(&slow).chunks(1).for_each(|byte| stream.write_all(byte).unwrap());
    stream.write_all(&quick.iter().flat_map(|wire| framed(wire)).collect::<Vec<_>>()).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();

    while !quick.is_empty() {
        let reply = read_frame(&mut stream);
        assert_eq!(data(&reply), ["192.0.2.1"]);
        let is_for = |wire: &Vec<u8>| (&wire[..2], &wire[12..22]) == (&reply[..2], &reply[12..22]);
        quick.swap_remove(quick.iter().position(is_for).unwrap());
    }
    upstream.release();
    assert_eq!(read_frame(&mut stream)[..2], slow[..2]);
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}

#[test]
fn responses_and_scraps_get_no_reply_and_refusals_never_reach_upstream() {
    let (tier, upstream, qname) = (Tier::new(1), Upstream::with_ttl(300), name("a.test"));
    let proxy = tier.proxy(upstream.address, &[]);
    let (socket, transfer) =
        (udp(proxy.listener("dns")), query(&Key::new(qname.as_name(), rtype::AXFR), &[]));
    for wire in [&numbered(1, 300).1[..], b"", b"scrap", &transfer] {
        socket.send(wire).unwrap();
    }
    let reply = receive(&socket);
    assert_eq!((&reply[..2], code(&reply)), (&transfer[..2], rcode::REFUSED));
    assert_eq!(code(&exchange_tcp(proxy.listener("dns"), &transfer)), rcode::REFUSED);
    let oversized = query(&a(&qname), &[&[0, 12, 8, 0][..], &[0; 2048]].concat());
    assert_eq!(code(&exchange(proxy.listener("dns"), &oversized)), rcode::FORMERR);
    assert_eq!((outcomes(&proxy, "rejected"), upstream.count()), (6, 0));
}

#[test]
fn queries_without_rd_or_outside_class_in_do_not_touch_the_tier() {
    let (tier, upstream, qname) = (Tier::new(1), Upstream::with_ttl(300), name("a.test"));
    let (proxy, mut chaos) = (tier.proxy(upstream.address, &[]), a(&qname));
    chaos.question.qclass = 3;
    let mut iterative = query(&a(&qname), &[]);
    iterative[2] = 0;
    for wire in [&iterative, &iterative, &query(&chaos, &[])] {
        assert_eq!(data(&exchange(proxy.listener("dns"), wire)), ["192.0.2.1"]);
    }
    let recursion = upstream
        .asked()
        .iter()
        .map(|asked| asked.header().flags.has(Flags::RD))
        .collect::<Vec<_>>();
    assert_eq!(recursion, [false, false, true]);
    assert_eq!((tier.stat("misses"), tier.stat("puts"), outcomes(&proxy, "passed")), (0, 0, 3));
}

#[test]
fn hits_start_with_each_of_the_addresses() {
    let upstream = Upstream::new(|key| {
        response(key, Flags::RESPONSE, |builder| {
            for last in 1..=3 {
                builder.record(Section::Answer, key.question.name, rtype::AAAA, 300, &[last; 16]);
            }
        })
    });
    let ((_tier, front), qname) = (crate::front::Way::Proxy.start(&upstream), name("a.test"));
    let orders = (0..100).map(|_| data(&front.ask(&Key::new(qname.as_name(), rtype::AAAA))));
    assert_eq!(orders.collect::<HashSet<_>>().len(), 3);
}

#[test]
fn namespaces_keep_the_answers_of_different_upstreams_apart() {
    let (tier, open, filtering) = (Tier::new(1), Upstream::with_ttl(300), Upstream::with_ttl(300));
    filtering.change(|key| pith_tests::messages::answer(key, 300, &[0; 4]));
    let open = Front::Proxy(tier.proxy(open.address, &[]));
    let filtered = Front::Proxy(tier.proxy(filtering.address, &["--namespace", "7"]));
    for _ in 0..2 {
        assert_eq!(
            [&open, &filtered].map(|front| front.addresses("a.test")),
            [["192.0.2.1"], ["0.0.0.0"]]
        );
    }
}

#[test]
fn it_answers_from_upstream_while_the_tier_is_frozen_or_down() {
    let (mut tier, upstream) = (Tier::new(1), Upstream::with_ttl(300));
    let front =
        Front::Proxy(tier.proxy(upstream.address, &["--deadline", "100ms", "--near-cache", "0"]));
    let (Front::Proxy(proxy), series) = (&front, format!("node_up{{node=\"{}\"}}", tier.servers()))
    else {
        unreachable!()
    };
    let asks_upstream = || {
        let before = upstream.count();
        assert_eq!(front.addresses("private.test"), ["192.0.2.1"]);
        upstream.count() > before
    };
    wait_until("the tier is used", || !asks_upstream());
    tier.freeze(0);
    assert!(asks_upstream() && asks_upstream());
    assert_eq!(metric(proxy, &series), 0);
    tier.thaw(0);
    wait_until("the tier is used again", || !asks_upstream());
    tier.kill(0);
    assert!(asks_upstream());
    assert_eq!(Front::Proxy(tier.proxy(upstream.address, &[])).addresses("a.test"), ["192.0.2.1"]);
    tier.restart(0);
    wait_until("the new node is used", || !asks_upstream());
    let log = proxy.log();
    assert!(log.contains("did not answer in time") && !log.contains("private"), "{log}");
}

#[test]
fn connections_are_limited_and_an_unfinished_query_loses_its_place() {
    let (tier, upstream) = (Tier::new(1), Upstream::with_ttl(300));
    let proxy = tier.proxy(upstream.address, &["--max-connections", "1"]);
    let (address, wire) = (proxy.listener("dns"), query(&a(&name("a.test")), &[]));
    let mut stuck = tcp(address);
    stuck.write_all(&framed(&wire)[..9]).unwrap();
    assert_eq!(tcp(address).read(&mut [0]).unwrap(), 0);
    assert_eq!(metric(&proxy, "connections_refused_total"), 1);
    assert_eq!(stuck.read(&mut [0]).unwrap(), 0);
    wait_until("there is room", || {
        let mut stream = tcp(address);
        stream.write_all(&framed(&wire)).is_ok() && stream.read_exact(&mut [0; 2]).is_ok()
    });
}
