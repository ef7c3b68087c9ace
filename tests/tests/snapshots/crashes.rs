//! Purges against `kill -9`.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, thread};

use pith_protocol::{Purge, Request};
use pith_tests::messages::numbered;
use pith_tests::raw::{Raw, encode};
use pith_tests::wait_until;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::{Disk, Server};

/// Sends a request on a connection of its own, which stays open as long as the result is kept.
fn begin(server: &Server, request: &Request<'_>) -> Raw {
    let mut raw = Raw::connect(server.daemon.address(), 1);
    raw.send(&encode(request, 1));
    raw
}

#[test]
fn after_each_of_100_kills_the_snapshot_opens_and_nothing_purged_returns() {
    const COUNT: u32 = 10_000;
    let (disk, mut random) = (Disk::holding(COUNT), StdRng::seed_from_u64(7));
    let (mut kept, mut purged): (BTreeSet<_>, _) = ((0..COUNT).collect(), BTreeSet::new());
    let mut kills_during_saves = 0;
    for round in 0..=100 {
        let mut server = disk.open(&["--snapshot-interval", "1ms"]);
        // The other rounds do not wait, so their purges and kills also meet the load.
        if round % 2 == 0 {
            server = server.loaded();
            let numbers = server.numbers();
            assert_eq!(server.stat("snapshot_damaged"), 0, "round {round}");
            assert!(numbers.is_disjoint(&purged) && numbers.is_superset(&kept), "round {round}");
        }
        for _ in 0..random.random_range(0..3) {
            let number = kept.pop_first().unwrap();
            server.purge(&format!("n{number}.test"));
            purged.insert(number);
        }
        // Nobody waits for this one, so it may hold or not.
        let (name, _) = numbered(kept.pop_last().unwrap(), 0);
        let _open = begin(&server, &Request::Purge(Purge::Name(name.as_name())));
        let scale = 1 << random.random_range(0..16);
        thread::sleep(Duration::from_micros(random.random_range(0..scale)));
        server.kill();
        kills_during_saves += u32::from(disk.path(".saving").exists());
    }
    assert!(kills_during_saves >= 10, "only {kills_during_saves} kills met a save");
    assert!(disk.start(&[]).numbers().is_disjoint(&purged));
}

#[test]
fn an_answer_stored_after_a_purge_is_durable_from_the_next_save() {
    let disk = Disk::holding(10);
    let mut server = disk.start(&[]);
    server.purge("test");
    let journal = fs::read(disk.path(".journal")).unwrap();
    server.fill(3..5);
    server.save();
    server.kill();
    assert!(!disk.path(".journal").exists());

    // As if the kill had come between replacing the snapshot and shortening the journal.
    fs::write(disk.path(".journal"), journal).unwrap();
    let mut server = disk.start(&[]);
    assert_eq!(server.numbers(), [3, 4].into());
    server.purge("n3.test");
    server.kill();
    assert_eq!(disk.start(&[]).numbers(), [4].into());
}

#[test]
fn a_purge_ends_even_if_its_connection_does_first() {
    let disk = Disk::holding(20_000);
    let mut server = disk.start(&[]);
    drop(begin(&server, &Request::Purge(Purge::All)));
    wait_until("the purge ends", || server.stat("purged") == 20_000);
    server.fill(0..100);
    server.save();
}
