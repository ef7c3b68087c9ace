//! One node under everything at once, with every answer checked and its memory watched.
//!
//! `PITH_SOAK_SECONDS` sets the length of each run, which is 15 by default:
//!
//! ```text
//! cargo build --release --bin pithd
//! PITH_RELEASE_BUILD=$PWD/target/release PITH_SOAK_SECONDS=1200 cargo test --test soak -- --nocapture
//! ```

mod ledger;
mod nuisance;
mod resp;
mod tenant;

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use pith_tests::raw::figures;
use pith_tests::{Daemon, allow_open_files, resident_limit, soak_seconds, wait_until};
use rustix::process::Signal;

use crate::nuisance::Nuisance;
use crate::tenant::Tenant;

const MEMORY: u64 = 48 << 20;
const CONNECTIONS: usize = 5000;
/// Room for the slow readers and the senders of garbage.
const MAX_CONNECTIONS: usize = CONNECTIONS + 500;

/// These pauses keep the test and the server to about a quarter of a core.
const BATCH_PAUSE: Duration = Duration::from_millis(8);
const NUISANCE_PAUSE: Duration = Duration::from_millis(100);
const SAMPLE_PAUSE: Duration = Duration::from_millis(250);
/// Until every buffer has been touched once. It counts for the peak, but not for the trend.
const WARM_UP: Duration = Duration::from_secs(4);

/// jemalloc keeps freed pages for some seconds, which moves resident memory up and down by more than
/// the growth that is looked for here. So this run has it return them at once.
#[test]
fn answers_stay_right_and_memory_stays_flat() {
    let quarters = soak_and_restart(&[("_RJEM_MALLOC_CONF", "dirty_decay_ms:0")]);
    assert!(quarters[3] <= quarters[1] + MEMORY / 50, "resident memory grows");
}

#[test]
fn the_allocator_s_defaults_stay_within_the_memory() {
    soak_and_restart(&[]);
}

/// Checks every answer and the peak of resident memory, and returns its mean in each quarter of the run.
fn soak_and_restart(environment: &[(&str, &str)]) -> Vec<u64> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let seconds = soak_seconds();
    allow_open_files(MAX_CONNECTIONS + 100);
    let directory = tempfile::tempdir().unwrap();
    let mut node = start(directory.path(), seconds, environment);
    let mut tenants = [0, 1].map(|number| Tenant::new(number, &node, CONNECTIONS / 2));
    wait_until("the cache is full", || {
        tenants.iter_mut().for_each(|tenant| (0..100).for_each(|_| tenant.exchange()));
        figures(&node)["evictions"] > 0
    });
    let mut nuisance = Nuisance::new(&node);
    soak(&node, &mut tenants, &mut nuisance, WARM_UP);

    let before = figures(&node);
    let resident = soak(&node, &mut tenants, &mut nuisance, Duration::from_secs(seconds));
    let (after, peak) = (figures(&node), node.memory("VmHWM"));
    let tallies = tenants.each_mut().map(Tenant::take_tallies);
    for (native, redis) in tallies {
        println!("native: {native:?}\nRedis: {redis:?}");
        native.assert_covers(&["stale hit"]);
        redis.assert_covers(&[]);
    }
    for name in ["evictions", "expirations", "purged", "snapshot_saves", "connections_shed"] {
        println!("{name}: {}", after[name] - before[name]);
        assert!(after[name] > before[name], "the soak caused no {name}");
    }
    println!("server CPU: {:?}", Duration::from_micros(after["cpu_micros"] - before["cpu_micros"]));
    assert!(after["connections"] >= CONNECTIONS as u64);
    assert_eq!((after["snapshot_failures"], after["connections_rejected"]), (0, 0));
    let mean = |samples: &[u64]| samples.iter().sum::<u64>() / samples.len() as u64;
    let quarters: Vec<_> = resident.chunks(resident.len().div_ceil(4)).map(mean).collect();
    println!("resident bytes: limit {MEMORY}, peak {peak}, without code by quarter {quarters:?}");
    assert!(peak <= resident_limit(MEMORY), "resident memory passed 1.05 times the limit");

    drop(nuisance);
    assert!(node.stop(Signal::TERM).success());
    let node = start(directory.path(), seconds, environment);
    wait_until("the snapshot is loaded", || figures(&node)["snapshot_loading"] == 0);
    for tenant in &mut tenants {
        tenant.connect(&node, tenant::MIN_CONNECTIONS);
        tenant.read_back();
        let (native, redis) = tenant.take_tallies();
        println!("after a restart: {native:?} {redis:?}");
        assert!(native.count("fresh hit") > 0 && redis.count("fresh hit") > 0);
    }
    quarters
}

/// Returns samples of the node's resident memory, without its code: the kernel may drop that at any
/// time, which would hide growth.
fn soak(
    node: &Daemon,
    tenants: &mut [Tenant],
    nuisance: &mut Nuisance<'_>,
    length: Duration,
) -> Vec<u64> {
    let (end, mut resident) = (Instant::now() + length, Vec::new());
    let repeat = |pause, step: &mut dyn FnMut()| {
        while Instant::now() < end {
            step();
            thread::sleep(pause);
        }
    };
    thread::scope(|scope| {
        for tenant in tenants {
            tenant.take_tallies();
            scope.spawn(|| repeat(BATCH_PAUSE, &mut || tenant.step()));
        }
        scope.spawn(|| repeat(NUISANCE_PAUSE, &mut || nuisance.step()));
        repeat(SAMPLE_PAUSE, &mut || resident.push(node.memory("RssAnon")));
    });
    resident
}

fn start(directory: &Path, seconds: u64, environment: &[(&str, &str)]) -> Daemon {
    let mut command = Daemon::pithd_command(&["--redis-listen", "127.0.0.1:0"]);
    command.envs(environment.iter().copied());
    command.args(["--memory", &MEMORY.to_string()]);
    command.args(["--max-connections", &MAX_CONNECTIONS.to_string()]);
    command.args(["--stale-for", &ledger::STALE_FOR.to_string()]);
    command.args(["--snapshot-interval", &(seconds / 5).min(10).to_string()]);
    Daemon::start(command.arg("--snapshot").arg(directory.join("snapshot")))
}
