//! The log of purges, across restarts.

use std::fs;

use pith_protocol::dns::rtype;
use pith_protocol::{
    Generation, GetOptions, Key, Purge, PurgeId, PurgeRecordBuf, Refusal, Reply, Request,
};
use pith_tests::messages::{name, numbered};
use pith_tests::raw::{Raw, encode};
use pith_tests::wait_until;

use crate::files::fixture;
use crate::support::{Disk, Server, TTL};

/// A purge of the names of these numbered answers.
fn record(id: u64, numbers: impl IntoIterator<Item = u32>) -> PurgeRecordBuf {
    let names: Vec<_> = numbers.into_iter().map(|number| numbered(number, 0).0).collect();
    let targets: Vec<_> = names.iter().map(|name| Purge::Name(name.as_name())).collect();
    PurgeRecordBuf::take(PurgeId { unix_millis: id, random: 7 }, "ann\n\x1B[2J", &mut &targets[..])
}

/// Returns how many entries it removed.
fn apply(server: &mut Server, record: &PurgeRecordBuf) -> u64 {
    match server.raw.ask(&Request::ApplyPurge { record: record.as_record(), wait: true }) {
        Reply::Purged(purged) => purged.removed,
        other => panic!("{other:?}"),
    }
}

fn log(server: &mut Server) -> Vec<PurgeRecordBuf> {
    let (mut after, mut records) = (Generation::ANY, Vec::new());
    loop {
        let reply = server.raw.ask(&Request::FollowPurges { after });
        let Reply::Purges(page) = reply else { panic!("{reply:?}") };
        records.extend(page.records.iter().map(|record| record.to_buf()));
        after = page.through;
        if after == page.latest {
            return records;
        }
    }
}

#[test]
fn the_log_outlasts_a_kill_and_a_save_and_a_known_purge_is_not_applied_again() {
    let (disk, records) = (Disk::holding(3000), [record(1, 0..2000), record(2, [2000])]);
    let mut server = disk.start(&[]);
    assert_eq!(apply(&mut server, &records[0]), 2000);
    server.fill(0..10);
    server.save();
    assert_eq!(apply(&mut server, &records[1]), 1);
    server.kill();
    for _ in 0..2 {
        let mut server = disk.start(&[]);
        assert_eq!(log(&mut server), records);
        assert_eq!(apply(&mut server, &records[0]), 0);
        assert_eq!(server.numbers(), (0..10).chain(2001..3000).collect());
        server.stop();
    }
}

#[test]
fn each_purge_is_logged_with_who_what_and_from_where() {
    let disk = Disk::new();
    let mut server = disk.start(&[]);
    apply(&mut server, &record(1, [5]));
    apply(&mut server, &record(1, [5]));
    server.purge("old.test");
    let (text, from) = (server.daemon.log(), server.raw.socket.local_addr().unwrap().to_string());
    let lines: Vec<_> = text.lines().filter(|line| line.contains("purged")).collect();
    assert!(lines.len() == 2 && lines.iter().all(|line| line.contains(&from)), "{text}");
    assert!(lines[0].contains("ann") && lines[0].contains("name n5.test"), "{text}");
    assert!(lines[1].contains("zone old.test") && !text.contains('\x1B'), "{text}");
    assert_eq!(log(&mut server)[1].as_record().author(), from);
}

#[test]
fn a_hundred_purges_that_a_shutdown_interrupts_all_hold() {
    let disk = Disk::holding(50_000);
    let mut server = disk.start(&[]);
    let mut purgers: Vec<_> = (0..100).map(|_| Raw::connect(server.daemon.address(), 0)).collect();
    for (purger, number) in purgers.iter_mut().zip(0..) {
        purger.send(&encode(&Request::Purge(Purge::Zone(numbered(number, 0).0.as_name())), 1));
    }
    wait_until("all have arrived", || server.stat("purges") == 100);
    server.stop();
    let mut server = disk.start(&[]);
    assert_eq!((log(&mut server).len(), server.numbers()), (100, (100..50_000).collect()));
}

#[test]
fn a_store_whose_lookup_came_before_a_restart_is_refused() {
    let (disk, (owner, message)) = (Disk::new(), numbered(1, TTL));
    let (mut server, key) = (disk.start(&[]), Key::new(owner.as_name(), rtype::A));
    let miss = server.raw.ask(&Request::Get { key, options: GetOptions::default() });
    let Reply::Lookup(pith_protocol::Lookup { generation, .. }) = miss else { panic!("{miss:?}") };
    server.stop();
    let mut server = disk.start(&[]);
    let reply = server.raw.ask(&Request::Put { key, generation, message: &message });
    assert_eq!(reply, Reply::Refused(Refusal::Purged));
}

#[test]
fn a_journal_of_version_1_takes_new_records_and_its_own_enter_no_log() {
    let disk = fixture();
    let mut server = disk.start(&[]);
    server.purge("www.example.com");
    server.kill();
    let mut server = disk.start(&[]);
    for gone in ["www.example.com", "www.purged.example"] {
        assert_eq!(server.get(Key::new(name(gone).as_name(), rtype::A)), None);
    }
    assert_eq!([log(&mut server).len() as u64, server.stat("snapshot_damaged")], [1, 0]);
}

#[test]
fn the_files_of_version_2_load() {
    let disk = Disk::new();
    fs::write(disk.path(""), include_bytes!("../../fixtures/version-2.snapshot")).unwrap();
    fs::write(disk.path(".journal"), include_bytes!("../../fixtures/version-2.journal")).unwrap();
    let mut server = disk.start(&[]);
    assert_eq!(log(&mut server), [record(1, [0]), record(2, 2..40)]);
    assert_eq!([server.stat("redis_entries"), server.stat("snapshot_damaged")], [1, 0]);
}
