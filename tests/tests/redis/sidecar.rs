//! The sidecar's Redis listener, which leads to the whole tier.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use pith_protocol::dns::rtype::A;
use pith_tests::resolvers::{Nsd, Unbound};
use pith_tests::{Daemon, binary, run, wait_until};
use rand::prelude::*;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Resp, array, pithd};

/// `k` stands for a key, `v` for a value and `t` for a time.
const SHAPES: &str = "GET k,get k,GET k,SET k v,SET k v,SET k v NX,SET k v xx EX t,SET k v PX t,\
    SETEX k t v,PSETEX k t v,SETEX k 0 v,MGET k k k,DEL k,UNLINK k k,EXISTS k k k,EXPIRE k t,TYPE k,\
    STRLEN k,TTL none,PTTL none,SELECT 0,SELECT 1,SELECT 16,PING,ECHO v,GET,NOSUCH k,AUTH v";

fn command(nodes: &[Daemon], args: &[&str]) -> Command {
    let servers: Vec<_> = nodes.iter().map(Daemon::address).collect();
    let mut command = Command::new(binary("pith-proxy"));
    command.envs([
        ("PITH_REDIS_LISTEN", "127.0.0.1:0"),
        ("PITH_SERVER", &servers.join(",")),
        ("PITH_THREADS", "2"),
        ("PITH_DEADLINE", "20s"),
    ]);
    command.args(args);
    command
}

fn sidecar(nodes: &[Daemon], args: &[&str]) -> Daemon {
    Daemon::start(&mut command(nodes, args))
}

fn three_nodes() -> [Daemon; 3] {
    [(); 3].map(|()| Daemon::pithd(&[]))
}

fn file_in(directory: &TempDir, name: &str, text: &str) -> String {
    let path = directory.path().join(name);
    fs::write(&path, text).unwrap();
    path.display().to_string()
}

#[test]
fn random_keyed_commands_get_the_same_replies_as_from_a_node() {
    let (nodes, alone) = (three_nodes(), pithd(&[]));
    for copies in ["1", "2"] {
        let proxy = sidecar(&nodes, &["--copies", copies]);
        let mut clients = [&proxy, &alone].map(|server| Resp::connect(server.listener("redis")));
        let (mut random, shapes) = (StdRng::seed_from_u64(1), Vec::from_iter(SHAPES.split(',')));
        let keys = ["a", "b", "c\r\n", &"4A".repeat(31), &"x".repeat(4096)]
            .map(|key| key.to_owned() + copies + "0");
        for _ in 0..30 {
            let mut word = |word| match word {
                "k" => keys.choose(&mut random).unwrap().clone(),
                "v" => "v".repeat(random.random_range(0..300)),
                "t" => ["900000", "-1", "x"].choose(&mut random).unwrap().to_string(),
                word => String::from(word),
            };
            let mut fill =
                |shape: &&'static str| Vec::from_iter(shape.split(' ').map(&mut word)).join(" ");
            let mut commands: Vec<_> = shapes.iter().map(&mut fill).collect();
            commands.shuffle(&mut random);
            let pipeline: String = commands.iter().map(|command| array(command)).collect();
            clients.iter_mut().for_each(|client| client.send(&pipeline));
            for command in commands {
                let [ours, theirs] = clients.each_mut().map(Resp::receive);
                assert_eq!(ours, theirs, "{copies} copies: {command:.100}");
            }
        }
    }
}

#[test]
fn it_is_closed_by_default_and_sighup_changes_its_password() {
    let (nodes, directory) = ([Daemon::pithd(&[])], TempDir::new().unwrap());
    let open = ["--redis-listen", "0.0.0.0:0", "--check"];
    assert!(run(&mut command(&nodes, &open)).stderr.contains("--redis-password-file"));
    run(command(&nodes, &open).arg("--trusted-network")).success();

    let proxy =
        sidecar(&nodes, &["--redis-password-file", &file_in(&directory, "password", "old")]);
    let connect = || Resp::connect(proxy.listener("redis"));
    let mut client = connect();
    assert!(client.ask("SET k v")[0].starts_with("-NOAUTH"));
    assert_eq!([client.ask("AUTH old"), client.ask("GET k")], [["+OK"], ["$-1"]]);
    file_in(&directory, "password", "new");
    proxy.signal(Signal::HUP);
    wait_until("the new password works", || connect().ask("AUTH new") == ["+OK"]);
    assert!(connect().ask("AUTH old")[0].starts_with("-WRONGPASS"));
    assert_eq!(client.ask("SET k v"), ["+OK"]);
}

#[test]
fn it_reaches_a_guarded_node_and_a_stop_loses_no_write() {
    let directory = TempDir::new().unwrap();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let cert = file_in(&directory, "cert", &identity.cert.pem());
    let key = file_in(&directory, "key", &identity.signing_key.serialize_pem());
    let token = file_in(&directory, "token", "the-secret-token");
    let nodes = [Daemon::pithd(&["--token-file", &token, "--tls-cert", &cert, "--tls-key", &key])];
    let start = || sidecar(&nodes, &["--token-file", &token, "--tls-ca", &cert]);

    let mut proxy = start();
    let mut client = Resp::connect(proxy.listener("redis"));
    client.send(&(0..500).map(|number| array(&format!("SET k{number} v"))).collect::<String>());
    assert!((0..500).all(|_| client.receive() == ["+OK"]));
    assert!(proxy.stop(Signal::TERM).success());
    let (proxy, keys) = (start(), (0..500).map(|number| format!(" k{number}")));
    let exists = format!("EXISTS{}", keys.collect::<String>());
    assert_eq!(Resp::connect(proxy.listener("redis")).ask(&exists), [":500"]);
}

#[test]
fn a_new_sidecar_takes_over_the_path_and_an_unrelated_one_cannot() {
    let (nodes, directory) = (three_nodes(), TempDir::new().unwrap());
    let path = directory.path().join("redis.sock").display().to_string();
    let args = ["--redis-listen", &path];
    let mut old = sidecar(&nodes[..2], &args);
    assert!(run(&mut command(&nodes[2..], &args)).stderr.contains("in use"));
    for signal in [Signal::TERM, Signal::KILL] {
        sidecar(&nodes, &args).stop(signal);
        wait_until("the survivor has the path again", || UnixStream::connect(&path).is_ok());
    }
    for _ in 0..2 {
        let new = sidecar(&nodes, &args);
        assert!(old.stop(Signal::TERM).success());
        let (mut stream, mut reply) = (UnixStream::connect(&path).unwrap(), [0; 7]);
        stream.write_all(b"PING\r\n").unwrap();
        stream.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"+PONG\r\n");
        old = new;
    }
}

#[test]
fn a_client_that_never_reads_holds_little_and_delays_nobody() {
    let nodes = [Daemon::pithd(&[])];
    let proxy = sidecar(&nodes, &["--threads", "1"]);
    let [mut deaf, mut other] = [(); 2].map(|()| Resp::connect(proxy.listener("redis")));
    assert_eq!(other.ask(&format!("SET big {}", "x".repeat(60_000))), ["+OK"]);
    assert_eq!(other.ask("STRLEN big"), [":60000"]);
    deaf.send(&array("GET big").repeat(2000));
    let mut reads = 0;
    wait_until("it is stuck", || {
        let before = std::mem::replace(&mut reads, nodes[0].stat("hits"));
        reads > 1 && reads == before
    });
    assert!(reads < 500, "{reads}");
    assert_eq!([other.ask("SET k v"), other.ask("GET k")], [["+OK"], ["v"]]);
}

#[test]
#[ignore = "needs nsd, ldnsutils and Unbound"]
fn with_two_copies_unbound_loses_nothing_to_a_node_that_is_killed_or_frozen() {
    let nsd = Nsd::start();
    for fault in [Signal::KILL, Signal::STOP] {
        let mut nodes = three_nodes();
        let proxy = sidecar(&nodes, &["--copies", "2", "--deadline", "3s", "--threads", "1"]);
        let start = || Unbound::with_cachedb(&nsd, proxy.listener("redis"), "");
        let resolve_all = |unbound: Unbound| {
            // A deadline for each of the lost node's keys would take longer than this waits.
            let mut numbers = 0..200;
            wait_until("all are answered", || {
                let ask =
                    |number| unbound.ask(&format!("{number}.wild.plain.test"), A).answers.len();
                numbers.by_ref().take(10).map(ask).inspect(|&count| assert_eq!(count, 1)).count()
                    == 0
            });
        };
        resolve_all(start());
        wait_until("both copies are stored", || {
            nodes.iter().map(|node| node.stat("entries")).sum::<u64>() >= 400
        });
        let (second, before) = (start(), nsd.queries());
        match fault {
            Signal::STOP => nodes[0].freeze(),
            _ => _ = nodes[0].stop(fault),
        }
        resolve_all(second);
        assert!(nsd.queries() - before < 2, "{fault:?}: {}", nsd.queries() - before);
    }
}
