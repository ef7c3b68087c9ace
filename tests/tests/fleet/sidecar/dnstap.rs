//! The sidecar's dnstap, as its readers see it.

use std::io::Write;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

use pith_tests::messages::name;
use pith_tests::resolvers::free_address;
use pith_tests::{Daemon, binary, run, wait_until};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::front::{a, addresses, exchange, exchange_tcp, metric, query};
use crate::tier::Tier;
use crate::upstream::Upstream;

/// Runs a sidecar for a miss, a hit, and a hit over TCP.
fn three_queries(destination: &str, is_logged: impl Fn(&Daemon) -> bool) {
    let (tier, upstream) = (Tier::new(1), Upstream::with_ttl(300));
    let mut proxy = tier.proxy(upstream.address, &["--dnstap", destination]);
    (0..2).for_each(|_| _ = addresses(&proxy, "a.test"));
    exchange_tcp(proxy.listener("dns"), &query(&a(&name("a.test")), &[]));
    wait_until("they are logged", || is_logged(&proxy));
    assert_eq!(metric(&proxy, "dnstap_dropped_total"), 0);
    assert!(proxy.stop(Signal::TERM).success());
}

fn text_of(path: &Path) -> String {
    path.to_str().unwrap().into()
}

#[test]
fn the_load_generator_reads_the_file_and_a_restart_keeps_the_earlier_one() {
    let directory = TempDir::new().unwrap();
    let [newer, older] = ["log", "log.1"].map(|name| directory.path().join(name));
    (0..2).for_each(|_| three_queries(&text_of(&newer), |_| true));
    for path in [newer, older] {
        let census =
            run(Command::new(binary("pith-loadgen")).args(["inspect", "--json"]).arg(path)).json();
        assert_eq!(census["lookups"], 3, "{census}");
    }
}

#[test]
fn a_collector_that_stops_reading_costs_frames_and_no_query() {
    let (directory, tier, upstream) =
        (TempDir::new().unwrap(), Tier::new(1), Upstream::with_ttl(300));
    let path = directory.path().join("collector");
    let listener = UnixListener::bind(&path).unwrap();
    let proxy = tier.proxy(upstream.address, &["--dnstap", &text_of(&path)]);
    let (mut collector, _) = listener.accept().unwrap();
    collector.write_all(&[0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 1]).unwrap();
    let padded = query(&a(&name("a.test")), &[&[0, 12, 4, 0][..], &[0; 1024]].concat());
    wait_until("frames are dropped", || {
        (0..200).for_each(|_| _ = exchange(proxy.listener("dns"), &padded));
        metric(&proxy, "dnstap_dropped_total") > 0
    });
}

#[test]
#[ignore = "needs dnstap"]
fn the_dnstap_program_reads_a_file_a_unix_socket_and_tcp() {
    let directory = TempDir::new().unwrap();
    let [file, socket, output] =
        ["log", "collector.sock", "output"].map(|it| directory.path().join(it));
    let assert_logged = |text: &str| {
        for (event, transport, count) in
            [("CQ", "UDP", 2), ("CR", "UDP", 2), ("CQ", "TCP", 1), ("CR", "TCP", 1)]
        {
            let start = format!(" {event} 127.0.0.1 {transport} ");
            let lines = text.lines().filter(|line| line.contains(&start));
            assert_eq!(
                lines.filter(|line| line.ends_with("\"a.test.\" IN A")).count(),
                count,
                "{text}"
            );
        }
    };
    three_queries(&text_of(&file), |_| true);
    assert_logged(&run(Command::new("dnstap").args(["-q", "-r"]).arg(file)).success());

    for (flag, destination) in [("-u", text_of(&socket)), ("-l", free_address().to_string())] {
        let mut collector = Command::new("dnstap");
        let _collector =
            Daemon::spawn(collector.args(["-q", flag, &destination, "-w"]).arg(&output));
        wait_until("it listens", || match flag {
            "-u" => socket.exists(),
            _ => std::net::TcpStream::connect(&destination).is_ok(),
        });
        let logged = || std::fs::read_to_string(&output).unwrap_or_default();
        three_queries(&destination, |_| logged().lines().count() == 6);
        assert_logged(&logged());
    }
}
