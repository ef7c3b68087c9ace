//! Bad frames and messages get typed errors, and harm nobody else.

use std::io::Write;
use std::time::Duration;

use pith_protocol::frame::MAX_REQUEST;
use pith_protocol::{ErrorCode, Generation, GetOptions, Key, Lookup, Refusal, Reply, Request};
use pith_tests::messages::{answer, first_record, name, numbered};
use pith_tests::raw::{Raw, encode};
use pith_tests::{Daemon, wait_until};

fn put<'a>(key: Key<'a>, message: &'a [u8]) -> Request<'a> {
    Request::Put { key, generation: Generation::ANY, message }
}

fn get(key: Key<'_>) -> Request<'_> {
    Request::Get { key, options: GetOptions::default() }
}

#[track_caller]
fn assert_holds(connection: &mut Raw, key: Key<'_>, data: &[u8]) {
    let Reply::Lookup(Lookup { answer: Some(hit), .. }) = connection.ask(&get(key)) else {
        panic!("lost")
    };
    assert_eq!(first_record(hit).1, data);
}

#[test]
fn malformed_messages_are_refused_and_leave_the_entry() {
    let (server, (name, good)) = (Daemon::pithd(&[]), numbered(1, 600));
    let (mut connection, key) = (Raw::connect(server.address(), 0), Key::new(name.as_name(), 1));
    assert_eq!(connection.ask(&put(key, &good)), Reply::Done);
    let record = good.len() - 16;
    let changes = [
        (record + 1, record as u8),
        (record + 1, 200),
        (record, 0x80),
        (7, 2),
        (7, 0),
        (record + 11, 3),
        (record + 11, 5),
    ];
    let changed = changes.map(|(at, byte)| [&good[..at], &[byte], &good[at + 1..]].concat());
    for bad in changed.iter().map(Vec::as_slice).chain((0..good.len()).map(|len| &good[..len])) {
        assert_eq!(connection.ask(&put(key, bad)), Reply::Refused(Refusal::Malformed), "{bad:x?}");
    }
    assert_holds(&mut connection, key, &[0, 0, 0, 1]);
}

#[test]
fn a_bad_request_gets_an_error_and_the_connection_goes_on() {
    let (server, name) = (Daemon::pithd(&[]), name("a.test"));
    let (mut connection, good) =
        (Raw::connect(server.address(), 0), encode(&get(Key::new(name.as_name(), 1)), 1));
    let cases = [
        (4, 0x7F, ErrorCode::UnknownOpcode),
        (4, 0x01, ErrorCode::BadRequest),
        (9, 0x80, ErrorCode::BadRequest),
        (14, 0x04, ErrorCode::BadRequest),
        (15, 0xC0, ErrorCode::BadRequest),
        (15, 0x3F, ErrorCode::BadRequest),
    ];
    for (at, byte, code) in cases {
        connection.send(&[&good, &good[..at], &[byte], &good[at + 1..], &good].concat());
        assert!(matches!(connection.receive().1, Reply::Lookup(_)));
        assert_eq!(connection.error(), code, "byte {at}");
        assert!(matches!(connection.receive().1, Reply::Lookup(_)));
    }
}

#[test]
fn broken_framing_gets_one_error_and_a_close() {
    let (server, (name, good)) = (Daemon::pithd(&[]), numbered(1, 600));
    let (mut other, key) = (Raw::connect(server.address(), 0), Key::new(name.as_name(), 1));
    assert_eq!(other.ask(&put(key, &good)), Reply::Done);
    for length in [0, 4, MAX_REQUEST as u32 + 1, u32::MAX] {
        let mut connection = Raw::connect(server.address(), 0);
        connection.send(&[&length.to_be_bytes()[..], &[0; 50_000]].concat());
        assert_eq!(connection.error(), ErrorCode::BadFraming);
        assert!(connection.is_closed());
    }
    let greetings: [(&[u8], _); 4] = [
        (b"GET / HTTP/1.1\r\n\r\n", ErrorCode::BadFraming),
        (&encode(&Request::Ping, 1), ErrorCode::BadHandshake),
        (b"\0\0\0\x0C\x01\0\0\0\0pity\x01\0\0", ErrorCode::BadHandshake),
        (b"\0\0\0\x0C\x01\0\0\0\0pith\x02\0\0", ErrorCode::UnsupportedVersion),
    ];
    for (bytes, code) in greetings {
        let mut connection = Raw::dial(server.address());
        connection.send(bytes);
        assert_eq!(connection.error(), code);
        assert!(connection.is_closed());
    }
    assert_holds(&mut other, key, &[0, 0, 0, 1]);
}

#[test]
fn requests_may_be_cut_anywhere_and_large_replies_are_each_sent_once() {
    let server = Daemon::pithd(&["--shards", "3"]);
    let mut connection = Raw::connect(server.address(), 1);
    let names: Vec<_> = (0..200).map(|number| name(&format!("n{number}.test"))).collect();
    let data = |id: u32| vec![id as u8; 20_000];
    let mut gets = Vec::new();
    for (name, id) in names.iter().zip(0..) {
        let key = Key::new(name.as_name(), 999);
        encode(&put(key, &answer(&key, 600, &data(id))), id)
            .chunks(97 * id as usize + 3)
            .for_each(|piece| connection.send(piece));
        assert_eq!(connection.receive(), (id, Reply::Done));
        get(key).write(id, &mut gets);
    }
    connection.send(&gets);
    let mut ids = [(); 200].map(|()| match connection.receive() {
        (id, Reply::Lookup(Lookup { answer: Some(hit), .. }))
            if first_record(hit).1 == data(id) =>
        {
            id
        }
        other => panic!("{other:?}"),
    });
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..200));
    assert_eq!(connection.ask(&Request::Ping), Reply::Done);
}

#[test]
fn clients_that_never_read_hold_bounded_memory() {
    let (server, name) = (Daemon::pithd(&[]), name("big.test"));
    let (mut other, key) = (Raw::connect(server.address(), 0), Key::new(name.as_name(), 999));
    assert_eq!(other.ask(&put(key, &answer(&key, 600, &[1; 60_000]))), Reply::Done);
    let before = server.stat("rss_bytes");

    // Each asks for 120 MB.
    let gets = encode(&get(key), 1).repeat(2000);
    let stuck = [(); 200].map(|()| {
        let mut connection = Raw::connect(server.address(), 0);
        connection.socket.set_write_timeout(Some(Duration::from_millis(20))).unwrap();
        let _ = connection.socket.write_all(&gets);
        connection
    });
    wait_until("most are closed", || server.stat("connections_shed") > stuck.len() as u64 / 2);
    let growth = server.stat("rss_bytes").saturating_sub(before);
    assert!(growth < 8 << 20, "{growth} bytes");
    assert_holds(&mut other, key, &[1; 60_000]);
}
