//! What is stored, under which key, for how long, and what a hit looks like.

use hickory_proto::op::ResponseCode;
use pith_cache::protocol::dns::{Flags, Name, Question, Section, option, rcode, rtype};
use pith_cache::protocol::{Key, Refusal};
use pith_cache::{Config, ConfigError, Shard};

use crate::support::*;

#[test]
fn every_part_of_the_key_keeps_answers_apart() {
    let base = Key::new(name("www.example.com"), OPAQUE);
    let asking = |question| Key { question, ..base };
    let keys = [
        base,
        Key { namespace: 1, ..base },
        Key { namespace: u32::MAX, ..base },
        Key { dnssec_ok: true, ..base },
        Key { checking_disabled: true, ..base },
        Key { dnssec_ok: true, checking_disabled: true, ..base },
        asking(Question { qtype: OPAQUE + 1, ..base.question }),
        asking(Question { qclass: 3, ..base.question }),
        asking(Question { name: name("ww.example.com"), ..base.question }),
        asking(Question { name: name("www.example"), ..base.question }),
        asking(Question { name: name("www\\.example.com"), ..base.question }),
        asking(Question { name: Name::ROOT, ..base.question }),
    ];
    let mut shard = shard();
    for (ttl, key) in (100..).zip(keys) {
        assert_eq!(shard.get(&key, NOW), None, "{key:?}");
        Response::plain(key, ttl).store(&mut shard, NOW);
    }
    for (ttl, key) in (100..).zip(keys) {
        assert_eq!(shard.get(&key, NOW).unwrap(), Response::plain(key, ttl).wire(), "{key:?}");
    }
    assert_eq!(shard.len(), keys.len());
}

#[test]
fn a_hit_is_spelled_as_it_was_asked() {
    let mut shard = shard();
    shard
        .put(&key("WWW.example.com"), &Response::plain(key("www.EXAMPLE.com"), 300).wire(), NOW)
        .unwrap();
    for spelling in ["www.example.com.", "WWW.EXAMPLE.COM.", "wWw.ExAmPlE.cOm."] {
        let hit = judge(shard.get(&key(spelling), NOW).unwrap());
        assert_eq!(hit.queries[0].name.to_ascii(), spelling);
    }
}

#[test]
fn only_ascii_letters_have_a_case() {
    let mut shard = shard();
    for byte in 0..=255_u8 {
        // Short and long names are folded by different code.
        for padding in ["", "longer-than-a-word."] {
            let [stored, asked] =
                [byte, byte ^ 0x20].map(|byte| key(&format!("{padding}\\{byte:03}")));
            Response::plain(stored, 300).store(&mut shard, NOW);
            assert_eq!(shard.get(&asked, NOW).is_some(), byte.is_ascii_alphabetic(), "{byte}");
            assert!(shard.delete(&stored, NOW));
        }
    }
}

#[test]
fn every_ttl_is_clamped_and_aged_and_the_smallest_ends_the_entry() {
    // Of an answer, an authority and an additional record: as sent, and as stored.
    let cases = [
        (DAY, [300, 600, 900], [300, 600, 900]),
        (DAY, [900, 600, 300], [900, 600, 300]),
        (DAY, [1, 2, DAY], [1, 2, DAY]),
        (DAY, [DAY - 1, DAY, DAY + 1], [DAY - 1, DAY, DAY]),
        (DAY, [u32::MAX, 1 << 31, DAY + 1], [DAY; 3]),
        (60, [59, 60, 61], [59, 60, 60]),
        (Config::MAX_SECONDS, [u32::MAX; 3], [Config::MAX_SECONDS; 3]),
    ];
    for (max_ttl, sent, stored) in cases {
        let mut shard = Shard::new(Config { max_ttl, ..config() }).unwrap();
        let response = Response::plain(www(), sent[0]).ns(sent[1]);
        response
            .record(Section::Additional, name("ns.example.com"), rtype::A, sent[2], &ADDRESS)
            .store(&mut shard, NOW);
        assert_lives(&mut shard, &stored);
    }
}

#[test]
fn a_negative_answer_lives_for_the_least_of_soa_ttl_minimum_and_an_hour() {
    let cases = [
        (300, 600, 300),
        (600, 300, 300),
        (3599, DAY, 3599),
        (3600, 3600, 3600),
        (3601, 3601, 3600),
        (DAY, 1, 1),
    ];
    for code in [rcode::NOERROR, rcode::NXDOMAIN] {
        for (ttl, minimum, want) in cases {
            let (mut shard, denial) = (shard(), Response::to(www()).code(code));
            denial.clone().soa(ttl, minimum).ns(DAY).store(&mut shard, NOW);
            assert_eq!(judge(shard.get(&www(), NOW).unwrap()).metadata.response_code.low(), code);
            assert_lives(&mut shard, &[want, want]);

            for alias_ttl in [7200, 1] {
                let mut shard = self::shard();
                denial
                    .clone()
                    .cname(alias_ttl, "gone.example.com")
                    .soa(ttl, minimum)
                    .store(&mut shard, NOW);
                assert_lives(&mut shard, &[alias_ttl, want]);
            }
        }
    }
}

#[test]
fn the_longest_ttl_also_bounds_a_negative_answer() {
    let mut shard = Shard::new(Config { max_ttl: 60, ..config() }).unwrap();
    Response::to(www()).nxdomain().soa(300, 300).store(&mut shard, NOW);
    assert_lives(&mut shard, &[60]);
}

#[test]
fn an_soa_beside_a_positive_answer_keeps_its_ttl() {
    let mut shard = shard();
    Response::plain(www(), 7200).soa(7200, 0).store(&mut shard, NOW);
    assert_lives(&mut shard, &[7200, 7200]);
}

#[track_caller]
fn assert_lives(shard: &mut Shard, stored: &[u32]) {
    let lifetime = *stored.iter().min().unwrap();
    for age in [0, lifetime - 1] {
        let want: Vec<_> = stored.iter().map(|ttl| ttl - age).collect();
        assert_eq!(shard.get(&www(), NOW + age).map(ttls), Some(want), "at age {age}");
    }
    assert_eq!(shard.get(&www(), NOW + lifetime), None);
}

#[test]
fn a_hit_is_never_authoritative_and_is_authentic_only_while_fresh() {
    for authentic in [false, true] {
        let mut shard = shard();
        Response::plain(www(), 300)
            .flag(Flags::AA, true)
            .flag(Flags::AD, authentic)
            .store(&mut shard, NOW);
        for (age, want) in [(299, authentic), (300, false)] {
            let header =
                judge(lookup(&mut shard, www(), STALE, NOW + age).answer.unwrap()).metadata;
            assert_eq!((header.authoritative, header.authentic_data), (false, want));
            assert_eq!(header.response_code, ResponseCode::NoError);
        }
    }
}

#[test]
fn an_expired_answer_goes_only_to_who_asks_for_it_with_ttl_30() {
    for stale_for in [0, 1, DAY] {
        let mut shard = Shard::new(Config { stale_for, ..config() }).unwrap();
        Response::plain(www(), 300).ns(7200).store(&mut shard, NOW);
        for age in 299..=300 + stale_for {
            if (302..298 + stale_for).contains(&age) {
                continue;
            }
            settle(&mut shard, NOW + age);
            assert_eq!(shard.get(&www(), NOW + age).is_some(), age < 300);
            let want = match age {
                299 => (Some(vec![1, 6901]), false),
                _ if age < 300 + stale_for => (Some(vec![30, 30]), true),
                _ => (None, false),
            };
            let found = lookup(&mut shard, www(), STALE, NOW + age);
            assert_eq!((found.answer.map(ttls), found.stale), want, "age {age} of {stale_for}");
        }
        settle(&mut shard, NOW + 2 * DAY);
        assert!(shard.is_empty());
    }
}

#[test]
fn a_refusal_has_its_reason_and_only_two_delete_the_old_answer() {
    let (plain, empty) = (|| Response::plain(www(), 300), || Response::to(www()));
    let additional =
        |rtype, ttl, data: &[u8]| plain().record(Section::Additional, Name::ROOT, rtype, ttl, data);
    let other = |question: Question<'static>| Response::plain(question.into(), 300);
    let mut cases = vec![
        (plain().flag(Flags::QR, false), Refusal::NotAnAnswer),
        (plain().flag(Flags(5 << 11), true), Refusal::NotAnAnswer),
        (plain().flag(Flags::TC, true), Refusal::Truncated),
        (additional(rtype::TSIG, 0, &[0; 17]), Refusal::Signed),
        (additional(rtype::SIG, 0, &[0; 24]), Refusal::Signed),
        (additional(rtype::OPT, 1 << 24, &[]), Refusal::ResponseCode),
        (Response::plain(www(), 0), Refusal::ZeroTtl),
        (plain().ns(0), Refusal::ZeroTtl),
        (additional(rtype::A, 0, &ADDRESS), Refusal::ZeroTtl),
        (empty().soa(300, 0), Refusal::ZeroTtl),
        (empty().nxdomain().soa(0, 300), Refusal::ZeroTtl),
        (empty().ns(300), Refusal::Referral),
        (empty().cname(300, "www.sub.example.com").ns(300), Refusal::Referral),
        (empty(), Refusal::MissingSoa),
        (empty().nxdomain(), Refusal::MissingSoa),
        (empty().nxdomain().ns(300), Refusal::MissingSoa),
        (empty().cname(300, "elsewhere.example"), Refusal::MissingSoa),
        (
            other(Question { name: name("ww.example.com"), ..www().question }),
            Refusal::WrongQuestion,
        ),
        (other(Question { qtype: OPAQUE, ..www().question }), Refusal::WrongQuestion),
        (other(Question { qclass: 3, ..www().question }), Refusal::WrongQuestion),
        (plain().flag(Flags::CD, true), Refusal::WrongFlags),
        (Response::plain(Key { dnssec_ok: true, ..www() }, 300), Refusal::WrongFlags),
    ];
    let failures = (1..16).filter(|&code| code != rcode::NXDOMAIN);
    cases.extend(failures.map(|code| (plain().code(code).soa(300, 300), Refusal::ResponseCode)));

    for (case, (response, want)) in cases.into_iter().enumerate() {
        let (mut shard, old) = (shard(), Response::plain(www(), 77));
        old.store(&mut shard, NOW);
        assert_eq!(shard.put(&www(), &response.wire(), NOW), Err(want), "case {case}");
        let left = (!matches!(want, Refusal::ZeroTtl | Refusal::MissingSoa)).then(|| old.wire());
        assert_eq!(lookup(&mut shard, www(), STALE, NOW).answer, left.as_deref(), "case {case}");
        assert_eq!(shard.statistics().refused(want), 1);
    }
}

#[test]
fn transfers_and_other_meta_questions_are_refused_but_any_is_not() {
    for (qtype, want) in [
        (rtype::AXFR, Err(Refusal::ZoneTransfer)),
        (rtype::IXFR, Err(Refusal::ZoneTransfer)),
        (rtype::OPT, Err(Refusal::NotAnAnswer)),
        (rtype::TKEY, Err(Refusal::NotAnAnswer)),
        (rtype::TSIG, Err(Refusal::NotAnAnswer)),
        (rtype::ANY, Ok(())),
    ] {
        let key = Key::new(name("example.com"), qtype);
        let response =
            Response::to(key).record(Section::Answer, key.question.name, rtype::A, 300, &ADDRESS);
        assert_eq!(shard().put(&key, &response.wire(), NOW), want, "type {qtype}");
    }
}

#[test]
fn of_the_options_only_extended_errors_survive() {
    for dnssec_ok in [false, true] {
        let (mut shard, key) = (shard(), Key { dnssec_ok, ..www() });
        let hop = |response: Response<'static>| {
            response
                .option(option::COOKIE, &[7; 16])
                .option(option::PADDING, &[0; 99])
                .option(65_001, b"local")
        };
        let errors = |response: Response<'static>| {
            response
                .option(option::EXTENDED_ERROR, b"\0\x0Fblocked")
                .option(option::EXTENDED_ERROR, &[0, 1])
        };
        let plain = || Response::plain(key, 300);
        for (sent, want) in [(hop(plain()), plain()), (hop(errors(hop(plain()))), errors(plain()))]
        {
            sent.store(&mut shard, NOW);
            let hit = shard.get(&key, NOW).unwrap();
            assert_eq!(hit, want.wire());
            assert_eq!(judge(hit).edns.is_some_and(|edns| edns.flags().dnssec_ok), dnssec_ok);
        }
    }
}

#[test]
fn settings_past_their_limits_are_refused() {
    let (least, most, year) = (Config::MIN_MEMORY, Config::MAX_MEMORY, Config::MAX_SECONDS);
    for (memory, max_ttl, stale_for, want) in [
        (least, 1, 0, Ok(())),
        (most, year, year, Ok(())),
        (least - 1, 1, 0, Err(ConfigError::Memory { memory: least - 1 })),
        (most + 1, 1, 0, Err(ConfigError::Memory { memory: most + 1 })),
        (least, 0, 0, Err(ConfigError::MaxTtl { max_ttl: 0 })),
        (least, year + 1, 0, Err(ConfigError::MaxTtl { max_ttl: year + 1 })),
        (least, 1, year + 1, Err(ConfigError::StaleFor { stale_for: year + 1 })),
    ] {
        assert_eq!(Shard::new(Config { memory, max_ttl, stale_for, ..config() }).map(drop), want);
    }
}

#[test]
fn a_ttl_never_grows_when_calls_bring_earlier_times() {
    let mut shard = shard();
    Response::plain(www(), 300).store(&mut shard, 101);
    Response::plain(key("other.test"), 300).store(&mut shard, 100);
    let served = [100, 105, 104].map(|now| ttls(shard.get(&www(), now).unwrap())[0]);
    assert_eq!(served, [300, 296, 296]);
}

#[test]
fn every_answer_record_lies_on_the_chain_from_the_question() {
    let (a, cname, dname) = (rtype::A, rtype::CNAME, rtype::DNAME);
    let (www_at_net, address) =
        (("www.example.com", cname, "www.example.net"), ("www.example.net", a, ""));
    // Each record is an owner, a type and a target.
    let cases: [(&[_], bool); _] = [
        (&[("WWW.example.COM", a, "")], true),
        (&[www_at_net, address], true),
        (&[address, www_at_net], true),
        (&[("example.com", dname, "example.net"), www_at_net, address], true),
        (&[www_at_net, ("www.example.net", cname, "www.example.com"), address], true),
        (&[address], false),
        (&[("example.com", a, "")], false),
        (&[("www.example.com", a, ""), address], false),
        (&[www_at_net, ("ww.example.net", a, "")], false),
        (&[("other.test", cname, "www.example.net"), address], false),
        (&[("other.test", dname, "example.net"), www_at_net, address], false),
        (&[("www.example.com", rtype::NS, "www.example.net"), address], false),
    ];
    for (records, is_stored) in cases {
        let response =
            records.iter().fold(Response::to(www()), |response, &(owner, rtype, target)| {
                let data = if rtype == a { &ADDRESS } else { name(target).as_bytes() };
                response.record(Section::Answer, name(owner), rtype, 300, data)
            });
        let want = if is_stored { Ok(()) } else { Err(Refusal::WrongQuestion) };
        assert_eq!(shard().put(&www(), &response.wire(), NOW), want, "{records:?}");
    }
}

#[test]
fn an_answer_record_of_another_class_is_refused() {
    let wire = raw_message(www(), [1, 0, 0], &[raw_record(b"\xC0\x0C", OPAQUE, 3, 300, b"x")]);
    assert_eq!(shard().put(&www(), &wire, NOW), Err(Refusal::WrongQuestion));
}
