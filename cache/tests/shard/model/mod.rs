//! Holds a shard to a plain map through seeded random calls.
//!
//! It may forget only as many entries as it has counted evictions, and never gives an old value or
//! another key's. A walk runs all the while.

mod askers;
mod twin;

use pith_cache::{Config, MAX_REDIS_VALUE};
use rand::RngExt;
use rand::seq::IndexedRandom;

use self::twin::Twin;
use crate::support::*;

#[derive(Clone, Copy)]
struct Scenario {
    memory: usize,
    keys: u32,
    steps: u32,
    /// The share of values that may be as long as the limit.
    large: f64,
    stale_for: u32,
    /// The chance, at each step, that the clock jumps by up to a year.
    jumps: f64,
}

const SMALL: Scenario = Scenario {
    memory: 32 << 20,
    keys: 150_000,
    steps: 300_000,
    large: 0.0,
    stale_for: DAY,
    jumps: 0.0,
};
const TIGHT: Scenario = Scenario { memory: Config::MIN_MEMORY, ..SMALL };

/// The shares of puts and of deletes, in percent: it fills, churns, drains and fills again.
const PHASES: [(u32, u32); 4] = [(70, 2), (40, 20), (2, 80), (60, 5)];

/// What a run went through.
#[derive(Debug, Default)]
struct Seen {
    evictions: u64,
    expirations: u64,
    walks: u32,
    index_grew: bool,
    index_shrank: bool,
}

fn run(scenario: Scenario, seed: u64) -> Seen {
    let Scenario { memory, keys, steps, large, stale_for, jumps } = scenario;
    let mut twin = Twin::new(Config {
        memory,
        stale_for,
        secret: seed,
        max_ttl: Config::MAX_SECONDS,
        ..config()
    });
    let (rng, mut seen, mut index) =
        (&mut rng(seed), Seen::default(), twin.shard.statistics().memory.index_bytes);
    for (step, (puts, deletes)) in
        PHASES.into_iter().flat_map(|phase| (0..steps).map(move |step| (step, phase)))
    {
        // A few keys get many of the calls, so that some entries are popular.
        let among = if rng.random_bool(0.3) { keys / 50 + 1 } else { keys };
        let id = rng.random_range(0..among);
        match rng.random_range(0..100) {
            call if call < puts => twin.put(id, len(id, large, rng), lifetime(rng)),
            call if call < puts + deletes => twin.delete(id),
            call if call % 8 == 0 => twin.expire(id, lifetime(rng)),
            call => _ = twin.get(id, call % 2 == 0),
        }
        if rng.random_bool(jumps) {
            twin.now += 1 << rng.random_range(8..=25);
        }
        if step % 200 == 0 {
            twin.now += 1;
            (0..rng.random_range(0..3)).for_each(|_| _ = twin.shard.upkeep(twin.now));
        }
        if step % 50 == 0 {
            seen.walks += u32::from(twin.walk_on());
        }
        if step % 5000 == 0 {
            let before = std::mem::replace(&mut index, twin.check_memory(memory));
            seen.index_grew |= index > before;
            seen.index_shrank |= index < before;
        }
    }
    let counters = twin.finish();
    Seen { evictions: counters["evictions"], expirations: counters["expirations"], ..seen }
}

fn len(id: u32, large: f64, rng: &mut Rng) -> usize {
    let limit = if twin::is_redis(id) { MAX_REDIS_VALUE } else { 65_400 };
    match rng.random_range(0..10) {
        _ if rng.random_bool(large) => (limit >> rng.random_range(0..6)) - rng.random_range(0..300),
        0 => rng.random_range(0..300),
        _ => rng.random_range(0..24),
    }
}

fn lifetime(rng: &mut Rng) -> u32 {
    let longest = *[3, 300, 5000, 5000, DAY, DAY, Config::MAX_SECONDS].choose(rng).unwrap();
    rng.random_range(1..=longest)
}

#[test]
fn nothing_is_forgotten_while_there_is_room() {
    let seen = run(Scenario { stale_for: 100, ..SMALL }, 1);
    assert!(seen.evictions == 0 && seen.expirations > 0, "{seen:?}");
    assert!(seen.index_grew && seen.index_shrank && seen.walks > 4, "{seen:?}");
}

#[test]
fn small_entries_under_pressure() {
    let seen = run(Scenario { keys: 300_000, ..TIGHT }, 2);
    assert!(seen.evictions > 50_000 && seen.index_grew && seen.walks > 4, "{seen:?}");
}

#[test]
fn large_entries_among_small_ones() {
    for (seed, large, keys) in [(3, 0.002, 100_000), (4, 0.1, 5000), (5, 1.0, 300)] {
        let seen =
            run(Scenario { large, keys, steps: 50_000 - (large * 45_000.0) as u32, ..TIGHT }, seed);
        assert!(seen.evictions > 100, "{seen:?}");
    }
    let seen = run(Scenario { large: 0.3, keys: 1000, steps: 10_000, ..SMALL }, 6);
    assert_eq!(seen.evictions, 0);
}

#[test]
fn long_jumps_of_the_clock() {
    for (seed, stale_for, scenario) in
        [(7, 0, SMALL), (8, Config::MAX_SECONDS, SMALL), (9, DAY, TIGHT)]
    {
        let seen = run(
            Scenario {
                jumps: 0.0005,
                steps: 50_000,
                large: 0.002,
                keys: 30_000,
                stale_for,
                ..scenario
            },
            seed,
        );
        assert!(seen.expirations > 0, "{seen:?}");
    }
}

/// Above 4 GiB, entries are aligned to a larger unit.
#[test]
fn budgets_of_each_address_unit() {
    for (seed, gibibytes) in (10..).zip([4, 5, 9, 64, 256]) {
        let seen = run(
            Scenario {
                memory: gibibytes << 30,
                keys: 20_000,
                steps: 30_000,
                large: 0.005,
                stale_for: 10,
                ..SMALL
            },
            seed,
        );
        assert!(seen.evictions == 0 && seen.expirations > 0, "{seen:?}");
    }
}
