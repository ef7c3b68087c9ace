//! A value through a shard. As a Redis entry it must come back byte for byte. As an answer it must be
//! refused, or come back with the same records and aged TTLs, also from a restored copy.
//!
//! ```text
//! | shape: 1 | key length: 1 | key | value |
//! ```

#![no_main]

use libfuzzer_sys::fuzz_target;
use pith_cache::{Config, DATABASES, RedisKey, Restored, Shard, StoredEntry, Verdict};
use pith_fuzz::records::{contents, judged, without_opt};
use pith_fuzz::{NOW, seeds};
use pith_protocol::dns::{Header, MAX_MESSAGE, Parser, Section, Signature, rtype};
use pith_protocol::{Generation, Key, Purge};

/// The shape that reaches the longest messages from a short input.
const STRETCHED: u8 = 0xFF;

fuzz_target!(init: seeds::write(values), |input: &[u8]| {
    let &[shape, key_len, ref rest @ ..] = input else { return };
    let Some((key, value)) = rest.split_at_checked(key_len.into()) else { return };
    let stretched = (shape == STRETCHED).then(|| stretch(value)).flatten();
    let value = stretched.as_deref().unwrap_or(value);

    let mut shard = pith_fuzz::shard();
    check_answer(&mut shard, u32::from(key_len).wrapping_pow(shape.into()), value, shape.into());
    let key = RedisKey::new(shape % DATABASES as u8, key);
    shard.redis_set(shard.prepare_redis(&key), value, None, Generation::ANY, NOW).unwrap();
    assert_eq!(shard.redis_get(shard.prepare_redis(&key), NOW).map(|hit| hit.value), Some(value));
    // A purge reads every name of whatever was taken for a message.
    if let Ok(message) = Parser::new().parse_prefix(value) {
        assert!(!Purge::any_name(&message, |_| false));
    }
});

fn check_answer(shard: &mut Shard, namespace: u32, wire: &[u8], age: u32) {
    let (mut parser, mut hit_parser) = (Parser::new(), Parser::new());
    let Ok(stored) = parser.parse(wire) else { return };
    let Ok(key) = Key::of(&stored, namespace) else { return };
    let stored_at = NOW - age;
    if shard.put(&key, wire, stored_at).is_err() {
        return;
    }
    let first = hit_parser.parse(shard.get(&key, stored_at).expect("it was just stored")).unwrap();
    let lifetime = without_opt(&first).map(|record| record.ttl).min().unwrap();
    let Some(hit) = shard.get(&key, NOW).map(<[u8]>::to_vec) else {
        return assert!(age >= lifetime, "a fresh answer is gone");
    };
    assert!(age < lifetime, "an expired answer is served");

    let served = hit_parser.parse(&hit).unwrap();
    assert_eq!(served.question().name.as_bytes(), key.question.name.as_bytes());
    assert_eq!(Key::of(&served, namespace), Ok(Key { subnet: key.source(), ..key }));
    assert_eq!(served.header().flags.rcode(), stored.header().flags.rcode());
    assert_eq!(contents(&served), contents(&stored));
    let signatures = stored.records().iter().filter(|record| record.rtype == rtype::RRSIG);
    let max_ttl = signatures
        .map(|record| Signature::read(stored.data(record)).max_ttl(stored_at))
        .fold(Config::new(0).max_ttl, u32::min);
    for (served, stored) in without_opt(&served).zip(without_opt(&stored)) {
        let (given, allowed) = (served.ttl + age, stored.ttl.min(max_ttl));
        // A negative answer's authority TTLs are clamped further.
        assert!(given == allowed || (given < allowed && stored.section == Section::Authority));
    }
    if let Some(stored) = judged(wire) {
        let served = judged(&hit).expect("Hickory read what was stored");
        assert_eq!(served.queries, stored.queries);
        assert_eq!(served.answers, stored.answers);
        assert_eq!(served.authorities, stored.authorities);
        assert_eq!(served.additionals, stored.additionals);
    }
    assert_eq!(restored(shard).get(&key, NOW), Some(&hit[..]));
}

/// A new shard with the answers that a scan gives, as after a warm restart.
fn restored(shard: &mut Shard) -> Shard {
    let (mut copy, mut parser, mut cursor) = (pith_fuzz::shard(), Parser::new(), Some(0));
    while let Some(at) = cursor {
        cursor = shard.scan(at, NOW, |stored| {
            let StoredEntry::Answer { namespace, message, as_of, .. } = stored else {
                unreachable!()
            };
            let key = Key::of(&parser.parse(message).unwrap(), namespace).unwrap();
            let restored = copy.restore_answer(copy.prepare(&key), message, as_of, 0, NOW);
            assert_eq!(restored, Restored::Stored);
            Verdict::Keep
        });
    }
    copy
}

/// The message with its last record repeated as often as fits.
fn stretch(wire: &[u8]) -> Option<Vec<u8>> {
    let mut parser = Parser::new();
    let message = parser.parse(wire).ok()?;
    let (mut header, last) = (message.header(), message.records().last()?);
    let repeats = (MAX_MESSAGE - wire.len()) / last.span().len();
    header.records[last.section as usize] += repeats as u16;
    Some([&header.to_bytes(), &wire[Header::LEN..], &wire[last.span()].repeat(repeats)].concat())
}

fn values() -> Vec<Vec<u8>> {
    let unbound_key = [&[0, 64][..], &b"0123456789ABCDEF".repeat(4)].concat();
    let trailer = [NOW, NOW + 60].map(|second| u64::from(second).to_be_bytes());
    let shape = |(index, response): (usize, Vec<u8>)| match index % 32 {
        2 => [&[STRETCHED, 0], &response[..]].concat(),
        15 | 30 => [&unbound_key, &response, trailer.as_flattened()].concat(),
        _ => [&[1, 1, b'k'], &response[..]].concat(),
    };
    seeds::responses().into_iter().enumerate().map(shape).collect()
}
