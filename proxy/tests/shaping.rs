//! What askers are told, judged by Hickory's parser.

use hickory_proto::op::Message;
use pith_protocol::Key;
use pith_protocol::dns::{
    Builder, ClientSubnet, Edns, Flags, Header, NameBuf, Parser, Question, Section, option, rtype,
};
use pith_proxy::{Outcome, Query, Request, Response, Transport, Verdict};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

fn name() -> NameBuf {
    "wWw.Test".parse().unwrap()
}

fn message(flags: Flags, qtype: u16, add: impl FnOnce(&mut Builder<'_>)) -> Vec<u8> {
    let (mut wire, name) = (Vec::new(), name());
    let mut builder = Builder::new(&mut wire, 0xBEEF, flags, Question::new(name.as_name(), qtype));
    add(&mut builder);
    builder.finish().unwrap();
    wire
}

fn query(flags: Flags, edns: Option<Edns<'_>>) -> Vec<u8> {
    message(flags, rtype::A, |builder| _ = edns.map(|edns| builder.edns(&edns)))
}

fn addresses(builder: &mut Builder<'_>, section: Section, count: u8) {
    for last in 0..count {
        builder.record(section, name().as_name(), rtype::A, 60, &[192, 0, 2, last]);
    }
}

fn reply(query: &[u8], outcome: Outcome, response: Option<&[u8]>, turn: usize) -> Vec<u8> {
    let (mut parser, mut out) = (Parser::new(), Vec::new());
    match Query::read(query, Transport::Udp, &mut parser) {
        Ok(read) => {
            read.reply(outcome, response, turn, &mut out);
            assert!(out.len() <= read.limit);
        }
        Err(rejection) => {
            rejection.write(&mut out);
            assert!(out.len() <= query.len());
        }
    }
    out
}

fn hit(query: &[u8], response: &[u8], turn: usize) -> Message {
    Message::from_vec(&reply(query, Outcome::Hit, Some(response), turn)).unwrap()
}

#[test]
fn what_is_not_an_ordinary_query_gets_its_error_or_silence() {
    let opt = Edns::new(false, &[]);
    let with_options = |options: &[u8]| query(Flags::RD, Some(Edns::new(false, options)));
    let typed = |qtype| message(Flags::RD, qtype, |_| {});
    let with_record = |section, rtype| {
        message(Flags::RD, rtype::A, |builder| {
            builder.record(section, name().as_name(), rtype, 0, &[0; 4]);
        })
    };
    let two_opts = message(Flags::RD, rtype::A, |builder| _ = builder.edns(&opt).edns(&opt));
    let mut no_question = Header { records: [0, 0, 1], ..Header::default() }.to_bytes().to_vec();
    opt.write(&mut no_question);
    let cases = [
        ("a response", query(Flags::RESPONSE, None), None),
        ("11 bytes", vec![0; 11], None),
        (
            "no question",
            Header { id: 0xBEEF, ..Header::default() }.to_bytes().into(),
            Some((1, false)),
        ),
        ("no question, but OPT", no_question, Some((1, true))),
        ("a cut question", typed(rtype::A)[..20].into(), Some((1, false))),
        ("trailing bytes", [typed(rtype::A), vec![0]].concat(), Some((1, false))),
        ("an answer record", with_record(Section::Answer, rtype::A), Some((1, false))),
        ("two OPT records", two_opts, Some((1, true))),
        ("a cut option", with_options(&[0, 10, 0, 8, 1]), Some((1, true))),
        ("a subnet with a scope", with_options(&[0, 8, 0, 5, 0, 1, 8, 8, 10]), Some((1, true))),
        ("bits past a subnet", with_options(&[0, 8, 0, 5, 0, 1, 4, 0, 10]), Some((1, true))),
        ("type OPT", typed(rtype::OPT), Some((1, false))),
        ("STATUS", query(Flags(2 << 11), Some(opt)), Some((4, true))),
        ("NOTIFY", query(Flags(4 << 11), None), Some((5, false))),
        ("UPDATE", query(Flags(5 << 11), None), Some((5, false))),
        ("AXFR", typed(rtype::AXFR), Some((5, false))),
        ("IXFR", typed(rtype::IXFR), Some((5, false))),
        ("TSIG", with_record(Section::Additional, rtype::TSIG), Some((5, false))),
        ("EDNS 1", query(Flags::RD, Some(Edns { version: 1, ..opt })), Some((16, true))),
    ];
    for (case, wire, want) in cases {
        let out = reply(&wire, Outcome::Failed, None, 0);
        let got = (!out.is_empty()).then(|| Message::from_vec(&out).unwrap()).map(|reply| {
            assert_eq!((&out[..2], out[2] & 0xF8), (&wire[..2], wire[2] & 0x78 | 0x80), "{case}");
            assert_eq!(reply.version(), 0, "{case}");
            (u16::from(reply.metadata.response_code), reply.edns.is_some())
        });
        assert_eq!(got, want, "{case}");
    }
}

#[test]
fn flags_and_opt_are_as_the_asker_should_see_them() {
    let stored = message(Flags::RESPONSE | Flags::AD | Flags::AA, rtype::A, |builder| {
        addresses(builder, Section::Answer, 1);
        builder.edns(&Edns::new(true, &[]));
    });
    let (rd, shown) = (Flags::RD, Flags::RESPONSE);
    for (asked, dnssec_ok, want) in [
        (rd, None, shown),
        (rd, Some(false), shown),
        (rd, Some(true), shown | Flags::AD),
        (rd | Flags::AD, None, shown | Flags::AD),
        (rd | Flags::CD | Flags::TC | Flags(0x40), None, shown | Flags::CD),
        (Flags(0), None, Flags::QR | Flags::RA | Flags::AA),
    ] {
        let query = query(asked, dnssec_ok.map(|set| Edns::new(set, &[])));
        let outcome = if asked.has(rd) { Outcome::Miss } else { Outcome::Passed };
        let out = reply(&query, outcome, Some(&stored), 0);
        assert_eq!(Header::read(&out).unwrap().flags, want, "{asked:?} {dnssec_ok:?}");
        let edns = Message::from_vec(&out).unwrap().edns;
        assert_eq!(edns.map(|edns| edns.flags().dnssec_ok), dnssec_ok);
    }
}

#[test]
fn a_reply_is_truncated_only_when_its_answer_does_not_fit() {
    // 26 bytes, 16 for each address and 11 for OPT.
    for (size, answers, extras, want) in [
        (None, 30, 0, Some((30, 0))),
        (None, 31, 0, None),
        (Some(0), 29, 0, Some((29, 0))),
        (Some(0), 30, 0, None),
        (Some(677), 40, 0, Some((40, 0))),
        (Some(676), 40, 0, None),
        (Some(4096), 74, 0, Some((74, 0))),
        (Some(4096), 75, 0, None),
        (None, 20, 10, Some((20, 10))),
        (None, 20, 11, Some((20, 0))),
        (None, 0, 31, None),
    ] {
        let stored = message(Flags::RESPONSE, rtype::A, |builder| {
            addresses(builder, Section::Answer, answers);
            addresses(builder, Section::Additional, extras);
        });
        let edns = size.map(|udp_size| Edns { udp_size, ..Edns::new(false, &[]) });
        let reply = hit(&query(Flags::RD, edns), &stored, 0);
        let got = (reply.answers.len(), reply.additionals.len());
        assert_eq!((reply.metadata.truncation, got), (want.is_none(), want.unwrap_or_default()));
        assert_eq!(reply.edns.is_some(), size.is_some());
    }
}

#[test]
fn only_unsigned_addresses_rotate() {
    let signature = [&[0, 1][..], &[0; 17], b"signature"].concat();
    for (is_signed, turn, want) in
        [(false, 0, [0, 1, 2]), (false, 1, [1, 2, 0]), (false, 5, [2, 0, 1]), (true, 1, [0, 1, 2])]
    {
        let other: NameBuf = "other.test".parse().unwrap();
        let stored = message(Flags::RESPONSE, rtype::A, |builder| {
            builder.record(Section::Answer, other.as_name(), rtype::A, 60, &[192, 0, 2, 9]);
            addresses(builder, Section::Answer, 3);
            if is_signed {
                builder.record(Section::Answer, name().as_name(), rtype::RRSIG, 60, &signature);
            }
        });
        let answers = hit(&query(Flags::RD, None), &stored, turn).answers;
        let got: Vec<_> = answers[..4].iter().map(|record| record.data.to_string()).collect();
        let want = [9, want[0], want[1], want[2]].map(|last| format!("192.0.2.{last}"));
        assert_eq!(got, want);
    }
}

#[test]
fn an_opt_record_that_is_not_last_is_still_replaced() {
    let stored = message(Flags::RESPONSE, rtype::A, |builder| {
        addresses(builder, Section::Answer, 1);
        addresses(builder.edns(&Edns::new(false, &[])), Section::Additional, 2);
    });
    let name = name();
    let request =
        Request { key: Key::new(name.as_name(), rtype::A), recurse: true, has_edns: true };
    let Verdict::Reply(Response::Answer(stored)) =
        request.judge(0xBEEF, stored, &mut Parser::new())
    else {
        panic!()
    };
    let reply = hit(&query(Flags::RD, None), &stored, 0);
    assert_eq!((reply.answers.len(), reply.additionals.len(), reply.edns), (1, 2, None));
}

#[test]
fn names_are_compressed_when_that_makes_the_answer_fit() {
    let long: NameBuf = format!("{}.Test", "X".repeat(48)).parse().unwrap();
    let question = Question::new(long.as_name(), rtype::A);
    let written = |flags, count| {
        let mut wire =
            Header { id: 1, flags, questions: 1, records: [count, 0, 0] }.to_bytes().to_vec();
        question.write(&mut wire);
        for last in 0..count as u8 {
            wire.extend(long.as_name().to_lowercase().as_name().as_bytes());
            wire.extend([0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 192, 0, 2, last]);
        }
        wire
    };
    // 71 bytes, and 16 for each address.
    for (count, want) in [(8, 8), (27, 27), (28, 0)] {
        let reply = hit(&written(Flags::RD, 0), &written(Flags::RESPONSE, count), 3);
        assert_eq!((reply.answers.len(), reply.metadata.truncation), (want, want == 0));
    }
}

#[test]
fn damaged_queries_and_answers_give_well_formed_replies_within_the_limit() {
    let mut options = Vec::new();
    ClientSubnet { source: "10.0.8.0/24".parse().unwrap(), scope: 0 }.write(&mut options);
    option::write(option::EXTENDED_ERROR, &[0; 40], &mut options);
    let edns = Edns { udp_size: 560, ..Edns::new(true, &options) };
    let stored = message(Flags::RESPONSE, rtype::A, |builder| {
        addresses(builder, Section::Answer, 28);
        addresses(builder, Section::Additional, 3);
        builder.edns(&edns);
    });
    let (mut rng, mut answered) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..20_000 {
        let mut wires = [query(Flags::RD, Some(edns)), stored.clone()];
        for _ in 0..rng.random_range(1..4) {
            let wire = &mut wires[rng.random_range(0..2)];
            let at = rng.random_range(0..wire.len());
            wire[at] = if rng.random() { rng.random() } else { rng.random_range(0..42) };
        }
        let out = reply(&wires[0], Outcome::Stale, Some(&wires[1]), rng.random_range(0..9));
        if Header::read(&out).is_ok_and(|header| header.questions == 1) {
            // A malformed record is relayed, so only a sound answer must give a sound reply.
            let (mut parser, mut other) = (Parser::new(), Parser::new());
            if other.parse(&wires[1]).is_ok_and(|stored| stored.is_regular()) {
                answered += parser.parse(&out).unwrap().header().records[0].min(1);
            }
        }
    }
    assert!(answered > 1000, "{answered}");
}
