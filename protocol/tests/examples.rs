//! Holds the examples of `docs/protocol.md` to the code, and the parsers to their errors.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use pith_protocol::dns::{Builder, Flags, Name, NameBuf, Section, rtype};
use pith_protocol::frame::{Frame, FrameError, LengthError, MAX_REPLY, MAX_REQUEST};
use pith_protocol::route::{NodeId, Route};
use pith_protocol::*;

fn document() -> String {
    std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/protocol.md")).unwrap()
}

/// The bytes of each named block. On each line, they end at the first word that is not a byte.
fn examples() -> BTreeMap<String, Vec<u8>> {
    let byte = |word: &str| u8::from_str_radix(word, 16).ok().filter(|_| word.len() == 2);
    let document = document();
    let blocks = document.split("```text ").skip(1).map(|block| {
        let (name, rest) = block.split_once('\n').unwrap();
        let lines = rest.split_once("```").unwrap().0.lines();
        (name.into(), lines.flat_map(|line| line.split_whitespace().map_while(byte)).collect())
    });
    blocks.collect()
}

fn frame(bytes: &[u8]) -> Frame<'_> {
    let frame = Frame::peek(bytes, MAX_REPLY).unwrap().expect("a whole frame");
    assert_eq!(frame.wire_len(), bytes.len());
    frame
}

#[test]
fn every_example_is_what_the_code_reads_and_writes() {
    let name: NameBuf = "a.test".parse().unwrap();
    let (key, lease, generation) =
        (Key::new(name.as_name(), rtype::A), LeaseId(NonZeroU32::new(5).unwrap()), Generation(9));
    let mut message = Vec::new();
    let mut builder = Builder::new(&mut message, 0, Flags::RESPONSE, key.question);
    builder
        .record(Section::Answer, name.as_name(), rtype::A, 300, &[192, 0, 2, 1])
        .finish()
        .unwrap();
    let subnet = "192.0.2.0/24".parse().ok();
    let mut examples = examples();

    let zone = Purge::Zone(Name::new(b"\x04test\0").unwrap());
    let record = PurgeRecordBuf::new(PurgeId { unix_millis: 1000, random: 7 }, "op", zone);
    let record = record.as_record();
    let redis_key = RedisKey { database: 1, bytes: b"k" };
    let expires_at = NonZeroU32::new(1300);

    let requests = [
        ("store", Request::Store { key, generation, as_of: 1000, message: &message }),
        ("apply", Request::ApplyPurge { record, wait: true }),
        ("follow", Request::FollowPurges { after: generation }),
        ("get-value", Request::GetValue { key: redis_key, is_copy: false }),
        ("set-value", Request::SetValue { key: redis_key, generation, expires_at, value: b"v" }),
        ("hello", Request::Hello(Hello { shard: 3, token: b"hi" })),
        ("get", Request::Get { key, options: GetOptions { allow_stale: false, want_lease: true } }),
        ("put", Request::Put { key, generation, message: &message }),
        ("delete", Request::Delete { key: Key { namespace: 7, dnssec_ok: true, subnet, ..key } }),
        ("release", Request::Release { key, lease, reason: Release::Failed }),
        ("purge", Request::Purge(zone)),
        ("list", Request::List { target: zone, cursor: 0 }),
        ("watch", Request::Watch { cursor: 1 }),
    ];
    for (name, request) in requests {
        let (documented, mut written) = (examples.remove(name).unwrap(), Vec::new());
        request.write(u32::from(documented[8]), &mut written);
        assert_eq!(written, documented, "{name}");
        assert_eq!(Request::read(&frame(&documented)), Ok(request));
    }

    let shards = vec![Counters::from([("hits".into(), 3)])];
    let mut log = PurgeLog::new(generation);
    log.insert(record);
    let info = NodeInfo {
        name: Some("n1"),
        incarnation: 2,
        unix_millis: 1000,
        max_ttl: 300,
        connections: 3,
        max_connections: 4,
    };
    let (entries, samples) = (listed_entries(&message, redis_key), samples(name.as_name()));
    let samples = SamplePage { cursor: 21, has_gap: false, has_more: true, samples: &samples };
    let replies = [
        ("listed", Reply::Listed(ListPage { cursor: 0, visited: 7, held: 7, entries: &entries })),
        ("samples", Reply::Samples(samples)),
        ("node", Reply::Node(info)),
        ("purges", Reply::Purges(PurgePage::of(&log, generation, 1000))),
        ("value", Reply::Value(Some(Value { bytes: b"v", seconds_left: Some(300) }))),
        ("welcome", Reply::Welcome { shards: 2, shard: 1 }),
        (
            "miss",
            Reply::Lookup(Lookup { advice: Advice::Resolve(lease), ..Lookup::miss(generation) }),
        ),
        ("done", Reply::Done),
        ("hit", Reply::Lookup(Lookup::hit(&message))),
        (
            "stats",
            Reply::Stats(Box::new(Stats {
                version: "1".into(),
                allocator: "j".into(),
                process: Counters::new(),
                shards,
            })),
        ),
        ("error", Reply::error(ErrorCode::UnknownOpcode, "no")),
    ];
    for (name, reply) in replies {
        let (documented, mut written) = (examples.remove(name).unwrap(), Vec::new());
        reply.write(u32::from(documented[8]), &mut written);
        assert_eq!(written, documented, "{name}");
        assert_eq!(Reply::read(&frame(&documented)), Ok(reply));
    }

    let route = Route::of("WWW.example.com".parse::<NameBuf>().unwrap().as_name());
    let hashes = [route.0, route.score(NodeId::of("10.0.0.1:7484"))].map(u64::to_be_bytes).concat();
    assert_eq!(examples.remove("route").unwrap(), hashes);
    assert!(examples.is_empty(), "unchecked: {examples:?}");
}

/// The bytes of two entries, which must read back as they were.
fn listed_entries(message: &[u8], key: RedisKey<'_>) -> Vec<u8> {
    let entries = [
        (EntryPlace::Namespace(7), Freshness::SecondsLeft(300)),
        (EntryPlace::Redis(key), Freshness::SecondsStale(5)),
    ];
    let entries = entries.map(|(place, freshness)| ListedEntry { place, freshness, message });
    let mut bytes = Vec::new();
    entries.iter().for_each(|entry| entry.write(&mut bytes));
    assert!(ListedEntry::all_in(&bytes).eq(entries));
    bytes
}

/// The bytes of two samples, which must read back as they were.
fn samples(name: Name<'_>) -> Vec<u8> {
    let samples = [
        Sample { event: Event::NegativeHit, weight: 16, name: Some(name) },
        Sample { event: Event::Miss, weight: 1, name: None },
    ];
    let mut bytes = Vec::new();
    samples.iter().for_each(|sample| sample.write(&mut bytes));
    assert!(Sample::all_in(&bytes).eq(samples));
    assert_eq!(samples.iter().map(Sample::wire_len).sum::<usize>(), bytes.len());
    bytes
}

#[test]
fn a_page_that_ends_inside_an_item_is_an_error() {
    let examples = examples();
    for name in ["listed", "samples"] {
        let whole = frame(&examples[name]);
        let cut = Frame { body: &whole.body[..whole.body.len() - 1], ..whole };
        assert_eq!(Reply::read(&cut), Err(FrameError::Cut), "{name}");
    }
}

#[test]
fn every_refusal_is_documented_under_its_number() {
    let document = document();
    for (refusal, number) in Refusal::ALL.into_iter().zip(1..) {
        assert_eq!(refusal as u8, number);
        assert!(document.contains(&format!("| {number} | `{}` |", refusal.label())), "{refusal:?}");
    }
}

#[test]
fn lengths_are_5_to_the_limit() {
    for (length, is_valid) in
        [(0, false), (4, false), (5, true), (MAX_REQUEST, true), (MAX_REQUEST + 1, false)]
    {
        let want =
            if is_valid { Ok(None) } else { Err(LengthError { length, limit: MAX_REQUEST }) };
        assert_eq!(Frame::peek(&(length as u32).to_be_bytes(), MAX_REQUEST), want);
    }
}

#[test]
fn a_request_that_is_cut_or_padded_is_an_error() {
    let examples = examples();
    for name in ["get", "delete", "release", "purge", "follow", "get-value", "list", "watch"] {
        let whole = frame(&examples[name]);
        for len in 0..whole.body.len() {
            assert!(
                Request::read(&Frame { body: &whole.body[..len], ..whole }).is_err(),
                "{name} cut to {len}"
            );
        }
        let padded = [whole.body, &[0]].concat();
        let error = Request::read(&Frame { body: &padded, ..whole }).unwrap_err();
        assert!(
            matches!(error, FrameError::TrailingBytes { count: 1 } | FrameError::Name(_)),
            "{name}: {error}"
        );
    }
}
