//! The proxy as its upstream resolvers see it.

use std::collections::HashSet;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use pith_protocol::Key;
use pith_protocol::dns::{ClientSubnet, Edns, Flags, Header, Name, Section, option, rcode, rtype};
use pith_tests::messages::{answer, name, response};
use pith_tests::resolvers::free_address;
use pith_tests::{Daemon, wait_until};

use crate::front::{
    Front, Way, a, addresses, ask, code, data, exchange, fetch, metric, options, query, udp,
};
use crate::tier::{Tier, proxy_command};
use crate::upstream::{Asked, Upstream};

#[test]
fn queries_have_ad_set_no_subnet_and_ids_and_ports_that_follow_no_pattern() {
    let upstream = Upstream::with_ttl(300);
    let (_tier, front) = Way::Proxy.start(&upstream);
    (0..100).for_each(|number| _ = front.addresses(&format!("n{number}.test")));
    let asked = upstream.asked();
    assert!(asked.iter().all(|asked| asked.header().flags == Flags::RD | Flags::AD));
    assert!(asked.iter().all(|asked| options(&asked.wire).is_empty()));
    let (ids, ports): (Vec<_>, Vec<_>) =
        asked.iter().map(|asked| (asked.header().id, asked.udp_port.unwrap())).unzip();
    for numbers in [ids, ports] {
        let steps: HashSet<_> =
            numbers.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
        assert!(steps.len() > 90, "{numbers:?}");
    }
}

#[test]
fn replies_that_do_not_match_the_query_are_ignored() {
    let upstream = Upstream::scripted(|asked| {
        let (key, other, forged) = (asked.key.as_key(), name("other.test"), [192, 0, 2, 66]);
        let right = asked.addressed(answer(&key, 300, &forged));
        let flipped = |at: usize, bits: u8| {
            let mut wire = right.clone();
            wire[at] ^= bits;
            wire
        };
        let mut elsewhere = Vec::new();
        ClientSubnet { source: "10.9.9.0/24".parse().unwrap(), scope: 24 }.write(&mut elsewhere);
        let for_another_subnet = response(&key, Flags::RESPONSE, |builder| {
            builder.record(Section::Answer, key.question.name, rtype::A, 300, &forged);
            builder.edns(&Edns::new(false, &elsewhere));
        });
        vec![
            flipped(1, 1),
            flipped(2, 0x80),
            right[..right.len() - 1].to_vec(),
            asked.addressed(answer(&a(&other), 300, &forged)),
            asked.addressed(answer(&Key::new(key.question.name, 4000), 300, &forged)),
            asked.addressed(for_another_subnet),
            asked.addressed(answer(&a(&name("A.TEST")), 300, &[192, 0, 2, 1])),
        ]
    });
    let ((_tier, front), qname) = (Way::Proxy.start(&upstream), name("a.test"));
    let reply = front.ask(&Key { subnet: "10.0.8.0/24".parse().ok(), ..a(&qname) });
    assert_eq!((data(&reply), upstream.count()), (vec!["192.0.2.1".into()], 1));
    assert!(reply[12..].starts_with(qname.as_name().as_bytes()));
}

#[test]
fn a_truncated_reply_is_fetched_again_over_tcp() {
    let upstream = Upstream::scripted(|asked| {
        vec![asked.addressed(match asked.udp_port {
            Some(_) => response(&asked.key.as_key(), Flags::RESPONSE | Flags::TC, |_| {}),
            None => answer(&asked.key.as_key(), 300, &[192, 0, 2, 1]),
        })]
    });
    let (_tier, front) = Way::Proxy.start(&upstream);
    (0..2).for_each(|_| assert_eq!(front.addresses("a.test"), ["192.0.2.1"]));
    assert_eq!(upstream.count(), 2);
}

#[test]
fn a_silent_upstream_is_tried_three_times_and_then_left_alone() {
    let (tier, upstream) = (Tier::new(1), Upstream::scripted(|_| Vec::new()));
    let front = Front::Proxy(tier.proxy(upstream.address, &["--upstream-timeout", "4s"]));
    for extended in [23, 13] {
        let reply = front.ask(&a(&name("a.test")));
        let want = vec![(option::EXTENDED_ERROR, vec![0, extended])];
        assert_eq!((code(&reply), options(&reply)), (rcode::SERVFAIL, want));
    }
    assert!((2..=3).contains(&upstream.count()));
}

#[test]
fn a_refusal_with_a_bare_header_reaches_the_asker() {
    let upstream = Upstream::scripted(|asked| {
        let flags = Flags::RESPONSE.with_rcode(rcode::REFUSED);
        vec![Header { id: asked.header().id, flags, ..Header::default() }.to_bytes().into()]
    });
    let (_tier, front) = Way::Proxy.start(&upstream);
    assert_eq!(code(&front.ask(&a(&name("a.test")))), rcode::REFUSED);
}

fn proxy_before(tier: &Tier, upstreams: &[SocketAddr], args: &[&str]) -> Daemon {
    let list: Vec<_> = upstreams.iter().map(SocketAddr::to_string).collect();
    Daemon::start(proxy_command(&tier.servers(), &list.join(",")).args(args))
}

fn is_up(proxy: &Daemon, upstream: &Upstream) -> bool {
    metric(proxy, &format!("upstream_up{{upstream=\"{}\"}}", upstream.address)) == 1
}

#[test]
fn the_next_upstream_takes_over_from_one_that_is_closed_failing_lame_or_silent() {
    let (failing, silent) = (Upstream::with_ttl(300), Upstream::scripted(|_| Vec::new()));
    let lame = Upstream::new(|key| {
        response(key, Flags::QR | Flags::RD, |builder| {
            builder.record(Section::Authority, Name::ROOT, rtype::NS, 300, b"\x01a\x04test\0");
        })
    });
    let (tier, working) = (Tier::new(1), Upstream::with_ttl(300));
    failing.fail();
    let list = [free_address(), failing.address, lame.address, silent.address, working.address];
    let proxy = proxy_before(&tier, &list, &["--upstream-timeout", "6s"]);
    assert_eq!(addresses(&proxy, "a.test"), ["192.0.2.1"]);
    wait_until("the silent one is down", || !is_up(&proxy, &silent));
    assert_eq!(addresses(&proxy, "b.test"), ["192.0.2.1"]);
    assert_eq!([&failing, &lame, &silent, &working].map(Upstream::count), [2, 2, 1, 2]);

    silent.change(|key| answer(key, 300, &[192, 0, 2, 2]));
    wait_until("a probe finds it again", || is_up(&proxy, &silent));
    assert_eq!(addresses(&proxy, "c.test"), ["192.0.2.2"]);
}

#[test]
fn a_dead_zone_does_not_count_against_an_upstream() {
    let first = Upstream::scripted(|asked| match asked.is_in("dead.test") {
        true => Vec::new(),
        false => asked.answered(300, [192, 0, 2, 1]),
    });
    let (tier, second) = (Tier::new(1), Upstream::scripted(|_| Vec::new()));
    let proxy =
        proxy_before(&tier, &[first.address, second.address], &["--upstream-timeout", "9s"]);
    let socket = udp(proxy.listener("dns"));
    let mut number = 0;
    wait_until("the second is found to be silent", || {
        number += 1;
        socket.send(&query(&a(&name(&format!("n{number}.dead.test"))), &[])).unwrap();
        assert_eq!(addresses(&proxy, &format!("n{number}.well.test")), ["192.0.2.1"]);
        !is_up(&proxy, &second)
    });
    assert!(is_up(&proxy, &first) && second.asked().iter().all(|asked| asked.is_in("dead.test")));
}

#[test]
fn a_sidecar_whose_resolver_is_silent_is_not_ready_and_takes_no_leases() {
    let (tier, upstream) = (Tier::new(1), Upstream::scripted(|_| Vec::new()));
    let proxy = tier.proxy(upstream.address, &["--upstream-timeout", "600ms"]);
    wait_until("it is not ready", || fetch(&proxy, "/ready").0 == 503);
    assert_eq!(code(&ask(&proxy, &a(&name("a.test")))), rcode::SERVFAIL);
    assert_eq!(tier.stat("lease_grants"), 0);
    assert!(proxy.log().contains("an upstream is down"));
    upstream.change(|key| answer(key, 300, &[192, 0, 2, 1]));
    wait_until("it is ready", || fetch(&proxy, "/ready").0 == 200);
}

#[test]
fn an_upstream_that_cannot_take_edns_or_a_subnet_or_echo_do_is_used_and_cached() {
    type Quirk = fn(&Asked) -> Option<u8>;
    let quirks: [(Quirk, usize); 3] = [
        (|asked| (asked.header().records[2] > 0).then_some(rcode::FORMERR), 3),
        (|asked| asked.key.as_key().subnet.map(|_| rcode::REFUSED), 2),
        (|_| None, 1),
    ];
    let tier = Tier::new(1);
    for (number, (error_for, queries)) in quirks.into_iter().enumerate() {
        let upstream = Upstream::scripted(move |asked| {
            let key = Key { dnssec_ok: false, ..asked.key.as_key() };
            let flags = Flags::RESPONSE.with_rcode(error_for(asked).unwrap_or(0));
            vec![asked.addressed(response(&key, flags, |builder| {
                if flags.rcode() == 0 {
                    builder.record(
                        Section::Answer,
                        key.question.name,
                        rtype::A,
                        300,
                        &[192, 0, 2, 1],
                    );
                    (asked.header().records[2] > 0).then(|| builder.edns(&Edns::new(false, &[])));
                }
            }))]
        });
        let (proxy, qname) = (tier.proxy(upstream.address, &[]), name(&format!("n{number}.test")));
        let key = Key { dnssec_ok: true, subnet: "10.0.8.0/24".parse().ok(), ..a(&qname) };
        (0..2).for_each(|_| assert_eq!(data(&ask(&proxy, &key)), ["192.0.2.1"], "{number}"));
        tier.wait_for_puts(number as u64 + 1);
        assert_eq!(upstream.count(), queries, "{number}");
    }
}

#[test]
fn a_damaged_reply_is_used_as_far_as_it_goes_and_not_waited_out() {
    type Damage = fn(&Asked, Vec<u8>) -> Vec<u8>;
    let cases: [(Damage, u8); 4] = [
        (|_, wire| [&wire[..11], &[1], &wire[12..]].concat(), rcode::NOERROR),
        (|_, wire| wire[..wire.len() - 2].to_vec(), rcode::SERVFAIL),
        // A FORMERR for EDNS, which repeats the query's counts.
        (|asked, wire| formerr_or(asked, wire, Header::LEN), rcode::NOERROR),
        (|asked, wire| formerr_or(asked, wire, asked.wire.len() - Edns::BARE_LEN), rcode::NOERROR),
    ];
    fn formerr_or(asked: &Asked, wire: Vec<u8>, len: usize) -> Vec<u8> {
        let formerr = [&asked.wire[..2], &[0x81, 0x81], &asked.wire[4..len]].concat();
        if asked.header().records[2] > 0 { formerr } else { wire }
    }
    let (tier, upstream) = (Tier::new(1), Upstream::with_ttl(300));
    let proxy = tier.proxy(upstream.address, &[]);
    for (number, (damage, want)) in cases.into_iter().enumerate() {
        upstream.rescript(move |asked| vec![damage(asked, asked.answered(300, [1; 4]).remove(0))]);
        let reply = ask(&proxy, &a(&name(&format!("n{number}.test"))));
        assert_eq!((code(&reply), data(&reply).len()), (want, usize::from(want == 0)), "{number}");
    }
}

#[test]
fn a_loop_through_upstream_ends_within_a_few_trips() {
    let (tier, own) = (Tier::new(1), free_address());
    let forwarder = Upstream::scripted(move |asked| {
        // Each trip flips CD, so that the query does not come back as it left.
        let mut wire = asked.wire.clone();
        wire[3] ^= Flags::CD.0 as u8;
        let (socket, mut reply) = (UdpSocket::bind("127.0.0.1:0").unwrap(), vec![0; 512]);
        socket.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        socket.send_to(&wire, own).unwrap();
        socket.recv(&mut reply).map(|len| reply[..len].to_vec()).into_iter().collect()
    });
    let args = ["--listen", &own.to_string(), "--upstream-timeout", "900ms", "--bypass", "b.test"];
    let proxy = tier.proxy(forwarder.address, &args);
    for (qname, recurse) in [("a.test", 1), ("b.test", 1), ("c.test", 0)] {
        let (before, mut wire) = (forwarder.count(), query(&a(&name(qname)), &[]));
        wire[2] = recurse;
        assert_eq!(code(&exchange(own, &wire)), rcode::SERVFAIL);
        wait_until("nothing is pending", || metric(&proxy, "pending_free") == 4096);
        assert!(forwarder.count() - before <= 9, "{qname}: {}", forwarder.count() - before);
    }
}
