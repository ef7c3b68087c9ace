//! What comes back after a restart, and how old it is.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};
use std::{fs, thread};

use pith_protocol::Key;
use pith_protocol::dns::{Builder, ClientSubnet, Edns, Flags, Section, rtype};
use pith_tests::messages::{answer, first_record, name, numbered};
use pith_tests::{Daemon, wait_until};

use crate::support::{Disk, Server, TTL};

#[test]
fn everything_comes_back_under_any_shard_count() {
    let disk = Disk::holding(5000);
    for shards in ["2", "1", "3", "5"] {
        let mut server = disk.start(&["--shards", shards]);
        assert_eq!(server.numbers(), (0..5000).collect(), "{shards} shards");
        for number in (0..5000_u32).step_by(97) {
            assert_eq!(server.get_numbered(number).unwrap().1, number.to_be_bytes());
        }
        server.stop();
    }
}

#[test]
fn every_part_of_a_key_comes_back() {
    let (disk, name) = (Disk::new(), name("keys.test"));
    let plain = Key::new(name.as_name(), rtype::A);
    let from = |subnet: &str| Key { subnet: Some(subnet.parse().unwrap()), ..plain };
    let keys_and_scopes = [
        (plain, 0),
        (Key { namespace: 7, ..plain }, 0),
        (Key { dnssec_ok: true, ..plain }, 0),
        (Key { checking_disabled: true, ..plain }, 0),
        (from("192.0.2.0/24"), 0),
        (from("198.51.100.0/24"), 16),
        (from("203.0.113.0/24"), 28),
        (from("2001:db8::/48"), 48),
    ];
    let mut server = disk.start(&[]);
    for ((key, scope), number) in keys_and_scopes.into_iter().zip(0..) {
        let mut wire = answer(&key, TTL, &[number; 4]);
        if let Some(source) = key.subnet {
            let (option, len) = ClientSubnet { source, scope }.to_option();
            wire.clear();
            Builder::new(&mut wire, 0, Flags::RESPONSE, key.question)
                .record(Section::Answer, name.as_name(), rtype::A, TTL, &[number; 4])
                .edns(&Edns::new(false, &option[..len]))
                .finish()
                .unwrap();
        }
        server.put(key, &wire);
    }
    server.stop();

    let mut server = disk.start(&["--shards", "3"]);
    let others = [(from("198.51.7.0/24"), 5), (from("203.0.113.0/25"), 4)];
    for (key, number) in keys_and_scopes.map(|(key, _)| key).into_iter().zip(0..).chain(others) {
        assert_eq!(first_record(&server.get(key).unwrap().0).1, [number; 4], "{key:?}");
    }
}

#[test]
fn ttls_age_while_the_server_is_down() {
    let (disk, (name, short)) = (Disk::new(), numbered(1, 2));
    let (mut server, started) = (disk.start(&[]), Instant::now());
    let key = Key::new(name.as_name(), rtype::A);
    server.fill(0..1);
    server.put(key, &short);
    server.stop();
    thread::sleep(Duration::from_secs(2));

    let mut server = disk.start(&[]);
    let age = TTL - server.get_numbered(0).unwrap().0;
    assert!((2..=started.elapsed().as_secs() as u32 + 2).contains(&age), "{age}");
    assert!(server.get(key).unwrap().1, "the short one is stale");
    server.stop();
    assert_eq!(disk.start(&["--stale-for", "0"]).stat("entries"), 1);
}

#[test]
#[ignore = "needs faketime"]
fn a_wall_clock_that_has_been_set_back_lengthens_no_ttl() {
    let library = pith_tests::run(std::process::Command::new("faketime").args([
        "-m",
        "now",
        "printenv",
        "LD_PRELOAD",
    ]));
    let (disk, library) = (Disk::holding(1), library.success());
    thread::sleep(Duration::from_secs(2));
    let mut command = disk.command(&["--allocator", "system"]);
    command.envs([
        ("LD_PRELOAD", library.trim()),
        ("FAKETIME", "-1d"),
        ("DONT_FAKE_MONOTONIC", "1"),
    ]);
    let ttl = Server::start(&mut command).loaded().get_numbered(0).unwrap().0;
    assert!((TTL - 60..=TTL - 2).contains(&ttl), "{ttl}");
}

#[test]
fn a_smaller_memory_takes_what_fits_and_the_popular_entries_first() {
    let disk = Disk::new();
    let mut server = disk.start(&[]);
    let names: Vec<_> = (0..1500).map(|number| name(&format!("large{number}.test"))).collect();
    let keys = names.iter().map(|name| Key::new(name.as_name(), 65280));
    keys.clone().for_each(|key| server.put(key, &answer(&key, TTL, &[7; 10_000])));
    let popular = keys.clone().step_by(10);
    (0..3).for_each(|_| assert!(popular.clone().all(|key| server.get(key).is_some())));
    server.stop();

    let mut server = disk.start(&["--memory", "16MiB", "--shards", "1"]);
    assert_eq!(popular.filter(|&key| server.get(key).is_none()).count(), 0);
    let found: Vec<_> = keys.filter_map(|key| server.get(key)).collect();
    assert!((400..1000).contains(&found.len()), "{}", found.len());
    assert!(found.iter().all(|(wire, _)| first_record(wire).1 == [7; 10_000]));
    assert!(server.daemon.log().contains("does not all fit"));
}

#[test]
fn saves_happen_at_the_interval_and_on_request_and_are_private() {
    let disk = Disk::new();
    let mut server = disk.start(&["--snapshot-interval", "50ms"]);
    server.fill(0..10);
    let saves = server.stat("snapshot_saves");
    wait_until("a whole save has followed", || server.stat("snapshot_saves") > saves + 1);
    server.kill();

    let mut server = disk.start(&["--snapshot-interval", "0"]);
    server.fill(10..20);
    server.daemon.pith(["snapshot"]).success();
    server.purge("n3.test");
    server.kill();
    for suffix in ["", ".journal"] {
        assert_eq!(fs::metadata(disk.path(suffix)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(disk.start(&[]).numbers(), (0..20).filter(|&number| number != 3).collect());
}

#[test]
fn a_server_without_a_snapshot_says_so_when_asked_to_save() {
    let finished = Daemon::pithd(&[]).pith(["snapshot"]);
    assert_ne!(finished.code, Some(0));
    assert!(format!("{finished:?}").contains("without --snapshot"), "{finished:?}");
}
