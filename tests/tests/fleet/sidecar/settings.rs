//! Running the proxy: its settings, credentials, metrics and end.

use std::fs;
use std::net::UdpSocket;
use std::process::Command;

use pith_tests::messages::name;
use pith_tests::resolvers::free_address;
use pith_tests::{Daemon, binary, run, wait_until};
use rustix::process::Signal;

use crate::front::{a, data, exchange, metric, outcomes, page, query};
use crate::tier::{Tier, proxy_command};
use crate::upstream::Upstream;

fn ask_twice(proxy: &Daemon) {
    for _ in 0..2 {
        let reply = exchange(proxy.listener("dns"), &query(&a(&name("a.test")), &[]));
        assert_eq!(data(&reply), ["192.0.2.1"]);
    }
}

#[test]
fn a_config_file_is_enough_and_sigterm_ends_it_cleanly() {
    let (tier, upstream) = (Tier::new(2), Upstream::with_ttl(300));
    let (file, nodes) =
        (tempfile::NamedTempFile::new().unwrap(), [0, 1].map(|at| tier.nodes[at].address()));
    let config = format!(
        "listen = \"127.0.0.1:0\"\r\nupstream = [\"{}\"]\r\nserver = {nodes:?}\r\ndeadline = \"30s\"\r\nmetrics-listen = \"127.0.0.1:0\"\r\n",
        upstream.address
    );
    fs::write(&file, config).unwrap();
    let mut proxy =
        Daemon::start(Command::new(binary("pith-proxy")).arg("--config").arg(file.path()));
    ask_twice(&proxy);
    assert_eq!(["hit", "miss", "stale"].map(|outcome| outcomes(&proxy, outcome)), [1, 1, 0]);
    assert_eq!(metric(&proxy, "query_duration_seconds_count"), 2);
    assert_eq!(["/health", "/ready"].map(|path| page(&proxy, path)), ["ok\n", "ready\n"]);
    assert!(proxy.stop(Signal::TERM).success());
}

#[test]
fn a_bad_setting_gets_one_line_that_names_it() {
    let (own, taken) = (free_address().to_string(), UdpSocket::bind(free_address()).unwrap());
    let taken = taken.local_addr().unwrap().to_string();
    let anywhere = own.replace("127.0.0.1", "0.0.0.0");
    for (args, want) in [
        (&["--listen", &taken][..], "in use"),
        (&["--listen", &own, "--upstream", &own], "this proxy itself"),
        (&["--listen", &anywhere, "--upstream", &own], "this proxy itself"),
        (&["--upstream", "10.1"], "give an IP address"),
        (&["--near-cache", "1MiB"], "must be 0, or 4.0 MiB"),
        (&["--view", "10.0.0.0/8"], "such as 10.1.0.0/16=1"),
        (&["--on-purge", "rndc flush"], "one path, with no arguments"),
        (&["--redis-listen", "/nonexistent/redis.sock", "--check"], "a directory that exists"),
        (&["--copies", "3"], "--copies"),
        (&["--strip-subnet", "--add-subnet", "24,56"], "cannot be used with"),
        (&["--dnstap", "/nonexistent/log"], "/nonexistent/log"),
        (&["--allow", "10.0.0.0/33"], "a network such as"),
        (&["--add-subnet", "33,56"], "up to 32 bits"),
        (&["--deadline", "0s"], "over 0"),
        (&["--server", "127.0.0.1:port"], "not a server's address"),
        (&["--token-file", "/nonexistent"], "/nonexistent"),
    ] {
        let nobody = free_address().to_string();
        let finished = run(proxy_command(&nobody, &nobody).args(args));
        assert!(finished.code > Some(0) && finished.stderr.contains(want), "{finished:?}");
        assert_eq!(finished.stderr.lines().count(), 1, "{finished:?}");
    }
}

#[test]
fn it_uses_a_guarded_tier_with_its_token_and_says_so_when_that_is_wrong() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        let path = directory.path().join(name);
        fs::write(&path, text).unwrap();
        path.into_os_string().into_string().unwrap()
    };
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (cert, key) =
        (file("cert", &identity.cert.pem()), file("key", &identity.signing_key.serialize_pem()));
    let (right, wrong) = (file("right", "the-right-secret\n"), file("wrong", "the-wrong-secret\n"));
    let node = Daemon::pithd(&["--token-file", &right, "--tls-cert", &cert, "--tls-key", &key]);
    let (tier, upstream) = (Tier { nodes: vec![node] }, Upstream::with_ttl(300));

    let start = |token| {
        tier.proxy(
            upstream.address,
            &["--token-file", token, "--tls-ca", &cert, "--near-cache", "0"],
        )
    };
    ask_twice(&start(&right));
    assert_eq!(upstream.count(), 1);
    let proxy = start(&wrong);
    ask_twice(&proxy);
    assert_eq!(upstream.count(), 3);
    wait_until("it is logged", || proxy.log().contains("the token is missing or wrong"));
    assert!(!proxy.log().contains("secret"));
}
