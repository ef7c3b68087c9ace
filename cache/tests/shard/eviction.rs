//! What stays when memory is full.

use pith_cache::protocol::{Key, Subnet};
use pith_cache::{Config, Shard};

use rand::seq::{IndexedMutRandom, IndexedRandom};

use crate::subnets::from;
use crate::support::*;

const POPULAR: u32 = 20_000;
/// Several times what the smallest shard holds.
const FLOOD: u32 = 600_000;

/// Asks for, and then stores, names that never come again.
fn flood(shard: &mut Shard, ttl: u32, now: u32) {
    let key = key("qz7x0k2v9j.victim.test");
    let wire = Response::to(key).nxdomain().soa(ttl, ttl).wire();
    for key in (0..FLOOD).map(|namespace| Key { namespace, ..key }) {
        shard.get(&key, now);
        shard.put(&key, &wire, now).unwrap();
    }
    assert!(shard.statistics().evictions > u64::from(FLOOD) / 2);
}

fn held(shard: &mut Shard, key: Key<'_>, now: u32) -> usize {
    (0..POPULAR)
        .filter(|&namespace| lookup(shard, Key { namespace, ..key }, STALE, now).answer.is_some())
        .count()
}

fn store_all(shard: &mut Shard, key: Key<'_>, response: &Response<'_>, now: u32) {
    let wire = response.wire();
    (0..POPULAR).for_each(|namespace| shard.put(&Key { namespace, ..key }, &wire, now).unwrap());
}

#[test]
fn a_flood_pushes_out_no_popular_entry_fresh_or_stale() {
    for (age, flood_ttl) in [(0, 900), (0, 5), (300, 900), (300, 5)] {
        let (mut shard, unasked) = (shard(), key("unasked.example.com"));
        store_all(&mut shard, www(), &Response::plain(www(), 300), NOW);
        store_all(&mut shard, unasked, &Response::plain(unasked, 300), NOW);
        assert_eq!(held(&mut shard, www(), NOW), POPULAR as usize);
        flood(&mut shard, flood_ttl, NOW + age);
        assert_eq!(
            held(&mut shard, www(), NOW + age),
            POPULAR as usize,
            "age {age}, flood TTL {flood_ttl}"
        );
        assert!(held(&mut shard, unasked, NOW + age) < POPULAR as usize / 2);
    }
}

#[test]
fn a_flood_spares_popular_subnet_answers_and_refreshed_ones() {
    let (mut shard, key) = (shard(), from("10.1.2.0/24"));
    store_all(&mut shard, key, &Response::plain(key, 300).scope(24), NOW);
    assert_eq!(held(&mut shard, key, NOW), POPULAR as usize);
    store_all(&mut shard, key, &Response::plain(key, 300).answer(300, &[1; 4]).scope(24), NOW);
    flood(&mut shard, 900, NOW);
    assert_eq!(held(&mut shard, key, NOW), POPULAR as usize);
}

#[test]
fn the_subnets_of_one_name_push_out_no_popular_entry() {
    let (mut shard, cdn) = (shard(), key("cdn.example.com"));
    store_all(&mut shard, www(), &Response::plain(www(), 300), NOW);
    assert_eq!(held(&mut shard, www(), NOW), POPULAR as usize);
    let wire = Response::plain(cdn, 300).wire();
    // Each subnet has a hit, and comes back soon after it has been evicted.
    for network in (0..FLOOD / 2).flat_map(|network| [network, network.saturating_sub(60_000)]) {
        let key = Key { subnet: Some(Subnet::new((network << 8).to_be_bytes().into(), 24)), ..cdn };
        shard.put(&key, &wire, NOW).unwrap();
        assert!(shard.get(&key, NOW).is_some());
    }
    assert_eq!(held(&mut shard, www(), NOW), POPULAR as usize);
}

#[test]
fn among_entries_never_hit_the_stale_go_first() {
    let (mut shard, brief, new) = (shard(), key("brief.example.com"), key("new.example.com"));
    store_all(&mut shard, www(), &Response::plain(www(), DAY), NOW);
    store_all(&mut shard, brief, &Response::plain(brief, 10), NOW);
    let wire = Response::plain(new, DAY).wire();
    let mut namespaces = 0..;
    while shard.statistics().evictions < u64::from(POPULAR) / 4 {
        for namespace in namespaces.by_ref().take(500) {
            shard.put(&Key { namespace, ..new }, &wire, NOW + 10).unwrap();
        }
    }
    assert_eq!(held(&mut shard, www(), NOW + 10), POPULAR as usize);
}

#[test]
fn new_popular_entries_displace_those_no_longer_asked_for() {
    let mut shard = shard();
    let wire = Response::plain(www(), DAY).wire();
    let mut ask = |namespace| {
        let key = Key { namespace, ..www() };
        shard.get(&key, NOW).is_some() || shard.put(&key, &wire, NOW).is_err()
    };
    (0..FLOOD).flat_map(|namespace| [namespace; 4]).for_each(|namespace| _ = ask(namespace));
    let hits =
        [(); 12].map(|()| (FLOOD..FLOOD + 3 * POPULAR).filter(|&namespace| ask(namespace)).count());
    assert!(hits.is_sorted() && hits[4] == 3 * POPULAR as usize, "hits in each round: {hits:?}");
}

#[test]
fn overwrites_reuse_memory_far_below_the_limit() {
    let mut shard = Shard::new(Config { memory: 1 << 30, ..config() }).unwrap();
    let key = Key::new(name("www.example.com"), OPAQUE);
    for round in 0..40 {
        store_all(&mut shard, key, &Response::to(key).answer(300, &vec![1; 60 + round]), NOW);
    }
    let counters = shard.statistics().counters();
    assert!(
        counters["segment_bytes"] + counters["idle_bytes"] < 3 * counters["entry_bytes"],
        "{counters:?}"
    );
}

#[test]
fn churn_below_the_limit_takes_at_most_5_percent_more_memory() {
    const HELD: u32 = 300_000;
    let (mut shard, rng) = (roomy_shard(), &mut rng(1));
    let asked = Key::new(name("www.example.com"), OPAQUE);
    let wires: Vec<_> =
        (0..150).map(|len| Response::to(asked).answer(300, &vec![1; len]).wire()).collect();
    let touched = |shard: &Shard| {
        let memory = shard.statistics().memory;
        (memory.index_bytes + memory.segment_bytes + memory.idle_bytes) as f64
    };
    let (mut held, mut filled) = (Vec::from_iter(0..HELD), 0.0);
    for namespace in 0..4 * HELD {
        if namespace == HELD {
            filled = touched(&shard);
        }
        if namespace >= HELD {
            let old = std::mem::replace(held.choose_mut(rng).unwrap(), namespace);
            assert!(shard.delete(&Key { namespace: old + (1 << 21), ..asked }, NOW));
        }
        shard
            .put(
                &Key { namespace: namespace + (1 << 21), ..asked },
                wires.choose(rng).unwrap(),
                NOW,
            )
            .unwrap();
        if namespace % 10_000 == 0 {
            settle(&mut shard, NOW);
        }
    }
    assert!(touched(&shard) < 1.05 * filled, "{filled} bytes, then {}", touched(&shard));
}

#[test]
fn padding_in_a_very_large_shard_is_not_compacted() {
    let mut shard = Shard::new(Config { memory: 40 << 30, ..config() }).unwrap();
    (0..20_000).for_each(|n| set_value(&mut shard, format!("k{n:05}").as_bytes(), b"12345", NOW));
    assert!((0..100).any(|_| !shard.upkeep(NOW)));
}
