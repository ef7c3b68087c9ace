//! A key that is asked again and again within one second gets just what a rare one would.

use pith_cache::protocol::{Advice, Generation, GetOptions, Key, Purge};
use pith_cache::{RedisKey, Shard, Verdict};

use crate::support::*;

const DIGEST: &[u8] = &[b'A'; 64];

/// The one reply that many lookups in a row all give.
#[track_caller]
fn steady<T: PartialEq + std::fmt::Debug>(mut ask: impl FnMut() -> T) -> T {
    let first = ask();
    (0..10).for_each(|_| assert_eq!(ask(), first));
    first
}

#[track_caller]
fn answer(shard: &mut Shard, key: Key<'_>, now: u32) -> Option<Vec<u8>> {
    steady(|| shard.get(&key, now).map(<[u8]>::to_vec))
}

#[track_caller]
fn value(shard: &mut Shard, database: u8, now: u32) -> Option<(Vec<u8>, Option<u32>)> {
    let key = RedisKey::new(database, DIGEST);
    steady(|| {
        let hit = shard.redis_get(shard.prepare_redis(&key), now)?;
        Some((hit.value.to_vec(), hit.expires_at))
    })
}

#[test]
fn ttls_count_down_to_a_miss_and_every_lookup_is_counted() {
    let mut shard = shard();
    Response::plain(www(), 3).store(&mut shard, NOW);
    let seen = [0, 1, 2, 3].map(|age| answer(&mut shard, www(), NOW + age).map(|hit| ttls(&hit)));
    assert_eq!(seen, [Some(vec![3]), Some(vec![2]), Some(vec![1]), None]);
    let counts = shard.statistics().native;
    assert_eq!((counts.hits, counts.misses), (33, 11));
}

#[test]
fn each_asker_gets_its_own_spelling_and_no_other_key_is_served() {
    let mut shard = shard();
    Response::plain(www(), 300).store(&mut shard, NOW);
    for key in ["WWW.example.com", "www.example.com", "wWw.eXample.COM"].map(key) {
        assert_eq!(answer(&mut shard, key, NOW), Some(Response::plain(key, 300).wire()));
    }
    let subnet = Some("192.0.2.0/24".parse().unwrap());
    for other in [Key { subnet, ..www() }, Key { namespace: 1, ..www() }] {
        assert_eq!(answer(&mut shard, other, NOW), None);
    }
}

#[test]
fn a_new_answer_or_value_is_served_at_once_whatever_its_length() {
    let mut shard = shard();
    for count in [1, 1, 5, 2, 100, 1] {
        let unique = shard.statistics().puts as u8;
        let add = |response: Response<'static>, at| response.answer(300, &[10, 0, unique, at]);
        let wire = (0..count).fold(Response::to(www()), add).wire();
        shard.put(&www(), &wire, NOW).unwrap();
        set_value(&mut shard, DIGEST, &wire, NOW);
        assert_eq!(answer(&mut shard, www(), NOW), Some(wire.clone()));
        assert_eq!([0, 1].map(|db| value(&mut shard, db, NOW)), [Some((wire, None)), None]);
    }
}

#[test]
fn every_way_of_removing_an_entry_holds_at_once() {
    let removals: [fn(&mut Shard); 4] = [
        |shard| {
            shard.delete(&www(), NOW);
            shard.redis_delete(shard.prepare_redis(&RedisKey::new(0, DIGEST)), NOW);
        },
        |shard| _ = start_purge(shard, [Purge::Zone(name("example.com"))]),
        |shard| _ = shard.purge(Purge::All, NOW),
        |shard| {
            let next = |&cursor: &u64| shard.scan(cursor, NOW, |_| Verdict::Remove);
            std::iter::successors(Some(0), next).count();
        },
    ];
    for remove in removals {
        let (mut shard, wire) = (shard(), Response::plain(www(), 300).wire());
        shard.put(&www(), &wire, NOW).unwrap();
        set_value(&mut shard, DIGEST, &wire, NOW);
        assert!(answer(&mut shard, www(), NOW).is_some() && value(&mut shard, 0, NOW).is_some());
        remove(&mut shard);
        assert_eq!((answer(&mut shard, www(), NOW), value(&mut shard, 0, NOW)), (None, None));
    }
}

#[test]
fn a_value_keeps_its_expiry_and_takes_a_new_one() {
    let (mut shard, key) = (shard(), RedisKey::new(0, DIGEST));
    shard.redis_set(shard.prepare_redis(&key), b"v", Some(NOW + 9), Generation::ANY, NOW).unwrap();
    assert_eq!(value(&mut shard, 0, NOW), Some((b"v".into(), Some(NOW + 9))));
    assert!(shard.redis_expire(shard.prepare_redis(&key), Some(NOW + 1), NOW));
    assert_eq!(value(&mut shard, 0, NOW), Some((b"v".into(), Some(NOW + 1))));
    assert_eq!(value(&mut shard, 0, NOW + 1), None);
}

#[test]
fn a_refresh_that_is_due_is_still_handed_out() {
    let mut shard = shard();
    Response::plain(www(), 300).store(&mut shard, NOW);
    assert!(answer(&mut shard, www(), NOW + 299).is_some());
    let options = GetOptions { allow_stale: false, want_lease: true };
    assert!(matches!(lookup(&mut shard, www(), options, NOW + 299).advice, Advice::Resolve(_)));
}

#[test]
fn more_popular_keys_than_there_is_room_for_all_get_their_own_answers() {
    let (mut shard, keys) = (shard(), (0..3000).map(|number| key(&format!("n{number}.test"))));
    for (ttl, key) in (100..).zip(keys) {
        let response = Response::plain(key, ttl);
        response.store(&mut shard, NOW);
        assert_eq!(answer(&mut shard, key, NOW), Some(response.wire()));
    }
}

#[test]
fn a_popular_entry_keeps_earning_its_place_while_the_shard_turns_over() {
    // With every other entry asked once, segments are aged where they stand. With half, they move.
    for asked_one_in in [1, 2] {
        let (mut shard, other) = (shard(), key("other.test"));
        let wire = Response::plain(other, 300).wire();
        Response::plain(www(), 300).store(&mut shard, NOW);
        for namespace in 0..1_000_000 {
            let other = Key { namespace, ..other };
            shard.put(&other, &wire, NOW).unwrap();
            assert!(namespace % asked_one_in != 0 || shard.get(&other, NOW).is_some());
            assert!(shard.get(&www(), NOW).is_some(), "it is gone after {namespace} puts");
        }
        assert!(shard.statistics().evictions > 5 * shard.len() as u64);
    }
}
