//! The proxy and the Hickory example among real DNS programs.

use std::fs;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::Duration;

use pith_tests::messages::name;
use pith_tests::resolvers::{Nsd, Unbound};
use pith_tests::{Daemon, binary, run, wait_until};
use rustix::process::Signal;

use crate::front::{a, data, exchange, exchange_tcp, metric, outcomes, query};
use crate::tier::Tier;
use crate::upstream::Upstream;

const NAMES: u32 = 500;

fn port(proxy: &Daemon) -> &str {
    proxy.listener("dns").rsplit_once(':').unwrap().1
}

#[test]
fn the_hickory_example_resolves_once_across_runs() {
    let (tier, upstream) = (Tier::new(1), Upstream::with_ttl(300));
    let args = [tier.servers(), upstream.address.to_string(), "www.pith.test".into()];
    let example = || run(Command::new(binary("examples/hickory")).args(&args)).success();
    assert!(example().contains("Resolver"));
    // Its deadline is the default one, which a busy machine can miss.
    wait_until("it hits", || {
        let (before, output) = (upstream.count(), example());
        output.contains("Fresh") && output.contains("192.0.2.1") && upstream.count() == before
    });
}

#[test]
#[ignore = "needs dig, nsd, ldns and Unbound"]
fn dig_sees_a_validating_resolver_through_the_proxy() {
    let nsd = Nsd::with_records(&format!("big TXT{}", format!(" {}", "x".repeat(250)).repeat(8)));
    let (unbound, tier) = (Unbound::start(&nsd), Tier::new(3));
    let cases = [
        ("www.plain.test", "flags: qr rd ra;", "RRSIG"),
        ("WwW.pLain.test +noedns +tcp", "WwW.pLain.test.", "EDNS"),
        ("www.signed.test +noadflag", "flags: qr rd ra;", "RRSIG"),
        ("www.signed.test", "flags: qr rd ra ad;", "RRSIG"),
        ("alias.signed.test +dnssec", "RRSIG\tCNAME", "WARNING"),
        ("none.signed.test +dnssec", "NSEC", "NOERROR"),
        ("www.bogus.test +cd", "192.0.2.1", " ad"),
        ("big.plain.test TXT +ignore", "flags: qr tc rd ra;", "xxx"),
        ("big.plain.test TXT", "xxx", " tc "),
        ("www.plain.test +edns=1 +noednsnegotiation", "BADVERS", "192.0.2.1"),
        ("www.plain.test +opcode=update", "REFUSED", "192.0.2.1"),
        ("plain.test AXFR", "Transfer failed", "SOA"),
        ("www.bogus.test", "SERVFAIL", "192.0.2.1"),
    ];
    let proxies = [0; 2].map(|_| tier.proxy(unbound.address(), &[]));
    for proxy in &proxies {
        for (args, shown, absent) in cases {
            let mut dig = Command::new("dig");
            dig.args(["-r", "@127.0.0.1", "-p", port(proxy), "+timeout=30"]).args(args.split(' '));
            let output = run(&mut dig).stdout;
            let (_, reply) = output.split_once("global options").unwrap();
            assert!(reply.contains(shown) && !reply.contains(absent), "{output}");
        }
    }
    assert_eq!(outcomes(&proxies[1], "hit"), 10);
}

#[test]
#[ignore = "needs dnsperf, nsd, ldns and Unbound"]
fn killing_freezing_and_restarting_a_node_under_load_loses_no_query() {
    let record = |number| format!("n{number} A 10.0.{}.{}\n", number / 256, number % 256);
    let nsd = Nsd::with_records(&(0..NAMES).map(record).collect::<String>());
    let (unbound, mut tier) = (Unbound::start(&nsd), Tier::new(3));
    let proxy = tier.proxy(unbound.address(), &["--deadline", "100ms", "--near-cache", "0"]);
    let [questions, report] = [0; 2].map(|_| tempfile::NamedTempFile::new().unwrap());
    let question = |number| format!("n{number}.plain.test A\n");
    fs::write(&questions, (0..NAMES).map(question).collect::<String>()).unwrap();

    let mut dnsperf = Command::new("dnsperf");
    dnsperf.args(["-s", "127.0.0.1", "-p", port(&proxy), "-c", "4", "-Q", "2000", "-q", "100"]);
    dnsperf.args(["-t", "5", "-l", "120", "-d"]).arg(questions.path());
    let mut dnsperf = Daemon::spawn(dnsperf.stdout(report.reopen().unwrap()));
    let (checked, is_over) = (AtomicU32::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..NAMES).cycle().take(200_000).take_while(|_| !is_over.load(Relaxed)) {
                let wire = query(&a(&name(&format!("n{number}.plain.test"))), &[]);
                let ask = if number % 16 == 0 {
                    exchange_tcp
                } else {
                    |at: &str, wire: &[u8]| exchange(at, wire)
                };
                let want = format!("10.0.{}.{}", number / 256, number % 256);
                assert_eq!(data(&ask(proxy.listener("dns"), &wire)), [want]);
                checked.fetch_add(1, Relaxed);
            }
        });
        let go_on = |node: &Daemon, is_up: u64| {
            let series = format!("node_up{{node=\"{}\"}}", node.address());
            wait_until("the proxy notices", || metric(&proxy, &series) == is_up);
            let target = checked.load(Relaxed) + NAMES;
            wait_until("more answers are checked", || checked.load(Relaxed) >= target);
        };
        go_on(&tier.nodes[0], 1);
        tier.kill(0);
        go_on(&tier.nodes[0], 0);
        tier.freeze(1);
        go_on(&tier.nodes[1], 0);
        tier.restart(0);
        go_on(&tier.nodes[0], 1);
        tier.thaw(1);
        go_on(&tier.nodes[1], 1);
        is_over.store(true, Relaxed);
    });

    // A lost query shows only after dnsperf's timeout.
    thread::sleep(Duration::from_secs(6));
    dnsperf.stop(Signal::INT);
    let words =
        fs::read_to_string(&report).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        words.contains("Queries lost: 0 ") && words.contains("(100.00%) Average packet"),
        "{words}"
    );
    assert!(words.contains("Response codes: NOERROR") && !words.contains("SERVFAIL"), "{words}");
    assert!(outcomes(&proxy, "hit") > 0);
}
