//! The shipped `--on-purge` scripts leave nothing old in a resolver.

use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::thread;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::RData;
use pith_protocol::dns::rtype;
use pith_tests::resolvers::{Kind, Nsd, Resolver, Unbound, ask};
use pith_tests::{Daemon, wait_until};

use crate::sidecar;

/// More than Knot Resolver removes in one step.
const FILLERS: u32 = 1100;

/// Each resolver as it comes, and with each setting that changes what a flush must do.
const SETUPS: [(Kind, &str); 8] = [
    (Kind::Bind, ""),
    (Kind::Bind, "stale-cache-enable yes; stale-answer-enable yes; stale-answer-client-timeout 0;"),
    (Kind::Knot, ""),
    (Kind::Recursor, ""),
    (Kind::Recursor, "disable-packetcache=yes"),
    (Kind::Unbound, ""),
    (Kind::Unbound, "serve-expired: yes\nserve-expired-client-timeout: 0"),
    (Kind::Unbound, "serve-expired: yes\nserve-expired-client-timeout: 0\nserve-expired-ttl: 0"),
];

/// Each zone's records in one version, which is the last byte of every address. `bornN` exists from
/// version N on.
fn records(version: u8) -> String {
    let mut text = format!(
        "host A 192.0.2.{version}
host TXT {version}
*.many A 192.0.2.{version}
\\045odd\\032\\036\\039 A 192.0.2.{version}
born{version} A 192.0.2.{version}
"
    );
    for zone in ["plain", "signed"] {
        text += &format!("to-{zone} CNAME host.{zone}.test.\n");
        text.extend((1..10).map(|n| format!("to-{zone}-born{n} CNAME born{n}.{zone}.test.\n")));
    }
    text
}

/// The version that a reply shows, or 0 for NXDOMAIN.
fn version_in(reply: &Message) -> u8 {
    let version = reply.answers.iter().find_map(|record| match &record.data {
        RData::A(address) => Some(address.0.octets()[3]),
        RData::TXT(text) => text.to_string().parse().ok(),
        _ => None,
    });
    let is_denial = reply.metadata.response_code == ResponseCode::NXDomain;
    version.or(is_denial.then_some(0)).unwrap_or_else(|| panic!("{reply}"))
}

#[test]
#[ignore = "needs nsd, ldns and the four resolvers"]
fn each_script_flushes_all_that_a_purge_covers() {
    let odd = r"\045odd\032\036\039.plain.test.";
    let a = |name: &str| (name.to_owned(), rtype::A);
    let host = |zone: &str, other: &str| {
        let name = format!("host.{zone}.test");
        vec![a(&name), (name, rtype::TXT), a(&format!("to-{zone}.{other}.test"))]
    };
    let born = |n, zone: &str, other: &str| {
        vec![a(&format!("born{n}.{zone}.test")), a(&format!("to-{zone}-born{n}.{other}.test"))]
    };
    let fillers: Vec<_> = (0..FILLERS).map(|n| a(&format!("n{n}.many.plain.test"))).collect();
    let purges: [(&[&str], Vec<_>); 6] = [
        (&["name", "host.plain.test."], host("plain", "signed")),
        (&["name", "born3.plain.test."], born(3, "plain", "signed")),
        (&["name", odd], vec![a(odd)]),
        (&["zone", "signed.test."], [host("signed", "plain"), born(5, "signed", "plain")].concat()),
        (
            &["zone", "plain.test."],
            [host("plain", "signed"), born(6, "plain", "signed"), fillers].concat(),
        ),
        (&["all"], [host("plain", "signed"), host("signed", "plain")].concat()),
    ];

    let mut nsd = Nsd::with_records(&records(1));
    let resolvers = SETUPS.map(|(kind, lines)| Resolver::with_config(kind, &nsd, lines));
    let mut stale = Vec::new();
    for ((args, questions), version) in purges.iter().zip(2..) {
        let outdated = |resolver: &Resolver| {
            let is_old =
                |(name, qtype): &&(String, u16)| version_in(&resolver.ask(name, *qtype)) != version;
            questions.iter().filter(is_old).cloned().collect::<Vec<_>>()
        };
        resolvers.iter().for_each(|resolver| drop(outdated(resolver)));
        nsd.change_records(&records(version));
        for (resolver, setup) in resolvers.iter().zip(SETUPS) {
            assert!(!outdated(resolver).is_empty(), "{setup:?} has cached nothing for {args:?}");
            resolver.flush(args).success();
            stale.extend(
                outdated(resolver).iter().take(5).map(|old| format!("{setup:?} {args:?} {old:?}")),
            );
        }
    }
    assert!(stale.is_empty(), "{stale:#?}");
}

#[test]
#[ignore = "needs nsd, ldns and the four resolvers"]
fn a_script_fails_when_its_resolver_is_not_flushed() {
    let nsd = Nsd::start();
    for kind in Kind::ALL {
        let mut resolver = Resolver::start(kind, &nsd);
        for args in [&[][..], &["zone"], &["all", "plain.test."], &["tree", "plain.test."]] {
            assert_eq!(resolver.flush(args).code, Some(2), "{kind:?} {args:?}");
        }
        resolver.daemon.stop(rustix::process::Signal::KILL);
        assert_ne!(resolver.flush(&["zone", "plain.test."]).code, Some(0), "{kind:?}");
    }
}

#[test]
#[ignore = "needs nsd, ldns, Unbound and PowerDNS Recursor"]
fn a_flush_reaches_the_answers_for_client_subnets() {
    let nsd = Nsd::start().tailored();
    for kind in [Kind::Recursor, Kind::Unbound] {
        let resolver = Resolver::with_config(kind, &nsd, kind.subnet_config());
        let answer = || resolver.ask("changing.cdn.plain.test", rtype::A).answers.remove(0).data;
        let cached = answer();
        assert_eq!(answer(), cached, "{kind:?}");
        resolver.flush(&["zone", "plain.test."]).success();
        assert_ne!(answer(), cached, "{kind:?}");
    }
}

/// Asks each front in turn for a name in `plain.test` and an alias to it, while `version` is not 0.
/// `streak` counts the rounds since the last answer that was not of that version.
fn keep_asking(fronts: &[SocketAddr], version: &AtomicU8, streak: &AtomicU32) {
    for _ in 0..100_000 {
        let wanted @ 1.. = version.load(SeqCst) else { return };
        let is_current =
            |name| fronts.iter().all(|&front| version_in(&ask(front, name, rtype::A)) == wanted);
        if ["host.plain.test", "to-plain.signed.test"].map(is_current) == [true; 2] {
            streak.fetch_add(1, SeqCst);
        } else {
            streak.store(0, SeqCst);
        }
    }
}

/// Changes the zones and purges, several times. An old answer that any level keeps, or takes back
/// from another, lives for 300 s, and so ends every streak.
fn purge_under_load(nsd: &mut Nsd, node: &Daemon, fronts: &[SocketAddr]) {
    let (version, streak) = (AtomicU8::new(1), AtomicU32::new(0));
    let settle = || wait_until("only new answers are given", || streak.load(SeqCst) >= 200);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| keep_asking(fronts, &version, &streak));
        }
        let purging = scope.spawn(|| {
            settle();
            for target in ["--zone=plain.test", "--name=host.plain.test", "--all"] {
                let next = version.load(SeqCst) + 1;
                nsd.change_records(&records(next));
                version.store(next, SeqCst);
                wait_until("the old answer is seen to be cached", || streak.load(SeqCst) < 200);
                node.pith(["purge", target]).success();
                settle();
            }
        });
        let outcome = purging.join();
        version.store(0, SeqCst);
        outcome.unwrap();
    });
}

#[test]
#[ignore = "needs nsd, ldns and the four resolvers"]
fn one_purge_clears_the_tier_the_sidecars_and_their_resolvers_under_load() {
    for kind in Kind::ALL {
        let (mut nsd, node) = (Nsd::with_records(&records(1)), Daemon::pithd(&[]));
        let resolvers = [0; 2].map(|_| Resolver::start(kind, &nsd));
        let sidecars = resolvers.each_ref().map(|resolver| {
            let mut command = sidecar::before(resolver.address(), &node);
            command.arg("--on-purge").arg(kind.on_purge());
            Daemon::start(command.envs([resolver.control_variable()]))
        });
        purge_under_load(&mut nsd, &node, &sidecars.each_ref().map(sidecar::address));
    }
}

#[test]
#[ignore = "needs nsd, ldns and Unbound"]
fn one_purge_clears_the_tier_and_the_unbounds_that_share_it_under_load() {
    let (mut nsd, node) = (Nsd::with_records(&records(1)), Daemon::pithd(&[]));
    let directory = tempfile::tempdir().unwrap();
    let fleet = ["first", "second"].map(|name| {
        // Unbound needs its sidecar's socket to start, and the sidecar its Unbound's control socket.
        let [socket, link] =
            ["sock", "conf"].map(|end| directory.path().join(name).with_extension(end));
        let mut command = sidecar::command(&node);
        command.arg("--redis-listen").arg(&socket).arg("--on-purge").arg(Kind::Unbound.on_purge());
        command.env("UNBOUND_CONTROL", format!("unbound-control -c {}", link.display()));
        let sidecar = Daemon::start(&mut command);
        let unbound = Unbound::with_cachedb(&nsd, socket.to_str().unwrap(), "");
        symlink(unbound.config_file(), link).unwrap();
        (unbound, sidecar)
    });
    purge_under_load(&mut nsd, &node, &fleet.each_ref().map(|(unbound, _)| unbound.address()));
    assert!(node.stat("redis_hits") > 0);
}
