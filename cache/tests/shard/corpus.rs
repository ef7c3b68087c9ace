//! Real messages, from the directory that `PITH_CORPUS` names.

use std::collections::BTreeMap;
use std::path::Path;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, RecordType};
use pith_cache::protocol::dns::{Header, Parser, Question};
use pith_cache::protocol::{Key, Refusal, message_file};

use crate::support::*;

fn read(file: &str) -> Vec<u8> {
    let directory =
        std::env::var_os("PITH_CORPUS").expect("PITH_CORPUS names the corpus directory");
    std::fs::read(Path::new(&directory).join(file)).unwrap()
}

/// The TTLs that the rules of caching store, as worked out from the judge's reading.
fn stored_ttls(message: &Message) -> Result<Vec<u32>, Refusal> {
    let code = message.metadata.response_code;
    if message.metadata.truncation {
        return Err(Refusal::Truncated);
    }
    if !matches!(code, ResponseCode::NoError | ResponseCode::NXDomain) {
        return Err(Refusal::ResponseCode);
    }
    let asked = message.queries[0].query_type;
    let is_positive = code == ResponseCode::NoError
        && message
            .answers
            .iter()
            .any(|record| asked == record.record_type() || asked == RecordType::ANY);
    let has_ns = message.authorities.iter().any(|record| record.record_type() == RecordType::NS);
    let negative_ttl = message.authorities.iter().find_map(|record| match &record.data {
        RData::SOA(soa) => Some(record.ttl.min(soa.minimum).min(3600)),
        _ => None,
    });
    let limit = match negative_ttl {
        _ if is_positive => DAY,
        Some(ttl) => ttl,
        None if has_ns && code == ResponseCode::NoError => return Err(Refusal::Referral),
        None => return Err(Refusal::MissingSoa),
    };
    // Every signature in the corpus expired long before the tests' time.
    if records(message).any(|record| record.record_type() == RecordType::RRSIG) {
        return Err(Refusal::ZeroTtl);
    }
    let sections =
        [(&message.answers, DAY), (&message.authorities, limit), (&message.additionals, DAY)];
    let ttls = sections
        .into_iter()
        .flat_map(|(records, limit)| records.iter().map(move |record| record.ttl.min(limit)));
    Some(ttls.collect::<Vec<_>>()).filter(|ttls| !ttls.contains(&0)).ok_or(Refusal::ZeroTtl)
}

#[test]
#[ignore = "needs the corpus"]
fn each_response_comes_back_aged_or_is_refused_for_the_right_reason() {
    for (file, least) in
        [("responses.bin", 300), ("reencoded.bin", 17_000), ("authoritative.bin", 10)]
    {
        let (bytes, mut parser, mut shard) = (read(file), Parser::new(), roomy_shard());
        let mut stored = BTreeMap::<_, Vec<_>>::new();
        for (wire, namespace) in message_file::messages(&bytes).zip(0..) {
            let Key { dnssec_ok, checking_disabled, subnet, .. } =
                Key::of(&parser.parse(wire).unwrap(), namespace).unwrap();
            let question = Question::read(wire, Header::LEN).unwrap();
            let (key, message) =
                (Key { namespace, question, dnssec_ok, checking_disabled, subnet }, judge(wire));
            let want = stored_ttls(&message);
            assert_eq!(shard.put(&key, wire, NOW).err(), want.clone().err(), "{file}: {key:?}");
            if let Ok(ttls) = want {
                stored
                    .entry(ttls.iter().min().unwrap() - 1)
                    .or_default()
                    .push((key, message, ttls));
            }
        }
        assert!(shard.len() >= least, "{file}: {} stored", shard.len());
        // Each is read in its last second.
        for (age, entries) in stored {
            for (key, message, stored) in entries {
                let hit = shard.get(&key, NOW + age).unwrap();
                assert_same_records(&judge(hit), &message);
                assert_eq!(
                    ttls(hit),
                    stored.iter().map(|ttl| ttl - age).collect::<Vec<_>>(),
                    "{key:?}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn each_message_comes_back_byte_for_byte_as_a_redis_value() {
    let mut shard = shard();
    for bytes in ["responses.bin", "reencoded.bin", "authoritative.bin"].map(read) {
        assert!(message_file::messages(&bytes).count() > 300);
        for wire in message_file::messages(&bytes) {
            assert_redis_round_trip(&mut shard, wire);
            assert_redis_round_trip(
                &mut shard,
                &with_trailer(wire, NOW.into(), u64::from(NOW) + 60),
            );
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn what_unbound_wrote_comes_back_byte_for_byte() {
    let (mut shard, text) = (shard(), String::from_utf8(read("unbound-values.txt")).unwrap());
    for (key, hex) in
        text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '))
    {
        let value: Vec<_> = (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect();
        set_value(&mut shard, key.as_bytes(), &value, NOW);
        assert_eq!(get_value(&mut shard, key.as_bytes(), NOW), Some(value));
    }
    assert!(shard.len() >= 10);
}
