//! A node that is full of connections, or is asked for much at once.

use std::io::{Read, Write};
use std::thread;

use pith_protocol::{ErrorCode, Generation, Hello, Key, Reply, Request};
use pith_tests::messages::{answer, name};
use pith_tests::raw::{Raw, encode, figures};
use pith_tests::{Daemon, allow_open_files, resident_limit, wait_until};

const MEMORY: u64 = 64 << 20;

fn with_redis(args: &[&str]) -> Daemon {
    Daemon::pithd(&[&["--redis-listen", "127.0.0.1:0"], args].concat())
}

fn set(key: &str, len: usize) -> Vec<u8> {
    let value = "v".repeat(len);
    format!("*3\r\n$3\r\nSET\r\n${}\r\n{key}\r\n${len}\r\n{value}\r\n", key.len()).into()
}

fn large_put() -> Vec<u8> {
    let owner = name("big.test");
    let key = Key::new(owner.as_name(), 999);
    let message = &answer(&key, 600, &[1; 60_000]);
    encode(&Request::Put { key, generation: Generation::ANY, message }, 1)
}

#[track_caller]
fn expect(connection: &mut Raw, wanted: &str) {
    let mut reply = vec![0; wanted.len()];
    connection.socket.read_exact(&mut reply).unwrap();
    assert_eq!(String::from_utf8_lossy(&reply), wanted);
}

#[test]
fn a_full_node_says_so_and_logs_it_but_lets_an_operator_in() {
    let server = with_redis(&["--max-connections", "4"]);
    let mut idle = [(); 4].map(|()| Raw::dial(server.listener("redis")));
    for connection in &mut idle {
        connection.send(b"PING\r\n");
        expect(connection, "+PONG\r\n");
    }
    expect(&mut Raw::dial(server.listener("redis")), "-ERR max number of clients reached\r\n");
    let (mut silent, mut crowd) =
        (Raw::dial(server.address()), [(); 100].map(|()| Raw::dial(server.address())));
    let hello = encode(&Request::Hello(Hello { shard: 0, token: b"" }), 1);
    crowd.iter_mut().for_each(|connection| connection.send(&hello));
    assert!(crowd.iter_mut().chain([&mut silent]).all(|raw| raw.error() == ErrorCode::Overloaded));
    assert_eq!(server.log().matches("--max-connections").count(), 1, "{}", server.log());

    let mut operator = Raw::connect(server.address(), Hello::OPERATOR_SHARD);
    let Reply::Node(info) = operator.ask(&Request::Describe) else { panic!("no description") };
    assert_eq!((info.connections, info.max_connections), (4, 4));
    assert_eq!(figures(&server)["connections_rejected"], 102);
    drop(idle);
    wait_until("there is room again", || figures(&server)["connections"] == 2);
    Raw::connect(server.address(), 0);
}

#[tokio::test]
async fn a_thousand_exports_scans_or_stats_at_once_stay_within_the_memory() {
    allow_open_files(2000);
    let (server, owner) = (with_redis(&[]), name("a.test"));
    crate::process::write(&server.client().await, 80).await;
    let (mut writer, mut redis) =
        (Raw::connect(server.address(), 0), Raw::dial(server.listener("redis")));
    for number in 0..2000 {
        let key = Key::new(owner.as_name(), 1000 + number);
        let message = &answer(&key, 600, &[7; 1000]);
        writer.ask(&Request::Put { key, generation: Generation::ANY, message });
        redis.send(&set(&format!("{number:01000}"), 1));
        expect(&mut redis, "+OK\r\n");
    }

    for request in [Request::Export { namespace: 0, cursor: 0 }, Request::Stats] {
        let mut crowd: Vec<_> =
            (0..1000).map(|shard| Raw::connect(server.address(), shard)).collect();
        crowd.iter_mut().for_each(|connection| connection.send(&encode(&request, 1)));
        for connection in &mut crowd {
            assert!(matches!(connection.receive().1, Reply::Entries { .. } | Reply::Stats(_)));
        }
        drop(crowd);
        wait_until("they have closed", || figures(&server)["connections"] < 10);
    }
    let mut crowd: Vec<_> = (0..1000).map(|_| Raw::dial(server.listener("redis"))).collect();
    crowd.iter_mut().for_each(|connection| connection.send(b"SCAN 0 COUNT 1000\r\n"));
    crowd.iter_mut().for_each(|connection| expect(connection, "*2\r\n"));
    let peak = server.memory("VmHWM");
    assert!(peak <= resident_limit(MEMORY), "{peak} bytes were resident");
}

#[test]
fn many_large_writers_are_slowed_and_none_is_dropped() {
    let (server, put) = (with_redis(&["--shards", "1"]), large_put());
    thread::scope(|scope| {
        for number in 0..50 {
            let (server, put, set) = (&server, &put, set(&format!("k{number}"), 100_000));
            scope.spawn(move || {
                let mut redis = Raw::dial(server.listener("redis"));
                let mut native = Raw::connect(server.address(), 0);
                for _ in 0..10 {
                    redis.send(&set);
                    native.send(put);
                    expect(&mut redis, "+OK\r\n");
                    assert_eq!(native.receive().1, Reply::Done);
                }
            });
        }
    });
    let figures = figures(&server);
    assert_eq!((figures["puts"], figures["connections_shed"]), (1000, 0));
}

#[test]
fn peers_that_stop_inside_a_large_request_lose_their_room_to_others() {
    let (server, request) = (with_redis(&["--shards", "1"]), set("k", 100_000));
    let dial = || Raw::dial(server.listener("redis"));
    let stopped = [(); 10].map(|()| dial());
    stopped.iter().for_each(|raw| (&raw.socket).write_all(&request[..50_000]).unwrap());
    let (mut small, mut large) = (dial(), dial());
    small.send(&set("small", 5000));
    expect(&mut small, "+OK\r\n");
    large.send(&request);
    expect(&mut large, "+OK\r\n");
    assert!(figures(&server)["connections_shed"] >= 5);
}

#[test]
fn a_large_native_request_never_waits_for_a_redis_client() {
    let server = with_redis(&["--shards", "1"]);
    let mut stopped = Raw::dial(server.listener("redis"));
    stopped.send(&[b"PING\r\n", &set("k", 600_000)[..20_000]].concat());
    expect(&mut stopped, "+PONG\r\n");
    let mut native = Raw::connect(server.address(), 0);
    native.send(&large_put());
    assert_eq!(native.receive().1, Reply::Done);
    assert_eq!(figures(&server)["connections_shed"], 0);
}
