//! Two sidecars on three nodes that fail in turn, while zones change and are purged. Every query
//! must get its own answer, and none from before a purge.
//!
//! `PITH_SOAK_SECONDS` sets the length, as for the soak of one node:
//!
//! ```text
//! cargo build --release --bin pithd --bin pith --bin pith-proxy
//! PITH_RELEASE_BUILD=$PWD/target/release PITH_SOAK_SECONDS=1200 cargo test --test fleet soak -- --nocapture
//! ```

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use pith_protocol::Key;
use pith_tests::messages::{answer, first_record, name};
use pith_tests::resolvers::free_address;
use pith_tests::{Daemon, soak_seconds, wait_until};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::front::{a, exchange, exchange_tcp, metric, outcomes, query};
use crate::tier::Tier;
use crate::upstream::Upstream;

const NODES: usize = 3;
const ZONES: usize = 4;
const NAMES: u16 = 20_000;
/// A sidecar hears of a purge within a second. The rest allows for a busy machine.
const PURGE_DELAY: Duration = Duration::from_secs(4);
/// How long each fault lasts, and the calm after it.
const SPELL: Duration = Duration::from_millis(700);
/// Keeps the test to a fraction of a core.
const QUERY_PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Default)]
struct Zone {
    /// What upstream now puts in its addresses.
    version: u16,
    /// When each version before that one was purged.
    purged_at: Vec<Instant>,
}

type Zones = Arc<Mutex<[Zone; ZONES]>>;

#[test]
fn answers_stay_right_while_nodes_fail_and_zones_are_purged() {
    let (directory, zones) = (tempfile::tempdir().unwrap(), Zones::default());
    let start = |index| start_node(index, &free_address().to_string(), directory.path());
    let mut tier = Tier { nodes: (0..NODES).map(start).collect() };
    let upstream = upstream_of(Arc::clone(&zones));
    let sidecars = ["0", "8MiB"].map(|size| {
        tier.proxy(
            upstream.address,
            &["--copies", "2", "--deadline", "300ms", "--near-cache", size],
        )
    });

    let end = Instant::now() + Duration::from_secs(soak_seconds());
    let mut resident = Vec::new();
    thread::scope(|scope| {
        for (seed, sidecar) in (0..).zip(&sidecars) {
            let zones = &zones;
            scope.spawn(move || ask_until(end, sidecar, zones, seed));
        }
        for round in (0..).take_while(|_| Instant::now() < end) {
            purge_during_a_fault(round, &mut tier, &zones, directory.path());
            for sidecar in &sidecars {
                wait_until("all nodes are back", || metric(sidecar, "nodes_up") == NODES as u64);
            }
            thread::sleep(SPELL);
            resident.push(sidecars.each_ref().map(|sidecar| sidecar.memory("RssAnon")));
        }
    });

    let (middle, last) = (resident[resident.len() / 2], resident[resident.len() - 1]);
    println!("{} faults, {} upstream queries", resident.len(), upstream.count());
    for (sidecar, (middle, last)) in sidecars.iter().zip(middle.into_iter().zip(last)) {
        let [hits, misses] = ["hit", "miss"].map(|outcome| outcomes(sidecar, outcome));
        println!(
            "{hits} hits, {misses} misses; resident bytes: {middle} halfway, {last} at the end"
        );
        assert!(hits > 0 && misses > 0);
        assert!(last < middle + (16 << 20), "a sidecar's memory grows");
    }
}

fn start_node(index: usize, address: &str, directory: &Path) -> Daemon {
    let name = format!("node-{index}");
    let mut command = Daemon::pithd_command(&["--node-name", &name, "--listen", address]);
    command.args(["--snapshot-interval", "2s", "--snapshot"]).arg(directory.join(&name));
    Daemon::start(&mut command)
}

/// A tenth of the names expire during a run, and the others only by a purge.
fn ttl_of(number: u16) -> u32 {
    if number % 10 == 9 { 3 } else { 3600 }
}

/// An address is its name's number, and then the version of its zone.
fn upstream_of(zones: Zones) -> Upstream {
    Upstream::new(move |key: &Key<'_>| {
        let text = key.question.name.to_string();
        let number: u16 = text.split('.').next().unwrap().parse().unwrap_or(0);
        let version = zones.lock().unwrap()[usize::from(number) % ZONES].version;
        answer(key, ttl_of(number), [number, version].map(u16::to_be_bytes).as_flattened())
    })
}

fn ask_until(end: Instant, sidecar: &Daemon, zones: &Zones, seed: u64) {
    let (mut rng, address) = (Rng::seed_from_u64(seed), sidecar.listener("dns"));
    while Instant::now() < end {
        // Low numbers are far more popular than high ones.
        let number = f64::from(NAMES).powf(rng.random()) as u16;
        let zone = usize::from(number) % ZONES;
        let is_heard = |purged_at: &Instant| purged_at.elapsed() > PURGE_DELAY;
        let oldest_version = zones.lock().unwrap()[zone].purged_at.partition_point(is_heard);

        let wire = query(&a(&name(&format!("{number}.z{zone}.test"))), &[]);
        let over_tcp = rng.random_ratio(1, 50);
        let reply = if over_tcp { exchange_tcp(address, &wire) } else { exchange(address, &wire) };
        let (ttl, data) = first_record(&reply);
        let version = usize::from(u16::from_be_bytes([data[2], data[3]]));
        assert_eq!(data[..2], number.to_be_bytes(), "{number} got another name's address");
        assert!(ttl <= ttl_of(number), "{number} has a TTL of {ttl}");
        assert!(version >= oldest_version, "{number} has version {version}, which was purged");
        thread::sleep(QUERY_PAUSE);
    }
}

/// Changes and purges a zone while one node is killed, stopped or frozen, and then brings it back.
fn purge_during_a_fault(round: usize, tier: &mut Tier, zones: &Zones, directory: &Path) {
    let (index, zone) = (round % NODES, round % ZONES);
    let signal = [Signal::KILL, Signal::STOP, Signal::TERM][(round + round / NODES) % 3];
    match signal {
        Signal::STOP => tier.freeze(index),
        _ => _ = tier.nodes[index].stop(signal),
    }
    zones.lock().unwrap()[zone].version += 1;
    let witness = &tier.nodes[(index + 1) % NODES];
    witness.pith(["purge", "--zone", &format!("z{zone}.test")]).success();
    zones.lock().unwrap()[zone].purged_at.push(Instant::now());
    thread::sleep(SPELL);
    match signal {
        Signal::STOP => tier.thaw(index),
        _ => tier.nodes[index] = start_node(index, tier.nodes[index].address(), directory),
    }
}
