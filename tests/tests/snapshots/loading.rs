//! Requests and signals that arrive as the snapshot is being loaded.
//!
//! What these tests assert holds wherever the load has got to. The server's unit tests hold a load
//! back, to meet it for certain.

use std::fs;
use std::sync::LazyLock;

use pith_protocol::dns::rtype;
use pith_protocol::{Key, Purge, Reply, Request};
use pith_tests::messages::{answer, numbered};

use crate::support::{Disk, Server, TTL};

const COUNT: u32 = 150_000;

static LARGE: LazyLock<Vec<u8>> = LazyLock::new(|| Disk::holding(COUNT).read());

fn start_loading() -> (Disk, Server) {
    let disk = Disk::new();
    fs::write(disk.path(""), &*LARGE).unwrap();
    let server = disk.open(&[]);
    (disk, server)
}

#[test]
fn a_loaded_entry_never_replaces_a_newer_one() {
    let ((_disk, mut server), numbers) = (start_loading(), (0..COUNT).step_by(COUNT as usize / 10));
    for (name, _) in numbers.clone().map(|number| numbered(number, TTL)) {
        let key = Key::new(name.as_name(), rtype::A);
        server.put(key, &answer(&key, 600, &[255; 4]));
    }
    let mut server = server.loaded();
    numbers.for_each(|number| assert_eq!(server.get_numbered(number).unwrap().1, [255; 4]));
    assert_eq!(server.stat("entries"), u64::from(COUNT));
}

#[test]
fn a_purge_during_a_load_holds_then_and_after_a_kill() {
    let (disk, mut server) = start_loading();
    server.purge("n77.test");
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
fn a_shutdown_during_a_load_loses_no_entry() {
    let (disk, server) = start_loading();
    server.stop();
    assert_eq!(disk.start(&[]).stat("entries"), u64::from(COUNT));
}
