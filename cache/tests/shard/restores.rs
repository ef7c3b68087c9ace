//! Loading older entries, such as a snapshot's, beside live traffic.

use pith_cache::protocol::dns::Parser;
use pith_cache::protocol::{Generation, Key, Purge};
use pith_cache::{RedisKey, Restored, Shard, StoredEntry};

use crate::subnets::from;
use crate::support::*;

/// Offers `new` all of `old`, and returns what became of each entry.
fn copy(old: &mut Shard, new: &mut Shard, now: u32) -> Vec<Restored> {
    let (mut parser, mut results) = (Parser::new(), Vec::new());
    scan(old, now, |entry| {
        results.push(match entry {
            StoredEntry::Answer { namespace, message, as_of, hits } => {
                let key = Key::of(&parser.parse(message).unwrap(), namespace).unwrap();
                new.restore_answer(new.prepare(&key), message, as_of, hits, now + 5)
            }
            StoredEntry::Redis { database, key, value, expires_at, hits } => {
                let key = RedisKey::new(database, key);
                new.restore_redis(new.prepare_redis(&key), value, expires_at, hits, now + 5)
            }
        });
    });
    results
}

#[test]
fn a_restore_undoes_nothing_that_came_while_it_ran() {
    let (mut shard, other, purged) = (shard(), key("other.example.com"), key("purged.test"));
    let keys = [b"deleted", b"expired", b"unknown"].map(|key| RedisKey::new(0, key));
    shard.begin_restore();
    assert!(!shard.delete(&www(), NOW));
    assert!(!shard.redis_delete(shard.prepare_redis(&keys[0]), NOW));
    shard
        .redis_set(shard.prepare_redis(&keys[1]), b"new", Some(NOW + 1), Generation::ANY, NOW)
        .unwrap();
    start_purge(&mut shard, [Purge::Name(purged.question.name)]);

    let (outdated, stored) = (Restored::Outdated, Restored::Stored);
    let restored = [www(), from("10.1.2.0/24"), purged, other].map(|key| {
        let wire = Response::plain(key, 300).wire();
        shard.restore_answer(shard.prepare(&key), &wire, NOW, 0, NOW + 2)
    });
    assert_eq!(restored, [outdated, outdated, outdated, stored]);
    let restored = keys
        .each_ref()
        .map(|key| shard.restore_redis(shard.prepare_redis(key), b"old", None, 0, NOW + 2));
    assert_eq!(restored, [outdated, outdated, stored]);
}

#[test]
fn a_scan_restores_to_a_shard_that_answers_alike() {
    let (mut old, mut new) = (shard(), shard());
    for (scope, ttl) in [(0, 100), (16, 200), (24, 10), (28, 400)] {
        Response::plain(from(&format!("10.1.{scope}.0/24")), ttl).scope(scope).store(&mut old, NOW);
    }
    Response::plain(from("2001:db8::/56"), 600).scope(0).store(&mut old, NOW);
    Response::plain(from("10.2.0.0/16"), 700).store(&mut old, NOW);
    Response::plain(www(), 500).store(&mut old, NOW);
    for want in [Restored::Stored, Restored::Outdated] {
        assert_eq!(copy(&mut old, &mut new, NOW + 20), [want; 7]);
    }
    let askers = ["", "11.0.0.0/24", "10.1.9.0/24", "10.1.24.0/24", "10.1.28.0/24", "10.1.28.0/28"];
    for asker in askers.into_iter().chain(["2001:db9::/56", "10.2.1.0/24"]) {
        let want = lookup(&mut old, from(asker), STALE, NOW + 30);
        let got = lookup(&mut new, from(asker), STALE, NOW + 30);
        assert!(want.answer.is_some());
        assert_eq!((got.answer, got.stale), (want.answer, want.stale), "{asker}");
    }
    assert_eq!(new.get(&from("10.2.0.0/16"), NOW + 30).map(ttls), Some(vec![670]));
}

#[test]
fn many_deletes_during_a_restore_keep_few_other_entries_out() {
    let (mut shard, wire) = (roomy_shard(), Response::plain(www(), 300).wire());
    let (asked, in_namespace) = (www(), |key, namespace| Key { namespace, ..key });
    shard.begin_restore();
    (0..500_000).for_each(|namespace| _ = shard.delete(&in_namespace(asked, namespace), NOW));
    let restored = (500_000..510_000).filter(|&namespace| {
        let key = in_namespace(asked, namespace);
        shard.restore_answer(shard.prepare(&key), &wire, NOW, 0, NOW) == Restored::Stored
    });
    assert!(restored.count() > 9900);
}

#[test]
fn a_restore_into_less_memory_keeps_the_popular_entries() {
    let (mut old, mut new, asked) = (roomy_shard(), shard(), www());
    let wire = Response::plain(asked, 300).wire();
    // One in twenty is popular, in both kinds of entry.
    let held = |shard: &mut Shard, now| {
        let is_held = |&namespace: &u32| {
            shard.get(&Key { namespace, ..asked }, now).is_some()
                && get_value(shard, &namespace.to_be_bytes(), now).is_some()
        };
        (0..200_000).step_by(20).filter(is_held).count()
    };
    for namespace in 0..200_000_u32 {
        old.put(&Key { namespace, ..asked }, &wire, NOW).unwrap();
        set_value(&mut old, &namespace.to_be_bytes(), &wire, NOW);
    }
    assert_eq!(held(&mut old, NOW), 10_000);
    assert!(copy(&mut old, &mut new, NOW).contains(&Restored::NoRoom));
    assert_eq!(held(&mut new, NOW + 5), 10_000);
    assert!(new.len() > 40_000, "{} entries", new.len());
}
