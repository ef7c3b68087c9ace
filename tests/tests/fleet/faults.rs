//! Faults that other DNS caches have shipped. Those about stale answers and crowds have their own files.

use std::time::UNIX_EPOCH;

use pith_protocol::Key;
use pith_protocol::dns::{ClientSubnet, Edns, Flags, Parser, Section, option, rcode, rtype};
use pith_tests::messages::{answer, first_record, name, response};

use crate::front::{
    Front, Way, a, both_ways, code, data, exchange, exchange_tcp, options, parsed, query,
};
use crate::upstream::Upstream;

both_ways!(
    signatures_go_to_those_who_set_do_and_only_to_them,
    bogus_data_stored_under_cd_is_a_miss_without_it,
    letter_case_shares_one_entry_and_is_spelled_as_asked,
    cookies_and_padding_are_not_replayed,
    a_subnet_hits_within_its_scope_and_sees_itself_echoed,
    a_truncated_response_is_never_stored,
    a_large_entry_is_whole_where_it_fits,
    a_negative_answer_ends_with_its_soa,
    a_purge_takes_a_zone_and_the_aliases_into_it,
    case_folding_does_not_touch_the_type,
    what_one_fills_another_finds,
);

fn signatures_go_to_those_who_set_do_and_only_to_them(way: Way) {
    let upstream = Upstream::new(|key| {
        response(key, Flags::RESPONSE, |builder| {
            builder.record(Section::Answer, key.question.name, rtype::A, 300, &[192, 0, 2, 1]);
            if key.dnssec_ok {
                let tomorrow = UNIX_EPOCH.elapsed().unwrap().as_secs() as u32 + 86_400;
                let (ttl, expiry) = (300_u32.to_be_bytes(), tomorrow.to_be_bytes());
                let signature = [&[0, 1, 0, 0][..], &ttl, &expiry, &[0; 7], b"signature"].concat();
                builder.record(Section::Answer, key.question.name, rtype::RRSIG, 300, &signature);
            }
        })
    });
    let (_tier, front) = way.start(&upstream);
    for (qname, dnssec_ok) in [("a.test", false), ("b.test", true)] {
        for dnssec_ok in [dnssec_ok, !dnssec_ok, dnssec_ok, !dnssec_ok] {
            let reply = front.ask(&Key { dnssec_ok, ..a(&name(qname)) });
            assert_eq!(parsed(&reply).answers.len(), 1 + usize::from(dnssec_ok));
        }
    }
    assert_eq!(upstream.count(), 4);
}

fn bogus_data_stored_under_cd_is_a_miss_without_it(way: Way) {
    let upstream = Upstream::new(|key| match key.checking_disabled {
        true => answer(key, 300, &[192, 0, 2, 66]),
        false => response(key, Flags::RESPONSE.with_rcode(rcode::SERVFAIL), |_| {}),
    });
    let ((tier, front), bogus) = (way.start(&upstream), name("bogus.test"));
    assert_eq!(data(&front.ask(&Key { checking_disabled: true, ..a(&bogus) })), ["192.0.2.66"]);
    tier.wait_for_puts(1);
    assert_eq!(code(&front.ask(&a(&bogus))), rcode::SERVFAIL);
}

fn letter_case_shares_one_entry_and_is_spelled_as_asked(way: Way) {
    let upstream = Upstream::with_ttl(300);
    let (tier, front) = way.start(&upstream);
    for qname in ["a.test", "A.TeSt"].map(name) {
        assert!(front.ask(&a(&qname))[12..].starts_with(qname.as_name().as_bytes()));
    }
    assert_eq!((upstream.count(), tier.stat("entries")), (1, 1));
}

fn cookies_and_padding_are_not_replayed(way: Way) {
    let hop_options = |byte| {
        let mut options = Vec::new();
        option::write(option::COOKIE, &[byte; 16], &mut options);
        option::write(option::PADDING, &[0; 50], &mut options);
        options
    };
    let upstream = Upstream::new(move |key| {
        response(key, Flags::RESPONSE, |builder| {
            builder.record(Section::Answer, key.question.name, rtype::A, 300, &[192, 0, 2, 1]);
            builder.edns(&Edns::new(false, &hop_options(1)));
        })
    });
    let ((_tier, front), qname) = (way.start(&upstream), name("a.test"));
    let ask = |cookie| match &front {
        Front::Proxy(proxy) => {
            exchange(proxy.listener("dns"), &query(&a(&qname), &hop_options(cookie)))
        }
        client => client.ask(&a(&qname)),
    };
    let (first, second) = (ask(2), ask(3));
    assert_eq!((data(&second), options(&second)), (vec!["192.0.2.1".into()], vec![]));
    assert!(way == Way::Client || options(&first).is_empty());
    assert_eq!(upstream.asked().iter().map(|asked| options(&asked.wire)).collect::<Vec<_>>(), [[]]);
}

fn a_subnet_hits_within_its_scope_and_sees_itself_echoed(way: Way) {
    let upstream = Upstream::new(|key| {
        let (source, mut options) = (key.subnet.unwrap(), Vec::new());
        ClientSubnet { source, scope: 19 }.write(&mut options);
        let address = [192, 0, 2, source.address_bytes()[2]];
        response(key, Flags::RESPONSE, |builder| {
            builder.record(Section::Answer, key.question.name, rtype::A, 300, &address);
            builder.edns(&Edns::new(false, &options));
        })
    });
    let (tier, front) = way.start(&upstream);
    for (third, want, queries) in [(8, 8, 1), (9, 8, 1), (32, 32, 2)] {
        let source = format!("10.0.{third}.0/24").parse().unwrap();
        let reply = front.ask(&Key { subnet: Some(source), ..a(&name("a.test")) });
        assert_eq!((data(&reply), upstream.count()), (vec![format!("192.0.2.{want}")], queries));
        let echo = Parser::new().parse(&reply).unwrap().edns().unwrap().client_subnet();
        assert_eq!(echo, Ok(Some(ClientSubnet { source, scope: 19 })));
        tier.wait_for_puts(1);
    }
}

fn a_truncated_response_is_never_stored(way: Way) {
    let upstream = Upstream::new(|key| {
        response(key, Flags::RESPONSE | Flags::TC, |builder| {
            builder.record(Section::Answer, key.question.name, rtype::A, 300, &[192, 0, 2, 1]);
        })
    });
    let (tier, front) = way.start(&upstream);
    for _ in 0..2 {
        let reply = parsed(&front.ask(&a(&name("a.test"))));
        assert!(reply.metadata.truncation || reply.answers.is_empty(), "{reply:?}");
    }
    assert_eq!(tier.stat("entries"), 0);
}

fn a_large_entry_is_whole_where_it_fits(way: Way) {
    let text = [&[249][..], &[b'x'; 249]].concat().repeat(8);
    let (stored, qname) = (text.clone(), name("a.test"));
    let upstream = Upstream::new(move |key| answer(key, 300, &stored));
    let ((_tier, front), key) = (way.start(&upstream), Key::new(qname.as_name(), rtype::TXT));
    for _ in 0..2 {
        let mut reply = front.ask(&key);
        if let Front::Proxy(proxy) = &front {
            assert!(parsed(&reply).metadata.truncation && data(&reply).is_empty());
            reply = exchange_tcp(proxy.listener("dns"), &query(&key, &[]));
        }
        assert_eq!(first_record(&reply).1, text);
    }
    assert_eq!(upstream.count(), 1);
}

fn a_negative_answer_ends_with_its_soa(way: Way) {
    let nxdomain = |ttl| {
        move |key: &Key<'_>| {
            let soa = [&[0; 18][..], &1800_u32.to_be_bytes()].concat();
            response(key, Flags::RESPONSE.with_rcode(rcode::NXDOMAIN), |builder| {
                builder.record(Section::Authority, name("test").as_name(), rtype::SOA, ttl, &soa);
            })
        }
    };
    let (upstream, brief) = (Upstream::new(nxdomain(1)), name("brief.test"));
    let (tier, front) = way.start(&upstream);
    front.ask(&a(&brief));
    tier.wait_until_stale(&a(&brief));

    upstream.change(nxdomain(100));
    let hit = [0; 2].map(|_| front.ask(&a(&name("a.test"))))[1].clone();
    assert_eq!((code(&hit), upstream.count()), (rcode::NXDOMAIN, 2));
    assert!((70..=100).contains(&first_record(&hit).0));
}

fn a_purge_takes_a_zone_and_the_aliases_into_it(way: Way) {
    let upstream = Upstream::new(|key| {
        let (target, mut owner) = (name("x.a.test"), key.question.name);
        response(key, Flags::RESPONSE, |builder| {
            if owner == name("alias.test").as_name() {
                builder.record(
                    Section::Answer,
                    owner,
                    rtype::CNAME,
                    300,
                    target.as_name().as_bytes(),
                );
                owner = target.as_name();
            }
            builder.record(Section::Answer, owner, key.question.qtype, 300, b"\x03abc");
        })
    });
    let tier = crate::tier::Tier::new(3);
    let front = way.front(&tier, &upstream);
    let asks_upstream = |qname| {
        [rtype::A, rtype::TXT].map(|qtype| {
            let before = upstream.count();
            front.ask(&Key::new(name(qname).as_name(), qtype));
            upstream.count() > before
        })
    };
    let names = ["a.test", "x.a.test", "alias.test", "xa.test"];
    assert_eq!(names.map(asks_upstream), [[true; 2]; 4]);
    tier.wait_for_puts(8);
    tier.pith(&["purge", "--zone", "a.test"]).success();
    assert_eq!(names.map(asks_upstream), [[true; 2], [true; 2], [true; 2], [false; 2]]);
}

fn case_folding_does_not_touch_the_type(way: Way) {
    let upstream = Upstream::new(|key| answer(key, 300, &[0, 1, 0]));
    let (_tier, front) = way.start(&upstream);
    for qtype in [rtype::HTTPS, 97] {
        let reply = parsed(&front.ask(&Key::new(name("a.test").as_name(), qtype)));
        assert_eq!(u16::from(reply.answers[0].record_type()), qtype);
    }
    assert_eq!(upstream.count(), 2);
}

fn what_one_fills_another_finds(way: Way) {
    let upstream = Upstream::with_ttl(300);
    let (tier, first) = way.start(&upstream);
    for front in [first, Way::Proxy.front(&tier, &upstream), Way::Client.front(&tier, &upstream)] {
        assert_eq!(front.addresses("a.test"), ["192.0.2.1"]);
        tier.wait_for_puts(1);
    }
    assert_eq!(upstream.count(), 1);
}
