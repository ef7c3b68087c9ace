use std::fs;
use std::net::TcpStream;
use std::process::Command;

use pith_protocol::dns::rtype::{A, TXT};
use pith_tests::resolvers::{Nsd, Unbound, free_address};
use pith_tests::{Daemon, wait_until};

use crate::pithd;

#[test]
#[ignore = "needs nsd, ldnsutils and Unbound"]
fn a_second_unbound_answers_what_the_first_resolved() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name).display().to_string();
    fs::write(path("password"), "sesame").unwrap();
    let guarded = "redis-expire-records: yes\nredis-server-password: sesame\nredis-logical-db: 3";
    for (server, lines) in [
        (pithd(&[]), ""),
        (pithd(&["--redis-password-file", &path("password")]), guarded),
        (Daemon::pithd(&["--redis-listen", &path("socket")]), ""),
    ] {
        let mut nsd = Nsd::start();
        let [first, second] =
            [(); 2].map(|()| Unbound::with_cachedb(&nsd, server.listener("redis"), lines));
        // Each with its response code, number of answers and AD bit.
        let ask_all = |unbound: &Unbound| {
            for (name, qtype, want) in [
                ("www.plain.test", A, (0, 1, false)),
                ("alias.plain.test", A, (0, 2, false)),
                ("none.plain.test", A, (3, 0, false)),
                ("www.plain.test", TXT, (0, 0, false)),
                ("www.signed.test", A, (0, 2, true)),
            ] {
                let answer = unbound.ask(name, qtype);
                let (rcode, is_secure) =
                    (u16::from(answer.metadata.response_code), answer.metadata.authentic_data);
                assert_eq!((rcode, answer.answers.len(), is_secure), want, "{name} {lines}");
            }
        };
        ask_all(&first);
        nsd.stop();
        ask_all(&second);

        nsd.resume();
        first.control(&["flush", "+c", "www.plain.test"]);
        let before = nsd.queries();
        first.ask("www.plain.test", A);
        assert!(nsd.queries() > before, "{lines}");
    }
}

#[test]
#[ignore = "needs nsd, ldnsutils and Unbound"]
fn a_purge_removes_unbounds_hashed_entries() {
    let (nsd, server) = (Nsd::start(), pithd(&[]));
    let [first, second] =
        [(); 2].map(|()| Unbound::with_cachedb(&nsd, server.listener("redis"), ""));
    let names = [("x.wild.plain.test", 1), ("alias.plain.test", 0), ("www.plain.test", 0)];
    names.iter().for_each(|(name, _)| drop(first.ask(name, A)));
    server.pith(["purge", "--name", "www.plain.test"]).success();
    for (name, hits) in names {
        let before = server.stat("hits");
        assert!(!second.ask(name, A).answers.is_empty());
        assert_eq!(server.stat("hits") - before, hits, "{name}");
    }
}

#[test]
#[ignore = "needs nsd, ldnsutils, nutcracker and Unbound"]
fn behind_twemproxy_a_lost_node_costs_only_misses() {
    let (nsd, [kept, lost]) = (Nsd::start(), [(); 2].map(|()| pithd(&[])));
    let (config, address) = (tempfile::NamedTempFile::new().unwrap(), free_address().to_string());
    let [a, b] = [&kept, &lost].map(|node| node.listener("redis"));
    let pool =
        format!("pith:\n  listen: {address}\n  redis: true\n  servers:\n   - {a}:1\n   - {b}:1\n");
    fs::write(&config, pool).unwrap();
    let stats = ["-a", "127.0.0.1", "-s", &free_address().port().to_string(), "-c"];
    let _proxy = Daemon::spawn(Command::new("nutcracker").args(stats).arg(config.path()));
    wait_until("twemproxy listens", || TcpStream::connect(&address).is_ok());
    let resolve_all = || {
        let unbound = Unbound::with_cachedb(&nsd, &address, "");
        for number in 0..40 {
            assert_eq!(unbound.ask(&format!("{number}.wild.plain.test"), A).answers.len(), 1);
        }
    };
    resolve_all();
    let (entries, hits) = (kept.stat("entries"), kept.stat("hits"));
    assert!(entries > 0 && lost.stat("entries") > 0);
    drop(lost);
    resolve_all();
    assert_eq!(kept.stat("hits") - hits, entries);
}
