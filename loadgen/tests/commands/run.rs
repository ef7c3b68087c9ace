//! `run` on one server, real or made to misbehave.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use pith_loadgen::dialect::Native;
use pith_loadgen::driver::{Action, Driver, Endpoint, Order, Pace, Plan, Pool, Shape};
use pith_loadgen::traffic::{Answers, Mix, Model};
use pith_protocol::frame::{Frame, MAX_REQUEST};
use pith_protocol::{Key, Lookup, NodeInfo, Reply, Request};

use crate::{SHORT_RUN, assert_fails, holds, json, loadgen, number, pithd};

#[test]
fn run_stores_every_entry_and_hits_each_time_on_any_shape() {
    for shape in [
        "",
        "--shards 3",
        "--threads 3 --nodes 2",
        "--shards 3 --connections 2 --depth 1",
        "--depth 4096",
    ] {
        let run = json(&mut loadgen(&format!("run --mix cloudflare {SHORT_RUN} {shape}")));
        assert_eq!(run["fill"]["stored"], 2000, "{shape}");
        assert_eq!(run["server"]["counters"]["entries"], 2000, "{shape}");
        assert_eq!(run["lookups"]["hit_ratio"], 1.0, "{shape}");
        assert_eq!(run["lookups"]["hits"], run["server"]["counters"]["hits"], "{shape}");
        assert!(number(&run["bytes_per_entry"]) > 108.5, "{run}");
    }
}

#[test]
fn each_miss_is_followed_by_a_put_that_is_accepted() {
    let run = json(&mut loadgen(&format!("run --mix flood --threads 2 {SHORT_RUN}")));
    assert_eq!(run["fill"]["stored"], 2000);
    assert_eq!(run["lookups"]["stored"], run["lookups"]["misses"]);
    assert!((0.35..0.6).contains(&number(&run["lookups"]["hit_ratio"])), "{run}");
}

#[test]
fn the_warm_up_is_not_counted() {
    let run = json(&mut loadgen(
        "run --mix cloudflare --entries 100 --rate 1000 --warmup 300ms --duration 300ms",
    ));
    let (counted, served) =
        (number(&run["lookups"]["hits"]), number(&run["server"]["counters"]["hits"]));
    assert!(counted < served, "{counted} of {served}");
}

/// Serves the cloudflare mix in pith's protocol, and lets `tamper` at each answer.
fn mock(tamper: impl Fn(&mut Vec<u8>) + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, tamper) = (listener.local_addr().unwrap().to_string(), Arc::new(tamper));
    let serve = move |mut socket: TcpStream| -> std::io::Result<()> {
        socket.set_nodelay(true)?;
        let (answers, mut length) =
            (Answers::generate(Model::new(Mix::Cloudflare, 1), 10).unwrap(), [0; 4]);
        loop {
            socket.read_exact(&mut length)?;
            let (mut bytes, mut out) = (length.to_vec(), Vec::new());
            (&socket).take(u32::from_be_bytes(length).into()).read_to_end(&mut bytes)?;
            let frame = Frame::peek(&bytes, MAX_REQUEST).unwrap().unwrap();
            let mut answer;
            let reply = match Request::read(&frame).unwrap() {
                Request::Hello(_) => Reply::Welcome { shards: 1, shard: 0 },
                Request::Describe => Reply::Node(NodeInfo {
                    name: None,
                    incarnation: 1,
                    unix_millis: 0,
                    max_ttl: 0,
                    connections: 1,
                    max_connections: 9,
                }),
                Request::Stats => Reply::Stats(Box::default()),
                Request::Get { key, .. } => {
                    answer = answers
                        .iter()
                        .find(|entry| entry.key.question == key.question)
                        .unwrap()
                        .response
                        .to_vec();
                    tamper(&mut answer);
                    Reply::Lookup(Lookup::hit(&answer))
                }
                _ => Reply::Done,
            };
            reply.write(frame.id, &mut out);
            socket.write_all(&out)?;
        }
    };
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(socket));
        }
    });
    address
}

const ON_A_MOCK: &str = "run --mix cloudflare --entries 10 --warmup 0s --duration 300ms --server";

#[test]
fn one_wrong_bit_fails_the_run() {
    assert_eq!(json(loadgen(ON_A_MOCK).arg(mock(|_| {})))["lookups"]["hit_ratio"], 1.0);
    assert_fails(
        loadgen(ON_A_MOCK).arg(mock(|answer| *answer.last_mut().unwrap() ^= 1)),
        "wrong answer",
    );
}

#[test]
fn in_an_open_loop_latency_counts_from_when_a_request_was_due() {
    // Each reply takes 10 ms, and a request is due every 1 ms, so they fall ever further behind.
    let slow = mock(|_| std::thread::sleep(Duration::from_millis(10)));
    let run = json(loadgen(ON_A_MOCK).arg(slow).args([
        "--rate",
        "1000",
        "--connections",
        "1",
        "--depth",
        "1",
    ]));
    assert!(number(&run["lookups"]["max_micros"]) > 200_000.0, "{run}");
    assert_eq!(run["lookups"]["held_its_pace"], false);
}

#[test]
fn a_paced_request_is_sent_whichever_shard_it_is_for() {
    let (_server, address) = pithd(&mut loadgen("pithd --shards 3"));
    let answers = Answers::generate(Model::new(Mix::Cloudflare, 1), 200).unwrap();
    let pool = Pool { answers: &answers, model: None, namespace: 0 };
    let plan = Plan { pace: Pace::Rate(2000.0), ..Plan::whole(Shape { connections: 3, depth: 4 }) };
    let dialect = Native { allow_stale: false, checked: true };
    let endpoint = Endpoint::native(address.parse().unwrap());
    let mut driver = Driver::connect(&[endpoint], &dialect, plan).unwrap();
    // The second of each pair falls due while the driver is looking at any one of the shards.
    for first in (0..200).step_by(2) {
        let mut script = pool.script(Action::Put, Order::Series(first..first + 2));
        assert_eq!(driver.run(&mut script, &mut |_| Ok(())).unwrap().stored, 2);
    }
}

#[test]
fn a_running_server_is_given_no_invented_answer_in_namespace_0() {
    let (_server, address) = pithd(&mut loadgen("pithd --shards 2"));
    let run = json(&mut loadgen(&format!("run --mix cloudflare {SHORT_RUN} --server {address}")));
    assert_eq!(run["lookups"]["hit_ratio"], 1.0);
    let mut scratch = Vec::new();
    let key = Model::new(Mix::Cloudflare, 1).entry(0, &mut scratch).key;
    assert!(!holds(&address, key));
    assert!(holds(&address, Key { namespace: number(&run["namespace"]) as u32, ..key }));
}

#[test]
fn a_token_and_tls_get_the_load_in() {
    let directory = tempfile::tempdir().unwrap();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let token = "0123456789abcdef0123456789abcdef".into();
    for (name, text) in [
        ("cert", identity.cert.pem()),
        ("key", identity.signing_key.serialize_pem()),
        ("token", token),
    ] {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    let mut server = loadgen("pithd --shards 2 --token-file token --tls-cert cert --tls-key key");
    let (_server, address) = pithd(server.current_dir(&directory));
    let flags =
        format!("run --mix cloudflare {SHORT_RUN} --depth 2000 --server {address} --tls-ca cert");
    let run = json(loadgen(&flags).args(["--token-file", "token"]).current_dir(&directory));
    assert_eq!(run["lookups"]["hit_ratio"], 1.0);
    assert_fails(loadgen(&flags).current_dir(&directory), "token");
}
