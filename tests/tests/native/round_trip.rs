//! What goes in through `pith import` comes out of `get` and `export`, as Hickory reads it.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::Instant;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use pith_protocol::dns::{Flags, Section, rtype};
use pith_protocol::{Key, message_file};
use pith_tests::messages::{answer, name, numbered, response};
use pith_tests::{Daemon, corpus};

/// Name, type, class, DO and CD.
type Question = (String, u16, u16, bool, bool);

fn question(message: &Message) -> Question {
    let query = &message.queries[0];
    let dnssec_ok = message.edns.as_ref().is_some_and(|edns| edns.flags().dnssec_ok);
    let name = query.name().to_lowercase().to_ascii();
    (
        name,
        query.query_type().into(),
        query.query_class().into(),
        dnssec_ok,
        message.metadata.checking_disabled,
    )
}

fn sections(message: &Message) -> [&[Record]; 3] {
    [&message.answers, &message.authorities, &message.additionals]
}

/// The TTLs that a cache should start from, or `None` if it should refuse the response.
fn cacheable_ttls(message: &Message) -> Option<Vec<u32>> {
    let (code, asked) = (message.metadata.response_code, message.queries[0].query_type());
    let is_positive = code == ResponseCode::NoError
        && message
            .answers
            .iter()
            .any(|record| record.record_type() == asked || asked == RecordType::ANY);
    let mut limits = [86_400; 3];
    if !is_positive {
        limits[1] = message.authorities.iter().find_map(|record| match &record.data {
            RData::SOA(soa) => Some(soa.minimum.min(record.ttl).min(3600)),
            _ => None,
        })?;
    }
    let ttls: Vec<u32> = sections(message)
        .into_iter()
        .zip(limits)
        .flat_map(|(records, limit)| records.iter().map(move |record| record.ttl.min(limit)))
        .collect();
    let is_final = matches!(code, ResponseCode::NoError | ResponseCode::NXDomain)
        && !message.metadata.truncation;
    // Every signature in the corpus has long expired.
    let mut records = sections(message).into_iter().flatten();
    let is_signed = records.any(|record| record.record_type() == RecordType::RRSIG);
    (is_final && !is_signed && !ttls.contains(&0)).then_some(ttls)
}

#[track_caller]
fn assert_same(hit: &Message, stored: &Message, longest_age: u32) {
    // Records compare by owner, class and data.
    assert_eq!(sections(hit), sections(stored));
    assert_eq!(
        (hit.metadata.response_code, hit.metadata.authentic_data),
        (stored.metadata.response_code, stored.metadata.authentic_data)
    );
    assert!(!hit.metadata.authoritative);
    let aged = sections(hit).into_iter().flatten().zip(cacheable_ttls(stored).unwrap());
    let ages: Vec<u32> = aged.map(|(record, ttl)| ttl.checked_sub(record.ttl).unwrap()).collect();
    assert!(ages.iter().all(|&age| age == ages[0] && age <= longest_age), "{ages:?}");
}

fn assert_round_trip(file: &Path) {
    let input = fs::read(file).unwrap();
    let messages: Vec<Message> =
        message_file::messages(&input).map(|wire| Message::from_vec(wire).unwrap()).collect();
    let cacheable: Vec<_> =
        messages.iter().filter(|message| cacheable_ttls(message).is_some()).collect();
    let mut expected: HashMap<Question, &Message> =
        cacheable.iter().map(|&message| (question(message), message)).collect();

    let (server, started) = (Daemon::pithd(&[]), Instant::now());
    let age = || started.elapsed().as_secs() as u32 + 1;
    let report = server.pith(["import".as_ref(), "--json".as_ref(), file.as_os_str()]).json();
    assert_eq!(report["stored"], cacheable.len());
    let reasons =
        report["refusals"].as_object().unwrap().values().map(|count| count.as_u64().unwrap());
    assert_eq!(reasons.sum::<u64>(), (messages.len() - cacheable.len()) as u64);

    let is_lasting =
        |message: &Message| cacheable_ttls(message).unwrap().iter().all(|&ttl| ttl > 120);
    let has_no_subnet = |message: &Message| {
        message.edns.as_ref().is_none_or(|edns| edns.options().as_ref().is_empty())
    };
    for ((name, qtype, class, dnssec_ok, cd), stored) in
        expected.iter().filter(|(_, stored)| is_lasting(stored) && has_no_subnet(stored)).take(40)
    {
        let mut args = vec![
            "get".into(),
            "--json".into(),
            format!("--class=CLASS{class}"),
            name.to_uppercase(),
            qtype.to_string(),
        ];
        args.extend(
            dnssec_ok.then(|| "--dnssec".into()).into_iter().chain(cd.then(|| "--cd".into())),
        );
        let hex = server.pith(args).json()["hex"].as_str().unwrap().to_owned();
        let wire: Vec<u8> = (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect();
        let hit = Message::from_vec(&wire).unwrap();
        assert_eq!(hit.queries[0].name().to_ascii(), name.to_uppercase());
        assert_same(&hit, stored, age());
    }

    let exported = tempfile::NamedTempFile::new().unwrap();
    server.pith(["export".as_ref(), exported.path().as_os_str()]).success();
    for wire in message_file::messages(&fs::read(exported.path()).unwrap()) {
        let hit = Message::from_vec(wire).unwrap();
        assert_same(&hit, expected.remove(&question(&hit)).expect("each is exported once"), age());
    }
    for missing in expected.values() {
        assert!(
            cacheable_ttls(missing).unwrap().iter().any(|&ttl| ttl <= age()),
            "lost: {missing}"
        );
    }
}

#[test]
fn made_up_responses_come_back() {
    let (owner, mut file) = (name("Big.test"), Vec::new());
    (0..5000).for_each(|number| {
        message_file::write(&numbered(number, number % 1000 * 200).1, &mut file)
    });
    let key = Key { dnssec_ok: true, checking_disabled: true, ..Key::new(owner.as_name(), 65_280) };
    message_file::write(&answer(&key, 600, &[7; 65_400]), &mut file);
    let soa = [b"\x02ns\x04test\0\0".as_slice(), &[0; 18], &[1, 0]].concat();
    let negative =
        response(&Key::new(owner.as_name(), rtype::MX), Flags::RESPONSE | Flags::AA, |builder| {
            builder.record(Section::Authority, name("test").as_name(), rtype::SOA, 900, &soa);
        });
    message_file::write(&negative, &mut file);
    let path = tempfile::NamedTempFile::new().unwrap();
    fs::write(&path, file).unwrap();
    assert_round_trip(path.path());
}

#[test]
#[ignore = "needs the corpus"]
fn real_responses_come_back() {
    for file in ["responses.bin", "reencoded.bin", "authoritative.bin"] {
        assert_round_trip(&corpus(file));
    }
}
