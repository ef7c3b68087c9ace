//! The proxy as its upstream resolvers see it.

use std::collections::HashSet;

use pith_protocol::Key;
use pith_protocol::dns::{ClientSubnet, Edns, Flags, Header, Section, option, rcode, rtype};
use pith_tests::Daemon;
use pith_tests::messages::{answer, name, response};
use pith_tests::resolvers::free_address;

use crate::front::{Front, Way, a, code, data, options};
use crate::tier::{Tier, proxy_command};
use crate::upstream::Upstream;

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
fn the_next_upstream_takes_over_from_one_that_is_closed_failing_or_silent() {
    let (failing, silent) = (Upstream::with_ttl(300), Upstream::scripted(|_| Vec::new()));
    let (tier, working) = (Tier::new(1), Upstream::with_ttl(300));
    failing.fail();
    let list = [free_address(), failing.address, silent.address, working.address];
    let mut command = proxy_command(&tier.servers(), &list.map(|at| at.to_string()).join(","));
    let front = Front::Proxy(Daemon::start(command.args(["--upstream-timeout", "6s"])));
    for qname in ["a.test", "b.test"] {
        assert_eq!(front.addresses(qname), ["192.0.2.1"]);
    }
    assert_eq!([failing, silent, working].map(|upstream| upstream.count()), [1, 1, 2]);
}

#[test]
fn a_silent_upstream_is_tried_three_times_and_then_left_alone() {
    let (tier, upstream) = (Tier::new(1), Upstream::scripted(|_| Vec::new()));
    let front = Front::Proxy(tier.proxy(upstream.address, &["--upstream-timeout", "1500ms"]));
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

#[test]
fn a_subnet_is_added_when_asked_for_but_never_over_the_askers_own() {
    let (tier, upstream) = (Tier::new(1), Upstream::with_ttl(300));
    let front = Front::Proxy(tier.proxy(upstream.address, &["--add-subnet", "24,56"]));
    for (qname, own, sent) in
        [("a.test", None, "127.0.0.0/24"), ("b.test", Some("0.0.0.0/0"), "0.0.0.0/0")]
    {
        let reply =
            front.ask(&Key { subnet: own.map(|own| own.parse().unwrap()), ..a(&name(qname)) });
        assert_eq!(options(&reply).len(), usize::from(own.is_some()));
        assert_eq!(upstream.asked().pop().unwrap().key.as_key().subnet, sent.parse().ok());
    }
}
