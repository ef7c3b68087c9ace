//! Files that are old, damaged, foreign or in use, and a disk that is full.

use std::fs;
use std::os::unix::fs::symlink;

use pith_protocol::dns::rtype;
use pith_protocol::{Key, Purge, Reply, Request};
use pith_tests::messages::{first_record, name};
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::support::{Disk, Server};

pub const FIXTURE: &[u8] = include_bytes!("../../fixtures/version-1.snapshot");

pub fn fixture() -> Disk {
    let disk = Disk::new();
    fs::write(disk.path(""), FIXTURE).unwrap();
    fs::write(disk.path(".journal"), include_bytes!("../../fixtures/version-1.journal")).unwrap();
    disk
}

/// From now on, the server's writes past this offset fail as on a full disk.
fn limit_files(server: &Server, bytes: Option<u64>) {
    let process = Pid::from_raw(server.daemon.id() as i32);
    prlimit(process, Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
}

#[test]
fn the_files_of_version_1_still_load() {
    let disk = fixture();
    let mut server = disk.start(&[]);
    let address = |server: &mut Server, text, namespace| {
        let found = server.get(Key { namespace, ..Key::new(name(text).as_name(), rtype::A) });
        found.map(|(wire, _)| first_record(&wire).1)
    };
    assert_eq!(address(&mut server, "www.example.com", 0), Some(vec![192, 0, 2, 1]));
    assert_eq!(address(&mut server, "www.example.com", 7), Some(vec![192, 0, 2, 2]));
    assert_eq!(address(&mut server, "expired.example.com", 0), None);
    assert_eq!(address(&mut server, "www.purged.example", 0), None);
    let figures = ["entries", "redis_entries", "snapshot_damaged"].map(|name| server.stat(name));
    assert_eq!(figures, [4, 2, 0]);
}

#[test]
fn a_damaged_file_gives_its_intact_blocks_and_is_kept() {
    let disk = Disk::holding(20_000);
    let whole = disk.read();
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    let cases = [
        (flipped(whole.len() / 2), 18_000..20_000, "in no intact block"),
        (whole[..whole.len() / 2].to_vec(), 8000..10_001, "its end is missing"),
        (flipped(40), 0..1, "its header is damaged"),
    ];
    for (damaged, kept, message) in cases {
        fs::write(disk.path(""), &damaged).unwrap();
        let mut server = disk.start(&[]);
        let numbers = server.numbers();
        assert!(kept.contains(&numbers.len()), "{message}: {}", numbers.len());
        assert!(server.daemon.log().contains(message), "{message}");
        assert_eq!(server.stat("snapshot_damaged"), 1);
        server.stop();
        assert!(fs::read(disk.path(".damaged")).unwrap() == damaged);
        let mut server = disk.start(&[]);
        assert_eq!((server.stat("snapshot_damaged"), server.numbers()), (0, numbers));
    }
}

#[test]
fn a_damaged_journal_lets_nothing_load() {
    let disk = Disk::holding(10);
    let mut server = disk.start(&[]);
    server.purge("n3.test");
    server.kill();
    let mut journal = fs::read(disk.path(".journal")).unwrap();
    journal[19] ^= 1;
    fs::write(disk.path(".journal"), journal).unwrap();
    let mut server = disk.start(&[]);
    assert_eq!((server.stat("entries"), server.stat("snapshot_damaged")), (0, 1));
    server.fill(0..1);
    server.stop();
    assert_eq!(disk.start(&[]).stat("entries"), 1);
}

#[test]
fn other_files_are_never_overwritten() {
    let newer = [&FIXTURE[..11], &[3], &FIXTURE[12..]].concat();
    let cases: [(_, &[u8], _); 4] = [
        ("", b"REDIS0011 and so on", "not a pith snapshot"),
        ("", b"pith", "not a pith snapshot"),
        ("", &newer, "format version 3"),
        (".journal", b"Monday", "not a journal"),
    ];
    for (suffix, bytes, message) in cases {
        let disk = Disk::new();
        fs::write(disk.path(suffix), bytes).unwrap();
        assert!(disk.refusal().contains(message), "{message}");
        assert_eq!(fs::read(disk.path(suffix)).unwrap(), bytes);
    }

    let disk = Disk::new();
    let mut server = disk.start(&[]);
    fs::write(disk.path(""), "put here later").unwrap();
    assert_eq!(server.daemon.stop(Signal::TERM).code(), Some(1));
    assert_eq!(disk.read(), b"put here later");

    let disk = Disk::new();
    fs::create_dir(disk.path("")).unwrap();
    assert!(disk.refusal().contains("not a regular file"));
}

#[test]
fn one_file_has_one_server_by_whatever_name() {
    let (disk, linked) = (Disk::new(), Disk::new());
    symlink(disk.path(""), linked.path("")).unwrap();
    let mut server = linked.start(&[]);
    for disk in [&disk, &linked] {
        assert!(disk.refusal().contains("another pithd is using it"));
    }
    server.fill(0..3);
    server.stop();
    assert!(linked.path("").is_symlink());
    assert_eq!(disk.start(&[]).stat("entries"), 3);
}

#[test]
fn a_full_disk_leaves_the_last_snapshot_whole() {
    let disk = Disk::holding(5000);
    let (before, mut server) = (disk.read(), disk.start(&[]));
    server.fill(5000..6000);
    limit_files(&server, Some(100_000));
    assert!(matches!(server.raw.ask(&Request::Snapshot), Reply::Error { .. }));
    assert!(disk.read() == before && !disk.path(".saving").exists());
    assert_eq!(server.stat("snapshot_failures"), 1);

    limit_files(&server, None);
    server.save();
    server.kill();
    assert_eq!(disk.start(&[]).stat("entries"), 6000);
}

#[test]
fn a_purge_that_cannot_be_recorded_removes_but_is_not_acknowledged() {
    let disk = Disk::holding(10);
    let mut server = disk.start(&[]);
    limit_files(&server, Some(100));
    let reply = server.raw.ask(&Request::Purge(Purge::Name(name("n1.test").as_name())));
    assert!(matches!(&reply, Reply::Error { text, .. } if text.contains("restart")), "{reply:?}");
    assert_eq!(server.get_numbered(1), None);

    limit_files(&server, None);
    server.purge("n2.test");
    server.kill();
    assert_eq!(disk.start(&[]).numbers(), (0..10).filter(|&number| number != 2).collect());
}
