//! The key space of the Redis listener.

use pith_cache::protocol::Generation;
use pith_cache::protocol::dns::Flags;
use pith_cache::{
    Config, DATABASES, MAX_REDIS_KEY, MAX_REDIS_VALUE, RedisError, RedisHit, RedisKey, Shard,
};

use crate::support::*;

#[test]
fn keys_differ_by_database_and_by_every_byte() {
    let digest = "0123456789ABCDEF".repeat(4).into_bytes();
    let decoded = [0x01, 0x23, 0x45, 0x67, 0x89, 0xAB, 0xCD, 0xEF].repeat(4);
    let near_misses = (0..=255).map(|last| [&digest[..63], &[last]].concat());
    let keys: Vec<_> = near_misses
        .chain([digest.to_ascii_lowercase(), digest[..63].to_vec(), decoded, vec![], vec![0]])
        .collect();
    let all =
        || (0..DATABASES as u8).flat_map(|database| keys.iter().map(move |key| (database, key)));
    let value = |database, key: &[u8]| [&[database], key].concat();

    let mut shard = shard();
    for (database, key) in all() {
        shard
            .redis_set(
                shard.prepare_redis(&RedisKey::new(database, key)),
                &value(database, key),
                None,
                Generation::ANY,
                NOW,
            )
            .unwrap();
    }
    for (database, key) in all() {
        let found = shard.redis_get(shard.prepare_redis(&RedisKey::new(database, key)), NOW);
        assert_eq!(found.unwrap().value, value(database, key));
        assert_eq!(shard.redis_count(database), keys.len());
    }
}

#[test]
fn a_native_lookup_never_sees_a_redis_entry() {
    let (mut shard, response) = (shard(), Response::plain(www(), 300));
    set_value(&mut shard, www().question.name.as_bytes(), &response.wire(), NOW);
    assert_eq!(shard.get(&www(), NOW), None);
    assert!(!shard.delete(&www(), NOW));
    assert_eq!(shard.len(), 1);
}

#[test]
fn an_oversized_entry_is_refused_and_the_old_one_stays() {
    let (mut shard, key) = (shard(), vec![b'k'; MAX_REDIS_KEY + 1]);
    let value = vec![b'v'; MAX_REDIS_VALUE + 1];
    for (key, value, want) in [
        (&key[1..], &value[1..], Ok(())),
        (&key[..], &value[..1], Err(RedisError::KeyTooLong { len: key.len() })),
        (&key[1..], &value[..], Err(RedisError::ValueTooLong { len: value.len() })),
    ] {
        assert_eq!(
            shard.redis_set(
                shard.prepare_redis(&RedisKey::new(0, key)),
                value,
                None,
                Generation::ANY,
                NOW
            ),
            want
        );
    }
    assert_eq!(get_value(&mut shard, &key[1..], NOW).unwrap(), &value[1..]);
}

#[test]
fn a_redis_entry_is_served_until_its_expiry_which_can_change() {
    let (mut shard, key) = (shard(), RedisKey::new(0, b"key"));
    let key = shard.prepare_redis(&key);
    assert!(!shard.redis_expire(key, None, NOW));
    shard.redis_set(key, b"value", Some(NOW + 10), Generation::ANY, NOW).unwrap();
    for expiry in [Some(NOW + 1), None, Some(u32::MAX - 1), Some(NOW + 20)] {
        assert!(shard.redis_expire(key, expiry, NOW));
        assert_eq!(shard.redis_expiry(key, NOW), Some(expiry));
    }
    assert_eq!(
        shard.redis_get(key, NOW + 19),
        Some(RedisHit { value: b"value", expires_at: Some(NOW + 20) })
    );
    assert_eq!(shard.redis_get(key, NOW + 20), None);
    assert!(!shard.redis_delete(key, NOW + 20));

    shard.redis_set(key, b"old", None, Generation::ANY, NOW + 20).unwrap();
    shard.redis_set(key, b"new", Some(NOW + 20), Generation::ANY, NOW + 20).unwrap();
    assert_eq!(shard.redis_get(key, NOW + 20), None);
}

#[test]
fn a_message_comes_back_byte_for_byte_whatever_its_header_and_tail() {
    let mut shard = shard();
    let times = [0, 1, NOW.into(), u64::from(NOW) + 300, u32::MAX.into(), 1 << 32, u64::MAX];
    for (ttl, flags) in [(300, 0), (0, 0x0020), (u32::MAX, 0x7E7F)] {
        let mut message =
            Response::plain(key("WwW.example.com"), ttl).flag(Flags(flags), true).soa(7, 7).wire();
        message[..2].copy_from_slice(&flags.to_be_bytes());
        for (stored_at, expires_at) in
            times.iter().flat_map(|&first| times.map(|second| (first, second)))
        {
            assert_redis_round_trip(&mut shard, &with_trailer(&message, stored_at, expires_at));
        }
        for tail in [0, 1, 15, 16, 17, 65_535, MAX_REDIS_VALUE - message.len()] {
            assert_redis_round_trip(&mut shard, &[message.clone(), vec![0xC0; tail]].concat());
        }
    }
}

#[test]
#[ignore = "needs 5 GiB of memory"]
fn entries_past_the_first_4_gibibytes_are_found() {
    let mut shard = Shard::new(Config { memory: 5 << 30, ..config() }).unwrap();
    // Odd lengths, so that entries need padding to the address unit.
    let value = |number: u32| number.to_be_bytes().repeat(10_000)[number as usize % 7..].to_vec();
    let numbers = 0..105_000_u32;
    numbers
        .clone()
        .for_each(|number| set_value(&mut shard, &number.to_be_bytes(), &value(number), NOW));
    assert!(shard.statistics().memory.segment_bytes > 4 << 30);
    for number in numbers {
        assert!(
            get_value(&mut shard, &number.to_be_bytes(), NOW) == Some(value(number)),
            "Redis entry {number}"
        );
    }
}
