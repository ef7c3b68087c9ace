//! An answer reaches only those it is right for, and a failure is told as the resolver told it.

use pith_protocol::Key;
use pith_protocol::dns::{
    ClientSubnet, Edns, Flags, Header, Parser, Section, option, rcode, rtype,
};
use pith_tests::messages::{answer, first_record, name, response};
use pith_tests::resolvers::free_address;
use pith_tests::{Daemon, wait_until};

use crate::front::{a, addresses, ask, code, data, metric, options, outcomes};
use crate::tier::Tier;
use crate::upstream::Upstream;

/// Puts the subnet's first byte in the address, and echoes nothing.
fn tailoring() -> Upstream {
    Upstream::new(|key| {
        let first = key.source().map_or(0, |subnet| subnet.address_bytes()[0]);
        answer(key, 300, &[192, 0, 2, first])
    })
}

/// The address and the scope that an asker from `subnet` gets.
fn ask_from(proxy: &Daemon, qname: &str, subnet: &str) -> (String, u8) {
    let source = subnet.parse().unwrap();
    let reply = ask(proxy, &Key { subnet: Some(source), ..a(&name(qname)) });
    let echo =
        Parser::new().parse(&reply).unwrap().edns().unwrap().client_subnet().unwrap().unwrap();
    assert_eq!(echo.source, source);
    (data(&reply).remove(0), echo.scope)
}

#[test]
fn with_no_echo_an_answer_serves_only_its_subnet_unless_subnets_are_stripped() {
    for (args, want, queries) in
        [(&[][..], [(198, 24), (203, 24)], 2), (&["--strip-subnet"], [(0, 0), (0, 0)], 1)]
    {
        let (tier, upstream) = (Tier::new(1), tailoring());
        // Both run to the end, since a sidecar replies before it stores.
        for proxy in &[0; 2].map(|_| tier.proxy(upstream.address, args)) {
            for _ in 0..2 {
                let got = ["198.51.100.0/24", "203.0.113.0/24"]
                    .map(|from| ask_from(proxy, "a.test", from));
                assert_eq!(got, want.map(|(last, scope)| (format!("192.0.2.{last}"), scope)));
            }
        }
        assert_eq!(upstream.count(), queries);
    }
}

#[test]
fn no_more_of_an_address_goes_upstream_than_add_subnet_allows() {
    let (tier, upstream) = (Tier::new(1), tailoring());
    let proxy = tier.proxy(upstream.address, &["--add-subnet", "24,56"]);
    let last_sent = || upstream.asked().pop().unwrap().key.as_key().subnet.unwrap().to_string();
    assert!(options(&ask(&proxy, &a(&name("a.test")))).is_empty());
    assert_eq!(last_sent(), "127.0.0.0/24");
    for (own, sent, scope) in [
        ("198.51.100.7/32", "198.51.100.0/24", 24),
        ("2001:db8::1/128", "2001:db8::/56", 56),
        ("203.0.0.0/16", "203.0.0.0/16", 16),
        ("0.0.0.0/0", "0.0.0.0/0", 0),
    ] {
        assert_eq!((ask_from(&proxy, "a.test", own).1, last_sent()), (scope, sent.into()));
    }
}

#[test]
fn an_answer_for_everyone_may_echo_an_earlier_askers_subnet() {
    let upstream = Upstream::new(|key| {
        let mut echo = Vec::new();
        ClientSubnet { source: "10.9.9.0/24".parse().unwrap(), scope: 0 }.write(&mut echo);
        response(key, Flags::RESPONSE, |builder| {
            builder.record(Section::Answer, key.question.name, rtype::A, 300, &[192, 0, 2, 1]);
            builder.edns(&Edns::new(false, &echo));
        })
    });
    let tier = Tier::new(1);
    let proxy = tier.proxy(upstream.address, &[]);
    for from in ["198.51.100.0/24", "203.0.113.0/24"] {
        assert_eq!(ask_from(&proxy, "a.test", from), ("192.0.2.1".into(), 0));
    }
    assert_eq!(upstream.count(), 1);
}

#[test]
fn no_reply_has_a_longer_ttl_than_the_nodes_allow() {
    let tier = Tier { nodes: vec![Daemon::pithd(&["--max-ttl", "10s"])] };
    let proxy = tier.proxy(Upstream::with_ttl(1800).address, &[]);
    (0..3).for_each(|_| assert!(first_record(&ask(&proxy, &a(&name("a.test")))).0 <= 10));
}

#[test]
fn a_failure_is_repeated_as_upstream_gave_it_and_only_by_the_sidecar_that_had_it() {
    let mut bogus = Vec::new();
    option::write(option::EXTENDED_ERROR, b"\0\x06bogus", &mut bogus);
    let (tier, qname) = (Tier::new(1), name("a.test"));
    for code in [rcode::SERVFAIL, rcode::REFUSED] {
        let (flags, bogus) = ((Flags::QR | Flags::RD).with_rcode(code), bogus.clone());
        let failing = Upstream::new(move |key| {
            response(key, flags, |builder| _ = builder.edns(&Edns::new(false, &bogus)))
        });
        let proxy = tier.proxy(failing.address, &[]);
        for reply in [0; 2].map(|_| ask(&proxy, &a(&qname))) {
            let want = vec![(option::EXTENDED_ERROR, b"\0\x06bogus".to_vec())];
            assert_eq!((Header::read(&reply).unwrap().flags, options(&reply)), (flags, want));
        }
        assert_eq!(["miss", "failed", "held_off"].map(|it| outcomes(&proxy, it)), [0, 1, 1]);
        let servfails = metric(&proxy, "responses_total{rcode=\"SERVFAIL\"}");
        assert_eq!((failing.count(), servfails), (1, if code == rcode::SERVFAIL { 2 } else { 0 }));
    }
    let without_resolver = tier.proxy(free_address(), &[]);
    assert_eq!(code(&ask(&without_resolver, &a(&qname))), rcode::SERVFAIL);
    let well = tier.proxy(Upstream::with_ttl(300).address, &[]);
    assert_eq!(addresses(&well, "a.test"), ["192.0.2.1"]);
}

#[test]
fn a_code_that_is_an_answer_is_preferred_to_stale_data_and_not_held_off() {
    const YXDOMAIN: u8 = 6;
    let (tier, upstream, qname) = (Tier::new(1), Upstream::with_ttl(1), name("a.test"));
    let proxy = tier.proxy(upstream.address, &[]);
    ask(&proxy, &a(&qname));
    tier.wait_until_stale(&a(&qname));
    upstream.change(|key| response(key, Flags::RESPONSE.with_rcode(YXDOMAIN), |_| {}));
    assert_eq!([0; 2].map(|_| code(&ask(&proxy, &a(&qname)))), [YXDOMAIN; 2]);
}

#[test]
fn a_malformed_record_is_relayed_and_not_stored() {
    let (tier, qname, cut_target) = (Tier::new(1), name("a.test"), b"\0\x01\x3Fcut");
    let upstream = Upstream::new(|key| answer(key, 300, cut_target));
    let proxy = tier.proxy(upstream.address, &[]);
    for reply in [0; 2].map(|_| ask(&proxy, &Key::new(qname.as_name(), rtype::HTTPS))) {
        assert_eq!(Header::read(&reply).unwrap().records, [1, 0, 1]);
        assert!(reply[..reply.len() - Edns::BARE_LEN].ends_with(cut_target));
    }
    assert_eq!((upstream.count(), tier.stat("entries")), (2, 0));
}

#[test]
fn nothing_from_a_bypassed_zone_is_cached_even_behind_an_alias() {
    let upstream = Upstream::new(|key| match key.question.name == name("alias.test").as_name() {
        false => answer(key, 300, &[192, 0, 2, 1]),
        true => response(key, Flags::RESPONSE, |builder| {
            let (alias, target) = (key.question.name, name("www.live.test"));
            builder.record(Section::Answer, alias, rtype::CNAME, 300, target.as_name().as_bytes());
            builder.record(Section::Answer, target.as_name(), rtype::A, 300, &[192, 0, 2, 1]);
        }),
    });
    let tier = Tier::new(1);
    let proxy = tier.proxy(upstream.address, &["--bypass", "Live.Test"]);
    for (qname, queries) in
        [("live.test", 2), ("X.LIVE.test", 2), ("alias.test", 2), ("alive.test", 1)]
    {
        let before = upstream.count();
        (0..2).for_each(|_| assert_eq!(addresses(&proxy, qname).last().unwrap(), "192.0.2.1"));
        assert_eq!(upstream.count() - before, queries, "{qname}");
    }
    wait_until("the one answer is stored", || tier.stat("entries") == 1);
}
