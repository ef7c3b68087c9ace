//! Messages that are rare but legal, and messages that are broken.

use pith_cache::protocol::dns::{Name, rtype};
use pith_cache::protocol::{Key, Refusal};

use crate::records::everything;
use crate::support::*;

const QUESTION: &[u8] = b"\xC0\x0C";
/// Where the first record of a response to [`www`] starts.
const FIRST: usize = 33;

fn pointer(at: usize) -> [u8; 2] {
    (0xC000 | at as u16).to_be_bytes()
}

fn record(owner: &[u8], rtype: u16, data: &[u8]) -> Vec<u8> {
    raw_record(owner, rtype, 1, 300, data)
}

fn address(owner: &[u8]) -> Vec<u8> {
    record(owner, rtype::A, &ADDRESS)
}

fn opt(options: &[u8]) -> Vec<u8> {
    raw_record(b"\0", rtype::OPT, 4096, 0, options)
}

fn answers(records: &[Vec<u8>]) -> Vec<u8> {
    raw_message(www(), [records.len() as u16, 0, 0], records)
}

/// One answer, and then additional records, which may have any owner.
fn with_additional(records: &[Vec<u8>]) -> Vec<u8> {
    raw_message(www(), [1, 0, records.len() as u16 - 1], records)
}

#[test]
fn records_after_the_opt_record_keep_their_names() {
    for options in [&b""[..], b"\0\x0A\0\x08cookie!!\0\x0F\0\x02\0\x03"] {
        let glue_at = FIRST + 16 + opt(options).len();
        let records = [
            address(QUESTION),
            opt(options),
            address(b"\x04glue\x04test\0"),
            address(&pointer(glue_at)),
        ];
        let mut shard = shard();
        assert_round_trip(&mut shard, www(), &raw_message(www(), [1, 0, 3], &records));
        let hit = shard.get(&www(), NOW + 10).unwrap();
        assert_eq!(hit.ends_with(b"\0\x0F\0\x02\0\x03"), !options.is_empty());
        assert!(!hit.windows(6).any(|bytes| bytes == b"cookie"));
    }
}

#[test]
fn a_pointer_into_a_field_that_changes_keeps_its_name() {
    // As a name, this TTL reads as one label of the byte 0x2C, ended by the length's first byte.
    let (ttl_label_at, first) = (FIRST + 8, address(QUESTION));
    let mut into_id = with_additional(&[first.clone(), address(&pointer(0))]);
    // One label of the id's second byte and the flags, ended by the question count's first byte.
    into_id[..2].copy_from_slice(&[3, b'i']);
    let cases = [
        with_additional(&[first.clone(), address(&pointer(ttl_label_at))]),
        answers(&[first.clone(), record(QUESTION, rtype::CNAME, &pointer(ttl_label_at))]),
        // The additional count, which dropping the OPT record changes.
        raw_message(www(), [1, 0, 2], &[first.clone(), address(&pointer(10)), opt(b"")]),
        // The OPT record's owner.
        raw_message(www(), [1, 0, 2], &[first.clone(), opt(b""), address(&pointer(FIRST + 16))]),
        into_id,
    ];
    for wire in cases {
        assert_round_trip(&mut shard(), www(), &wire);
    }
}

#[test]
fn a_name_inside_a_label_of_the_question_does_not_follow_its_case() {
    let (stored, asked) = (key("\\001a\\000.test"), key("\\001A\\000.TEST"));
    let wire = raw_message(stored, [1, 0, 1], &[address(QUESTION), address(&pointer(13))]);
    let mut shard = shard();
    assert_round_trip(&mut shard, stored, &wire);
    assert_eq!(judge(shard.get(&asked, NOW + 10).unwrap()).additionals[0].name.to_ascii(), "a.");
}

#[test]
fn pointers_reach_every_offset() {
    let mut shard = shard();
    for at in (FIRST + 29..800).chain([4095, 4096, 0x3F00, 0x3FFF]) {
        let filler = record(QUESTION, OPAQUE, &vec![0xC0; at - FIRST - 28]);
        let prefixed = [b"\x03sub", &pointer(at)[..]].concat();
        let alias = record(&pointer(at), rtype::CNAME, &prefixed);
        let wire = with_additional(&[
            address(QUESTION),
            filler,
            address(b"\x03far\x04test\0"),
            alias,
            address(&prefixed),
            address(&pointer(at)),
        ]);
        assert_round_trip(&mut shard, www(), &wire);
    }
}

#[test]
fn names_may_be_spelled_out_chained_or_compressed_where_senders_should_not() {
    let in_full = www().question.name.as_bytes();
    let service = [b"\0\x01\0\x02\x01\xBB\x03sip", &pointer(16)[..]].concat();
    for wire in [
        answers(&[address(in_full), address(in_full), address(b"\x03WWW\x07example\x03com\0")]),
        answers(&[address(QUESTION), address(&pointer(FIRST)), address(&pointer(FIRST + 16))]),
        with_additional(&[address(QUESTION), address(&pointer(FIRST - 5)), address(b"\0")]),
        answers(&[address(QUESTION), record(QUESTION, rtype::SRV, &service)]),
        with_additional(&[
            address(QUESTION),
            record(QUESTION, OPAQUE, b"\x06hidden\0"),
            address(&pointer(FIRST + 28)),
        ]),
    ] {
        assert_round_trip(&mut shard(), www(), &wire);
    }
}

#[test]
fn a_malformed_message_is_refused_and_the_old_answer_stays() {
    let good = answers(&[address(QUESTION)]);
    let label = [&[63][..], &[b'x'; 63]].concat();
    let echo = |option: &[u8]| {
        let options = [&[0, 8, 0, option.len() as u8], option].concat();
        raw_message(www(), [1, 0, 1], &[address(QUESTION), opt(&options)])
    };
    let mut cases = vec![
        answers(&[address(&pointer(FIRST))]),
        answers(&[address(&[b"\x01a", &pointer(FIRST)[..]].concat())]),
        answers(&[address(&pointer(FIRST + 16)), address(&pointer(FIRST))]),
        answers(&[address(&pointer(0x3FFF))]),
        answers(&[record(QUESTION, rtype::CNAME, &pointer(FIRST + 12))]),
        // A bit-string label (RFC 2673), and a reserved label type.
        answers(&[address(b"\x41\x08\xFF\0")]),
        answers(&[address(b"\x80\0")]),
        // 256 bytes, spelled out and through a pointer.
        answers(&[address(&[&label.repeat(3)[..], &[62], &[b'x'; 62], &[0]].concat())]),
        answers(&[address(&[&label.repeat(3)[..], &[46], &[b'x'; 46], QUESTION].concat())]),
        answers(&[record(QUESTION, rtype::A, &[1; 3])]),
        answers(&[record(QUESTION, rtype::A, &[1; 5])]),
        answers(&[record(QUESTION, rtype::AAAA, &[1; 4])]),
        answers(&[record(QUESTION, rtype::CNAME, b"")]),
        answers(&[record(QUESTION, rtype::CNAME, b"\0\0")]),
        answers(&[record(QUESTION, rtype::CNAME, b"\x01a"), address(b"\0")]),
        answers(&[record(QUESTION, rtype::MX, b"\0")]),
        answers(&[record(QUESTION, rtype::SOA, &[0; 21])]),
        answers(&[record(QUESTION, rtype::TXT, b"\x02a")]),
        answers(&[record(QUESTION, rtype::NAPTR, b"\0\0\0\0\xFF")]),
        answers(&[address(QUESTION), opt(b"")]),
        raw_message(www(), [1, 0, 2], &[address(QUESTION), opt(b""), opt(b"")]),
        raw_message(www(), [1, 0, 1], &[address(QUESTION), record(QUESTION, rtype::OPT, b"")]),
        raw_message(www(), [1, 0, 1], &[address(QUESTION), opt(b"\0\x0A\0\x08short")]),
        echo(b"\0\x03\0\0"),
        echo(b"\0\x01\x21\0\0\0\0\0\0"),
        echo(b"\0\x01\0\x21"),
        echo(b"\0\x01\x07\0\x01"),
        raw_message(www(), [0; 3], &[address(QUESTION)]),
        raw_message(www(), [2, 0, 0], &[address(QUESTION)]),
        raw_message(www(), [u16::MAX; 3], &[address(QUESTION)]),
        [&good[..], &[0]].concat(),
        answers(&[address(QUESTION), record(QUESTION, OPAQUE, &[0; 65_475])]),
    ];
    let whole = everything().wire();
    cases.extend((0..whole.len()).map(|len| whole[..len].to_vec()));

    let mut shard = shard();
    shard.put(&www(), &good, NOW).unwrap();
    for (case, wire) in cases.iter().enumerate() {
        assert_eq!(shard.put(&www(), wire, NOW), Err(Refusal::Malformed), "case {case}");
        assert_eq!(shard.get(&www(), NOW).unwrap(), good);
    }
    cases.iter().for_each(|wire| assert_redis_round_trip(&mut shard, wire));
}

#[test]
fn a_response_has_exactly_one_question() {
    let key = Key::new(Name::ROOT, rtype::A);
    let one = Response::to(key).wire();
    for count in [0, 2] {
        let mut wire = [&one[..12], &one[12..].repeat(count)].concat();
        wire[5] = count as u8;
        assert_eq!(shard().put(&key, &wire, NOW), Err(Refusal::NotAnAnswer));
    }
}
