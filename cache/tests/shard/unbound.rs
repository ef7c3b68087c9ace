//! A key that Unbound derived from the question takes no memory, and still works as any other.

use pith_cache::protocol::Generation;
use pith_cache::protocol::dns::{Question, rtype};
use pith_cache::{Config, RedisKey, Shard, StoredEntry};
use sha2::{Digest, Sha256};

use crate::support::*;

fn unbound_key(question: Question<'_>, secret: &[u8]) -> Vec<u8> {
    let name = question.name.as_bytes().to_ascii_lowercase();
    let hashed = [&name[..], &question.qtype.to_be_bytes(), &question.qclass.to_be_bytes(), secret];
    Sha256::digest(hashed.concat())
        .iter()
        .flat_map(|byte| format!("{byte:02X}").into_bytes())
        .collect()
}

fn value(name: &str, ttl: u32) -> Vec<u8> {
    with_trailer(&Response::plain(key(name), ttl).wire(), NOW.into(), (NOW + ttl).into())
}

#[test]
fn a_derived_key_is_not_stored_but_is_checked_and_given_back() {
    // On both sides of one SHA-256 block.
    let names = (1..64).map(|len| format!("{}.test", "a".repeat(len))).chain(["WwW.Test".into()]);
    for (name, secret) in
        names.zip([&b"default"[..], b"default", b"another seed"].into_iter().cycle())
    {
        let mut shard = Shard::new(Config { unbound_secret: secret, ..config() }).unwrap();
        let question = key(&name).question;
        let others = [
            unbound_key(question, b"wrong"),
            unbound_key(Question { qtype: rtype::MX, ..question }, secret),
        ];
        let mut sizes = Vec::new();
        for key in [unbound_key(question, secret)].iter().chain(&others) {
            for ttl in [200, 300] {
                set_value(&mut shard, key, &value(&name, ttl), NOW);
                assert_eq!(get_value(&mut shard, key, NOW), Some(value(&name, ttl)));
            }
            let mut scanned = Vec::new();
            scan(&mut shard, NOW, |entry| {
                let StoredEntry::Redis { key, .. } = entry else { panic!("{entry:?}") };
                scanned.push(key.to_vec());
            });
            assert_eq!(scanned, std::slice::from_ref(key));
            assert!(
                others
                    .iter()
                    .all(|other| other == key || get_value(&mut shard, other, NOW).is_none())
            );
            sizes.push(shard.statistics().memory.entry_bytes);
            assert!(shard.redis_delete(shard.prepare_redis(&RedisKey::new(0, key)), NOW));
        }
        assert_eq!(sizes[1..], [sizes[0] + 32; 2], "{name}");
    }
}

#[test]
fn a_derived_key_takes_any_other_value_and_expiry() {
    let (mut shard, bytes) = (shard(), unbound_key(key("a.test").question, b"default"));
    let key = RedisKey::new(0, &bytes);
    let ends = [None, Some(NOW + 300), Some(NOW + 300 + DAY), Some(NOW + 301), Some(NOW + 1)];
    for value in [value("a.test", 300), vec![0; 4], value("b.test", 300), value("a.test", 300)] {
        for expires_at in ends {
            shard
                .redis_set(shard.prepare_redis(&key), &value, expires_at, Generation::ANY, NOW)
                .unwrap();
            let hit = shard.redis_get(shard.prepare_redis(&key), NOW).unwrap();
            assert_eq!((hit.value, hit.expires_at), (&value[..], expires_at));
            assert_eq!(shard.len(), 1);
        }
    }
    assert!(shard.redis_expire(shard.prepare_redis(&key), Some(NOW + 300 + DAY), NOW));
    let is_held = [299, 300, 299 + DAY, 300 + DAY]
        .map(|age| get_value(&mut shard, &bytes, NOW + age).is_some());
    assert_eq!(is_held, [true, true, true, false]);
    assert_eq!(shard.statistics().redis.stale_hits, 2);
}
