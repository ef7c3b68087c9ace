//! Whether a miss is put down to expiry, to eviction or to neither.

use pith_cache::protocol::{Generation, Key};
use pith_cache::{Config, Lookups, MissCauses, RedisKey, Shard};
use rand::RngExt;

use crate::support::*;

#[test]
fn lookups_are_counted_by_kind_and_misses_by_cause() {
    let mut shard = Shard::new(Config { stale_for: 10, ..config() }).unwrap();
    let (redis_key, unknown) = (RedisKey::new(0, b"key"), key("unknown.test"));
    Response::plain(www(), 10).store(&mut shard, NOW);
    shard
        .redis_set(shard.prepare_redis(&redis_key), b"", Some(NOW + 10), Generation::ANY, NOW)
        .unwrap();
    // Fresh, then expired but held, then removed.
    for now in [NOW, NOW + 10, NOW + 30] {
        settle(&mut shard, now);
        shard.get(&www(), now);
        shard.get(&unknown, now);
        get_value(&mut shard, b"key", now);
        shard.lookup_copy(shard.prepare(&www()), now);
        shard.redis_get_copy(shard.prepare_redis(&redis_key), now);
    }
    let statistics = shard.statistics();
    assert_eq!(statistics.native, Lookups { hits: 1, stale_hits: 0, misses: 5 });
    assert_eq!(statistics.redis, Lookups { hits: 1, stale_hits: 0, misses: 2 });
    assert_eq!(statistics.miss_causes, MissCauses { expired: 4, evicted: 0, never_stored: 3 });
}

#[test]
fn the_evicted_share_is_what_a_shard_without_a_limit_saves() {
    const LOOKUPS: u32 = 1_500_000;
    for (names, per_second, longest_ttl) in
        [(3e5_f64, 10_000, DAY), (3e6, 2000, 300), (1e6, 300, 3000)]
    {
        let (mut small, mut large, rng) = (shard(), roomy_shard(), &mut rng(1));
        let asked = Key::new(name("www.example.com"), OPAQUE);
        let wires =
            [10, 3, 1].map(|part| Response::to(asked).answer(longest_ttl / part, &[1; 60]).wire());
        for now in (0..LOOKUPS).map(|lookup| NOW + lookup / per_second) {
            // Zipf's law.
            let key = Key { namespace: names.powf(rng.random()) as u32, ..asked };
            for shard in [&mut small, &mut large] {
                if shard.get(&key, now).is_none() {
                    shard.put(&key, &wires[key.namespace as usize % 3], now).unwrap();
                }
            }
        }
        let (small, large) = (small.statistics(), large.statistics());
        let share = |count: u64| 100.0 * count as f64 / small.native.misses as f64;
        let saved = share(small.native.misses - large.native.misses);
        let MissCauses { expired, evicted, never_stored } = small.miss_causes;
        assert_eq!(expired + evicted + never_stored, small.native.misses);
        assert!(saved > 5.0 && (share(evicted) - saved).abs() < 3.0, "{saved}%, {small:?}");
        assert_eq!(large.miss_causes.evicted, 0);
    }
}
