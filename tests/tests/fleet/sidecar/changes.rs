//! Changing a sidecar in service: checks, reloads and restarts.

use std::fs;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::Duration;

use pith_tests::messages::{answer, name, numbered};
use pith_tests::{Daemon, binary, run, wait_until};
use rustix::process::Signal;
use tempfile::NamedTempFile;

use crate::front::{a, addresses, data, exchange_tcp, metric, page, query, receive, udp};
use crate::tier::{Tier, proxy_command};
use crate::upstream::Upstream;

fn fingerprint(proxy: &Daemon) -> String {
    let metrics = page(proxy, "/metrics");
    metrics.lines().find(|line| line.starts_with("pith_proxy_node_list_info")).unwrap().into()
}

#[test]
fn sighup_applies_a_good_file_whole_and_a_bad_one_not_at_all() {
    let (tier, old, new) = (Tier::new(2), Upstream::with_ttl(300), Upstream::with_ttl(300));
    new.change(|key| answer(key, 300, &[192, 0, 2, 2]));
    let file = NamedTempFile::new().unwrap();
    let write = |upstream: &Upstream, servers: &str, more: &str| {
        let fixed = "listen = '127.0.0.1:0'\nmetrics-listen = '127.0.0.1:0'\ndeadline = '30s'";
        let text =
            format!("{fixed}\nupstream = '{}'\nserver = '{servers}'\n{more}", upstream.address);
        fs::write(&file, text).unwrap();
    };
    let command = || {
        let mut command = Command::new(binary("pith-proxy"));
        command.arg("--config").arg(file.path());
        command
    };
    write(&old, tier.nodes[0].address(), "");
    let proxy = Daemon::start(&mut command());
    let before = fingerprint(&proxy);
    assert_eq!(addresses(&proxy, "a.test"), ["192.0.2.1"]);

    let bad = [
        (tier.servers(), "view = '10.0.0.0/8=1,10.0.0.0/8=2'"),
        ("a:b".into(), ""),
        (tier.servers(), "x"),
    ];
    for (count, (servers, more)) in bad.iter().enumerate() {
        write(&new, servers, more);
        assert!(run(command().arg("--check")).code > Some(0), "{servers} {more}");
        proxy.signal(Signal::HUP);
        wait_until("it is refused", || proxy.log().matches("nothing has changed").count() > count);
        assert_eq!(addresses(&proxy, &format!("n{count}.test")), ["192.0.2.1"]);
        assert_eq!(fingerprint(&proxy), before);
    }

    write(&new, &tier.servers(), "view = '127.0.0.0/8=1'\nthreads = 3");
    run(command().arg("--check")).success();
    proxy.signal(Signal::HUP);
    wait_until("it is applied", || proxy.log().contains("need a restart"));
    assert_eq!(addresses(&proxy, "a.test"), ["192.0.2.2"]);
    wait_until("both nodes are used", || metric(&proxy, "nodes_up") == 2);
    assert_eq!(fingerprint(&proxy), fingerprint(&tier.proxy(new.address, &[])));
    assert_ne!(fingerprint(&proxy), before);
    let log = proxy.log();
    assert!(log.contains("server,upstream,view") && log.contains("settings=\"threads\""), "{log}");
}

#[test]
fn a_restart_under_load_loses_no_query() {
    let (tier, upstream) = (Tier::new(1), Upstream::with_ttl(300));
    let mut old = tier.proxy(upstream.address, &[]);
    let [dns, metrics] = ["dns", "metrics"].map(|name| old.listener(name).to_owned());
    let (answered, is_over) = (AtomicU32::new(0), AtomicBool::new(false));
    let go_on = || {
        let target = answered.load(Relaxed) + 200;
        wait_until("more are answered", || answered.load(Relaxed) >= target);
    };
    thread::scope(|scope| {
        // Each query has a new port, so that all of the sidecar's sockets are used.
        let ask = |number: u32| {
            let (socket, wire) = (udp(&dns), query(&a(&numbered(number % 900, 0).0), &[]));
            socket.send(&wire).unwrap();
            let over_tcp = number.is_multiple_of(10).then(|| exchange_tcp(&dns, &wire));
            over_tcp
                .into_iter()
                .chain([receive(&socket)])
                .all(|reply| data(&reply) == ["192.0.2.1"])
        };
        let (answered, is_over) = (&answered, &is_over);
        for _ in 0..2 {
            scope.spawn(move || {
                for _ in (0..15_000).take_while(|_| !is_over.load(Relaxed)) {
                    assert!(ask(answered.fetch_add(1, Relaxed)));
                    thread::sleep(Duration::from_millis(1));
                }
            });
        }
        for threads in ["1", "3"] {
            upstream.hold();
            let (slow, qname) = (udp(&dns), name(&format!("slow.n{threads}.test")));
            slow.send(&query(&a(&qname), &[])).unwrap();
            go_on();
            let args = ["--listen", &dns, "--metrics-listen", &metrics, "--threads", threads];
            let new = tier.proxy(upstream.address, &args);
            old.signal(Signal::TERM);
            go_on();
            upstream.release();
            assert_eq!(data(&receive(&slow)), ["192.0.2.1"]);
            assert!(old.stop(Signal::CONT).success());
            old = new;
            go_on();
            assert_eq!(page(&old, "/health"), "ok\n");
        }
        is_over.store(true, Relaxed);
    });
}

#[test]
fn a_sidecar_of_another_resolver_or_namespace_cannot_take_the_address() {
    let (tier, upstream, other) = (Tier::new(1), Upstream::with_ttl(300), Upstream::with_ttl(300));
    let proxy = tier.proxy(upstream.address, &[]);
    for (upstream, namespace) in [(&other, "0"), (&upstream, "1")] {
        let mut command = proxy_command(&tier.servers(), &upstream.address.to_string());
        let finished =
            run(command.args(["--listen", proxy.listener("dns"), "--namespace", namespace]));
        assert!(finished.code == Some(1) && finished.stderr.contains("in use"), "{finished:?}");
    }
    assert_eq!(addresses(&proxy, "a.test"), ["192.0.2.1"]);
}
