//! Every type, size and kind of name comes back as it went in.

use pith_cache::protocol::dns::{MAX_MESSAGE, Name, Question, Section, option, rtype};
use pith_cache::protocol::{Key, Refusal};
use rand::RngExt;

use crate::support::*;

const HOST: &[u8] = b"\x04Mail\x07example\x03com\0";

/// Valid data of each type that has a shape.
pub fn samples() -> Vec<(u16, Vec<u8>)> {
    let signature =
        [b"\0\x01\x0D\x03\0\x01\x51\x80\x70\0\0\0\x6F\0\0\0\x12\x34", HOST, &[0xC0; 64]].concat();
    let binding = [b"\0\x01", HOST, b"\0\x01\0\x03\x02h2"].concat();
    let mut samples = vec![
        (rtype::A, ADDRESS.to_vec()),
        (rtype::AAAA, vec![0xC0; 16]),
        (rtype::SOA, [HOST, b"\x05admin\x07example\x03com\0", &[0x7F; 20]].concat()),
        (13, b"\x03CPU\x02OS".to_vec()),
        (rtype::TXT, b"\x05hello\0\x02\xC0\x0C".to_vec()),
        (rtype::SRV, [b"\0\x01\0\x02\x01\xBB", HOST].concat()),
        (rtype::NAPTR, [b"\0\x01\0\x02\x01U\x07E2U+sip\x05!a!b!", HOST].concat()),
        (26, [b"\0\x0A", HOST, HOST].concat()),
        (43, [&b"\x12\x34\x0D\x02"[..], &[9; 32]].concat()),
        (rtype::RRSIG, signature),
        (48, [&b"\x01\x01\x03\x0D"[..], &[9; 64]].concat()),
        (rtype::NSEC3, [&b"\x01\0\0\0\0\x14"[..], &[9; 20], b"\0\x01\x40"].concat()),
        (52, [&b"\x03\x01\x01"[..], &[9; 32]].concat()),
        (257, b"\0\x05issueca.test".to_vec()),
        (OPAQUE, b"\xC0\x0C".to_vec()),
    ];
    for (types, data) in [
        (&[2, 3, 4, 5, 7, 8, 9, rtype::PTR, rtype::DNAME][..], HOST.to_vec()),
        (&[14, 17], [HOST, HOST].concat()),
        (&[rtype::MX, 18, 21, 36], [b"\0\x0A", HOST].concat()),
        (&[30, rtype::NSEC], [HOST, b"\0\x01\x40"].concat()),
        (&[rtype::SVCB, rtype::HTTPS], binding),
    ] {
        samples.extend(types.iter().map(|&rtype| (rtype, data.clone())));
    }
    samples
}

/// Every sample in every section, with several owners and TTLs.
pub fn everything() -> Response<'static> {
    let owners = ["www.example.com", "example.com", "Mail.example.com", "other.test"].map(name);
    Section::ALL.into_iter().fold(Response::to(www()), |response, section| {
        samples().iter().zip(0..).fold(response, |response, ((rtype, data), at)| {
            // An answer's owner must be the question, or the target of its CNAME.
            let owner = (at as usize / 2) & if section == Section::Answer { 2 } else { 3 };
            response.record(section, owners[owner], *rtype, 300 << (at % 5), data)
        })
    })
}

#[test]
fn every_known_type_round_trips_alone_and_among_the_others() {
    let mut shard = shard();
    for (rtype, data) in samples() {
        let key = Key::new(name("www.example.com"), rtype);
        for count in [1, 2, 9, 17, 40] {
            let response =
                (0..count).fold(Response::to(key), |response, _| response.answer(300, &data));
            assert_round_trip(&mut shard, key, &response.wire());
        }
    }
    assert_round_trip(&mut shard, www(), &everything().wire());
}

#[test]
fn every_other_type_and_class_is_opaque() {
    let (mut shard, known) = (roomy_shard(), samples());
    let is_special = |qtype| {
        known.iter().any(|&(known, _)| known == qtype)
            || matches!(qtype, rtype::SIG | rtype::OPT | rtype::TKEY..=rtype::AXFR)
    };
    let types = (0..=u16::MAX).filter(|&qtype| !is_special(qtype)).map(|qtype| (qtype, 1));
    let classes =
        (2..=u16::MAX).map(|class| ([rtype::A, rtype::AAAA][usize::from(class % 2)], class));
    let mut key = www();
    for (qtype, class) in types.chain(classes) {
        (key.question.qtype, key.question.qclass) = (qtype, class);
        let message = |ttl| {
            let data = [&b"\xC0\x0C\xFF"[..], b""];
            raw_message(
                key,
                [2, 0, 0],
                &data.map(|data| raw_record(b"\xC0\x0C", qtype, class, ttl, data)),
            )
        };
        shard.put(&key, &message(300), NOW).unwrap();
        assert_eq!(shard.get(&key, NOW + 1).unwrap(), message(299), "type {qtype}, class {class}");
    }
}

#[test]
fn a_message_is_stored_if_its_hit_fits_in_65535_bytes() {
    let (mut shard, plain) = (shard(), Key::new(name("www.example.com"), OPAQUE));
    let signed = Key { dnssec_ok: true, ..plain };
    let sized = |response: Response<'static>, len: usize| {
        let room = len - response.clone().answer(300, &[]).wire().len();
        response.answer(300, &vec![0xFF; room]).wire()
    };
    for len in (100..600).chain([16_383, 16_384, 16_385, MAX_MESSAGE - 1, MAX_MESSAGE]) {
        assert_round_trip(&mut shard, plain, &sized(Response::to(plain), len));
    }
    assert_round_trip(&mut shard, signed, &sized(Response::to(signed), MAX_MESSAGE));
    assert_round_trip(
        &mut shard,
        plain,
        &sized(Response::to(plain).option(option::EXTENDED_ERROR, &[0; 9000]), MAX_MESSAGE),
    );

    // A reply without an OPT record gains one of 11 bytes as a hit for a DO key.
    assert_round_trip(&mut shard, signed, &sized(Response::to(plain), MAX_MESSAGE - 11));
    assert_eq!(
        shard.put(&signed, &sized(Response::to(plain), MAX_MESSAGE - 10), NOW),
        Err(Refusal::TooLarge)
    );
}

#[test]
fn thousands_of_records_that_pack_badly_round_trip() {
    let key = Key::new(Name::ROOT, OPAQUE);
    // Only a question of class ANY has answers of many classes.
    let key = Key { question: Question { qclass: 255, ..key.question }, ..key };
    let record =
        |at: u16| raw_record(b"\0", OPAQUE + at % 2, 0x4000 + at, DAY - u32::from(at), b"");
    let records: Vec<_> = (0..5956).map(record).collect();
    let wire = raw_message(key, [2000, 2000, 1956], &records);
    assert!(wire.len() > MAX_MESSAGE - 11);
    let mut shard = shard();
    shard.put(&key, &wire, NOW).unwrap();
    assert_eq!(shard.get(&key, NOW).unwrap(), wire);
    assert_redis_round_trip(&mut shard, &wire);

    let addresses = (0..4090_u32)
        .fold(Response::to(www()), |response, at| response.answer(300, &at.to_be_bytes()));
    assert_round_trip(&mut shard, www(), &addresses.wire());
}

/// A name of `len` bytes on the wire, which is not 2.
fn random_name(len: usize, alphabet: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut name = Vec::new();
    while let left @ 2.. = len - 1 - name.len() {
        let size = rng.random_range(1..=63.min(left - 1));
        if left - 1 - size != 1 {
            name.push(size as u8);
            name.extend((0..size).map(|_| alphabet[rng.random_range(0..alphabet.len())]));
        }
    }
    name.push(0);
    name
}

fn alphabets() -> [Vec<u8>; 5] {
    let letters =
        |range: std::ops::RangeInclusive<u8>| range.filter(u8::is_ascii_alphanumeric).collect();
    [
        (0..=255).collect(),
        vec![0, 0xC0, 0xFF, 0x0C],
        letters(0..=255),
        letters(b'a'..=b'z'),
        b"-_~".to_vec(),
    ]
}

#[test]
fn names_of_any_bytes_and_length_round_trip() {
    let (mut shard, rng) = (shard(), &mut rng(1));
    for alphabet in alphabets() {
        for len in (3..=Name::MAX_LEN).chain([1]) {
            let [asked, target] = [(); 2].map(|()| random_name(len, &alphabet, rng));
            let key = Key::new(Name::new(&asked).unwrap(), rtype::A);
            let response = Response::to(key)
                .record(Section::Answer, key.question.name, rtype::CNAME, 300, &target)
                .record(Section::Answer, Name::new(&target).unwrap(), rtype::A, 60, &ADDRESS);
            assert_round_trip(&mut shard, key, &response.wire());
        }
    }
}

#[test]
fn a_name_that_does_not_compress_costs_at_most_a_byte_extra() {
    let (mut shard, rng) = (shard(), &mut rng(2));
    // The entry's size with a name as the question, or as a record's data.
    let mut size = |name: Name<'_>, rtype: u16, data: &[u8]| {
        let key = Key::new(name, rtype);
        Response::to(key).answer(300, data).store(&mut shard, NOW);
        let size = shard.statistics().memory.entry_bytes as usize;
        shard.delete(&key, NOW);
        size
    };
    for alphabet in alphabets() {
        for len in 3..=Name::MAX_LEN {
            let name = random_name(len, &alphabet, rng);
            // Opaque data takes its own bytes and at least one for their count, so it is the yardstick.
            let copied = size(Name::ROOT, 10, &name);
            assert!(size(Name::ROOT, rtype::PTR, &name) <= copied, "data {name:?}");
            // The root, in its turn as the data, takes two.
            assert!(
                size(Name::new(&name).unwrap(), rtype::PTR, &[0]) <= copied,
                "question {name:?}"
            );
        }
    }
}
