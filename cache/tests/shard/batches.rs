//! A batch packs its entries together and ahead of their turn, which must never show.

use pith_cache::RedisKey;
use pith_cache::protocol::dns::{Name, Section, rtype};
use pith_cache::protocol::{Generation, Key, Purge, Refusal};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::support::*;

#[test]
fn batches_give_each_result_in_order() {
    let keys: Vec<_> = (0..100).map(|number| key(&format!("host{number}.example.com"))).collect();
    let responses: Vec<_> =
        (0..).zip(&keys).map(|(number, &key)| Response::plain(key, number % 7).wire()).collect();
    let entries: Vec<_> = keys.iter().copied().zip(responses.iter().map(Vec::as_slice)).collect();
    let (mut shard, mut stored, mut found) = (shard(), Vec::new(), Vec::new());
    shard.put_many(&entries, NOW, |result| stored.push(result));
    shard.get_many(&keys, NOW, |hit| found.push(hit.map(<[u8]>::to_vec)));
    for (number, response) in responses.into_iter().enumerate() {
        let want =
            if number % 7 == 0 { (Err(Refusal::ZeroTtl), None) } else { (Ok(()), Some(response)) };
        assert_eq!((stored[number], found[number].take()), want);
    }
}

/// Mostly letters, and now and then long or with bytes that no symbol has.
fn any_name(rng: &mut Rng) -> Name<'static> {
    let alphabets: [&[u8]; _] = [b"cdn-eastw", b"cdn-eastw", b"aB1_", b"a\0\xC0\xFF", b"\x01\x02!"];
    let (alphabet, longest) =
        (alphabets.choose(rng).unwrap(), [4, 12, 12, 63].choose(rng).unwrap());
    let mut wire = Vec::new();
    for _ in 0..rng.random_range(0..=3) {
        let len = rng.random_range(1..=*longest);
        wire.push(len);
        wire.extend((0..len).map(|_| alphabet.choose(rng).unwrap()));
    }
    wire.push(0);
    Name::new(wire.leak()).unwrap()
}

/// An answer with a run of aliases, some of which start as the question does. Some are refused.
fn any_answer(rng: &mut Rng) -> (Key<'static>, Vec<u8>) {
    let subnet = rng.random_bool(0.1).then(|| "192.0.2.0/24".parse().unwrap());
    let key = Key { subnet, ..Key::new(any_name(rng), rtype::CNAME) };
    let (mut response, mut owner) = (Response::to(key), key.question.name);
    let (asked, ttl) = (owner.as_bytes(), if rng.random_bool(0.05) { 0 } else { 300 });
    let longer = [&asked[..asked.len() - 1], b"\x03cdn\x03net\0"].concat().leak();
    for _ in 0..*[1, 1, 2, 2, 5, 9, 40, 200].choose(rng).unwrap() {
        let target = if rng.random_bool(0.2) { Name::new(longer).unwrap() } else { any_name(rng) };
        response = response.record(Section::Answer, owner, rtype::CNAME, ttl, target.as_bytes());
        owner = target;
    }
    (key, if subnet.is_some() { response.scope(24) } else { response }.wire())
}

#[test]
fn a_batch_of_answers_stores_what_single_puts_do() {
    let (mut rng, mut batched, mut single) = (rng(1), roomy_shard(), roomy_shard());
    for _ in 0..60 {
        let answers: Vec<_> = (0..rng.random_range(1..100)).map(|_| any_answer(&mut rng)).collect();
        let entries: Vec<_> = answers.iter().map(|(key, wire)| (*key, &wire[..])).collect();
        let mut results = Vec::new();
        batched.put_many(&entries, NOW, |result| results.push(result));
        for ((key, wire), result) in entries.iter().zip(results) {
            assert_eq!(single.put(key, wire, NOW), result);
            if result.is_ok() {
                assert_same_records(&judge(single.get(key, NOW).unwrap()), &judge(wire));
            }
        }
        for (key, _) in &entries {
            assert_eq!(batched.get(key, NOW), single.get(key, NOW));
        }
        assert_eq!(batched.len(), single.len());
    }
}

#[test]
fn a_batch_of_redis_sets_keeps_each_value_whatever_else_its_turns_write() {
    let (mut rng, mut shard) = (rng(2), roomy_shard());
    let keys: Vec<_> = (0..3000_u32).map(u32::to_be_bytes).collect();
    let mut any_value = || match rng.random_range(0..50) {
        0 => vec![7; rng.random_range(0..=pith_cache::MAX_REDIS_VALUE)],
        _ => any_answer(&mut rng).1,
    };
    let pairs: Vec<_> = keys.iter().map(|key| (RedisKey::new(0, key), any_value())).collect();
    let other = any_value();
    let mut expected = Vec::new();
    shard.for_each_redis(
        &pairs,
        |(key, value)| (key, Some(value)),
        |shard, (_, value), key| {
            let value = if rng.random_bool(0.1) { &other } else { value };
            shard.redis_set(key, value, None, Generation::ANY, NOW).unwrap();
            if rng.random_bool(0.1) {
                assert!(shard.redis_expire(key, Some(NOW + 1), NOW));
            }
            expected.push(value);
        },
    );
    for (key, value) in keys.iter().zip(expected) {
        assert_eq!(get_value(&mut shard, key, NOW).as_ref(), Some(value));
    }
}

#[test]
fn batches_that_evict_and_repeat_their_keys_leave_each_key_its_last_answer() {
    let (mut rng, mut shard) = (rng(3), shard());
    let keys: Vec<_> = (0..60_000).map(|number| key(&format!("n{number}.example.com"))).collect();
    let mut last = vec![Vec::new(); keys.len()];
    for _ in 0..3000 {
        let (first, len) = (rng.random_range(0..keys.len() - 40), rng.random_range(4..300));
        let mut any_write = |_| {
            let (number, data) = (first + rng.random_range(0..40), vec![rng.random(); len]);
            let key = Key::new(keys[number].question.name, OPAQUE);
            (number, key, Response::to(key).answer(300, &data).wire())
        };
        let writes: Vec<_> = (0..64).map(&mut any_write).collect();
        let entries: Vec<_> = writes.iter().map(|(_, key, wire)| (*key, &wire[..])).collect();
        shard.put_many(&entries, NOW, Result::unwrap);
        writes.into_iter().for_each(|(number, _, wire)| last[number] = wire);
    }
    let mut held = 0;
    for (key, wire) in keys.iter().zip(&last) {
        if let Some(hit) = shard.get(&Key::new(key.question.name, OPAQUE), NOW) {
            assert_eq!(hit, wire);
            held += 1;
        }
    }
    assert!(held == shard.len() && shard.statistics().evictions > 0);
}

#[test]
fn a_purge_that_begins_within_a_batch_covers_the_rest_of_it() {
    let entries = [key("a.example.com"), www()].map(|key| (key, Response::plain(key, 300).wire()));
    let (mut shard, mut results) = (shard(), Vec::new());
    let looked_up_at = shard.generation();
    shard.for_each_prepared(
        &entries,
        |(key, wire)| (key, Some(wire)),
        |shard, (_, wire), key| {
            results.push(shard.fill(key, wire, looked_up_at, NOW));
            start_purge(shard, [Purge::Zone(name("example.com"))]);
        },
    );
    assert_eq!(results, [Ok(()), Err(Refusal::Purged)]);
}
