//! Requests and signals that arrive while the snapshot is being loaded.

use std::fs;
use std::sync::LazyLock;

use pith_protocol::dns::rtype;
use pith_protocol::{Key, Purge, Reply, Request};
use pith_tests::messages::{answer, numbered};
use rustix::process::Signal;

use crate::support::{Disk, Server, TTL};

const COUNT: u32 = 150_000;

static LARGE: LazyLock<Vec<u8>> = LazyLock::new(|| Disk::holding(COUNT).read());

/// Starts servers until one is still loading when `act` returns.
fn during_a_load(act: impl Fn(&mut Server)) -> (Disk, Server) {
    for _ in 0..20 {
        let disk = Disk::new();
        fs::write(disk.path(""), &*LARGE).unwrap();
        let mut server = disk.open(&[]);
        act(&mut server);
        if server.stat("snapshot_loading") == 1 {
            return (disk, server);
        }
    }
    panic!("every load ended before the requests did");
}

#[test]
fn a_loaded_entry_never_replaces_a_newer_one() {
    let numbers = (0..COUNT).step_by(COUNT as usize / 10);
    let (_disk, server) = during_a_load(|server| {
        for (name, _) in numbers.clone().map(|number| numbered(number, TTL)) {
            let key = Key::new(name.as_name(), rtype::A);
            server.put(key, &answer(&key, 600, &[255; 4]));
        }
    });
    let mut server = server.loaded();
    numbers.for_each(|number| assert_eq!(server.get_numbered(number).unwrap().1, [255; 4]));
    assert_eq!(server.stat("entries"), u64::from(COUNT));
}

#[test]
fn a_purge_during_a_load_holds_then_and_after_a_kill() {
    let (disk, server) = during_a_load(|server| server.purge("n77.test"));
    let check = |mut server: Server| {
        assert_eq!((server.get_numbered(77), server.stat("entries")), (None, u64::from(COUNT) - 1));
        server.kill();
    };
    check(server.loaded());
    check(disk.start(&[]));

    let mut server = disk.open(&[]);
    assert!(matches!(server.raw.ask(&Request::Purge(Purge::All)), Reply::Purged(_)));
    assert_eq!(server.loaded().stat("entries"), 0);
    assert_eq!(disk.start(&[]).stat("entries"), 0);
}

#[test]
fn a_shutdown_during_a_load_leaves_the_snapshot_as_it_is() {
    let is_interrupted = |_| {
        let (disk, mut server) = during_a_load(|_| {});
        assert!(server.daemon.stop(Signal::TERM).success());
        let is_interrupted = server.daemon.log().contains("stopped during the load");
        assert_eq!(disk.read() == *LARGE, is_interrupted);
        is_interrupted
    };
    assert!((0..10).any(is_interrupted));
}

#[test]
fn a_save_asked_for_during_a_load_waits_for_it() {
    let (disk, mut server) = during_a_load(|server| server.fill(COUNT..COUNT + 1));
    server.save();
    server.kill();
    assert_eq!(disk.start(&[]).stat("entries"), u64::from(COUNT) + 1);
}
