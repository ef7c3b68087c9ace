//! `pith top`, and the samples that it counts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread;
use std::time::Duration;

use pith_client::Watch;
use pith_protocol::dns::rtype;
use pith_protocol::{GetOptions, Key, RedisKey, Reply, Request, Value};
use pith_tests::messages::{answer, name};
use pith_tests::raw::{Raw, encode};
use pith_tests::{Daemon, Finished, binary, run, wait_until};
use rustix::process::Signal;
use serde_json::Value as Json;
use tempfile::NamedTempFile;

use crate::support::{Tier, nxdomain, unbound_value};

/// Runs the commands side by side, and repeats `traffic` until they have all ended.
fn during<const N: usize>(commands: [Command; N], mut traffic: impl FnMut(u32)) -> [Finished; N] {
    thread::scope(|scope| {
        let running = commands.map(|mut command| scope.spawn(move || run(&mut command)));
        (0..).take_while(|_| running.iter().any(|it| !it.is_finished())).for_each(&mut traffic);
        running.map(|running| running.join().unwrap())
    })
}

/// A hundred new names: one in `flood.co.uk`, 3 in each of 15 other zones, and the rest in a zone each.
fn new_names(round: u32) -> impl Iterator<Item = String> {
    (0..100).map(move |number| match number {
        0 => format!("r{round}.x.flood.co.uk"),
        1..=45 => format!("r{round}n{number}.busy{}.com", number % 15),
        _ => format!("www.r{round}n{number}.net"),
    })
}

fn look_up(raw: &mut Raw, names: impl Iterator<Item = String>) {
    let get = |text: String| {
        let (name, options) = (name(&text), GetOptions::default());
        encode(&Request::Get { key: Key::new(name.as_name(), rtype::A), options }, 1)
    };
    let requests = Vec::from_iter(names.map(get));
    raw.send(&requests.concat());
    requests.iter().for_each(|_| assert!(matches!(raw.receive().1, Reply::Lookup(_))));
}

fn share(report: &Json, measure: &str, table: &str, name: &str) -> f64 {
    let row = report[measure][table].as_array().unwrap().iter().find(|row| row["name"] == name);
    row.unwrap_or_else(|| panic!("no {name} in {report:#}"))["share"].as_f64().unwrap()
}

#[test]
fn two_watchers_each_name_a_zone_with_one_percent_of_the_misses() {
    let tier = Tier::start(&["--metrics-listen", "127.0.0.1:0", "--log-level", "debug"]);
    let (mut raws, hot) = (tier.servers().map(|node| Raw::connect(node, 0)), name("www.hot.test"));
    let key = Key::new(hot.as_name(), rtype::A);
    let (generation, message) = (Default::default(), &answer(&key, 600, &[192, 0, 2, 1]));
    raws.iter_mut().for_each(|raw| _ = raw.ask(&Request::Put { key, generation, message }));

    let args = ["top", "--duration", "4s", "--json"];
    let [json, text] = during([tier.command(&args), tier.command(&args[..3])], |round| {
        let hits = std::iter::repeat_n("WWW.Hot.test".into(), 300);
        look_up(&mut raws[round as usize % 2], new_names(round).chain(hits));
    });
    let (report, text) = (json.json(), text.success());
    assert!((0.005..0.016).contains(&share(&report, "misses", "domains", "flood.co.uk.")));
    assert!((0.65..0.85).contains(&share(&report, "lookups", "names", "www.hot.test.")));
    assert!(report["nodes"].as_array().unwrap().iter().all(|node| node["lookups"] != 0));
    assert!(text.split("misses  share").last().unwrap().contains("%  flood.co.uk."), "{text}");

    for node in &tier.nodes {
        let mut scrape = TcpStream::connect(node.listener("metrics")).unwrap();
        scrape.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let said = std::io::read_to_string(scrape).unwrap() + &node.log();
        assert!(said.contains("pith_lookups") && !said.contains("flood"), "{said}");
    }
}

#[test]
fn a_redis_miss_is_named_by_the_set_that_follows_it() {
    let tier = Tier::start(&[]);
    let mut redis = BufReader::new(TcpStream::connect(tier.nodes[0].listener("redis")).unwrap());
    let [top] = during([tier.command(&["top", "--duration", "4s", "--json"])], |round| {
        let mut commands = Vec::new();
        for (number, text) in new_names(round).enumerate() {
            let (name, key) = (name(&text), format!("{round:032X}{number:032X}"));
            let question = Key::new(name.as_name(), rtype::A);
            let wire =
                if number <= 1 { nxdomain(&question) } else { answer(&question, 600, &[0; 4]) };
            let value = unbound_value(&wire, 600);
            write!(commands, "GET {key}\r\n*3\r\n$3\r\nSET\r\n$64\r\n{key}\r\n").unwrap();
            write!(commands, "${}\r\n", value.len()).unwrap();
            commands.extend([&value[..], b"\r\n"].concat());
        }
        redis.get_mut().write_all(&commands).unwrap();
        let replies = Vec::from_iter(redis.by_ref().lines().take(200).map(Result::unwrap));
        assert_eq!(replies, ["$-1", "+OK"].repeat(100));
    });
    let report = top.json();
    assert!((0.005..0.016).contains(&share(&report, "misses", "domains", "flood.co.uk.")));
    assert!((0.3..0.7).contains(&share(&report, "negative", "domains", "flood.co.uk.")));
}

/// The summed weights by event and name, once each node has sampled a lookup of `end.test`.
async fn events_until_end(tier: &Tier, watch: &mut Watch) -> BTreeMap<String, u32> {
    for node in tier.servers() {
        look_up(&mut Raw::connect(node, 0), ["end.test".into()].into_iter());
    }
    let mut events = BTreeMap::new();
    while events.get("Miss end.test.") != Some(&2) {
        for sample in watch.next().await.unwrap().result.unwrap().iter() {
            let name = sample.name.map(|name| name.to_string()).unwrap_or_default();
            *events.entry(format!("{:?} {name}", sample.event)).or_default() += sample.weight;
        }
    }
    events.remove("Miss end.test.");
    events
}

#[tokio::test]
async fn a_lookup_and_its_answer_count_once_although_they_reach_both_homes() {
    let tier = Tier::start(&[]);
    let (client, [native, redis]) = (tier.client(2).await, ["a.test", "r.test"].map(name));
    let (mut watch, mut started) = (client.watch(None), BTreeSet::new());
    while started.len() < 2 {
        started.insert(watch.next().await.unwrap().node);
    }

    let key = Key::new(native.as_name(), rtype::A);
    assert_eq!(client.get(&key).await, Ok(None));
    client.put(&key, &nxdomain(&key)).await.unwrap();
    assert!(client.get(&key).await.unwrap().is_some());
    let key = RedisKey { database: 0, bytes: b"hash" };
    let value = unbound_value(&nxdomain(&Key::new(redis.as_name(), rtype::A)), 600);
    assert_eq!(client.get_value(key).await, Ok(None));
    client
        .set_value(key, Value { bytes: &value, seconds_left: None }, client.purge_mark())
        .unwrap();
    client.flush().await;
    assert!(client.get_value(key).await.unwrap().is_some());
    client.flush().await;

    let want = [
        "Miss a.test.",
        "NegativeFill a.test.",
        "NegativeHit a.test.",
        "Miss ",
        "MissNamed r.test.",
        "NegativeFill r.test.",
        "NegativeHit r.test.",
    ];
    let want = BTreeMap::from(want.map(|event| (event.into(), 1)));
    assert_eq!(events_until_end(&tier, &mut watch).await, want);
}

#[test]
fn a_node_stops_sampling_by_itself_when_its_watcher_goes_quiet() {
    let server = Daemon::pithd(&[]);
    let mut raw = Raw::connect(server.address(), 0);
    let mut cursor = 0;
    let mut pause = Duration::from_secs(2);
    // Any request to see whether it has stopped would start it again, so each try waits longer.
    wait_until("a lookup goes unsampled", || {
        let Reply::Samples(page) = raw.ask(&Request::Watch { cursor: 0 }) else { panic!() };
        (cursor, pause) = (page.cursor, pause * 2);
        thread::sleep(pause);
        look_up(&mut raw, ["late.test".into()].into_iter());
        let Reply::Samples(page) = raw.ask(&Request::Watch { cursor }) else { panic!() };
        page.samples.is_empty() && page.has_gap
    });
}

#[test]
fn a_frozen_node_fails_the_report_but_the_other_is_counted() {
    let tier = Tier::start(&[]);
    let mut raw = Raw::connect(tier.nodes[0].address(), 0);
    tier.nodes[1].freeze();
    let command = tier.command(&["top", "--duration", "1s", "--timeout", "2s"]);
    let [top] = during([command], |_| look_up(&mut raw, ["seen.test".into()].into_iter()));
    assert!(top.code == Some(2) && top.stderr.contains(tier.nodes[1].address()), "{top:?}");
    assert!(top.stdout.contains("100.0%  seen.test."), "{top:?}");
}

#[test]
fn a_report_ends_at_once_when_no_node_answers() {
    let mut server = Daemon::pithd(&[]);
    server.stop(Signal::KILL);
    let top = server.pith(["top", "--duration", "1h"]);
    assert!(top.code == Some(2) && top.stderr.contains(server.address()), "{top:?}");
}

#[test]
fn names_go_only_to_a_caller_with_the_token() {
    let token = NamedTempFile::new().unwrap();
    fs::write(&token, "sesame").unwrap();
    let token = ["--token-file", token.path().to_str().unwrap()];
    let server = Daemon::pithd(&token);
    for command in [["top", "--duration", "100ms"], ["list", "--zone", "."]] {
        let refused = server.pith(command);
        assert!(refused.code == Some(2) && refused.stderr.contains("token"), "{refused:?}");
        server.pith(command.iter().chain(&token)).success();
    }
}

#[test]
fn on_a_terminal_it_redraws_within_the_screen_and_names_stay_text() {
    let (server, screen) = (Daemon::pithd(&[]), NamedTempFile::new().unwrap());
    let top = format!("exec {:?} top --server {}", binary("pith"), server.address());
    let mut script = Command::new("script");
    script.args(["--quiet", "--command", &top, "/dev/null"]).stdout(screen.reopen().unwrap());
    let (mut terminal, mut raw) = (Daemon::spawn(&mut script), Raw::connect(server.address(), 0));
    let mut frames = Vec::new();
    wait_until("two frames show the name", || {
        let hostile = format!(r"{}.\027[5m\013.test", "long".repeat(15));
        look_up(&mut raw, std::iter::repeat_n(hostile, 20).chain(new_names(0)));
        let shown = String::from_utf8_lossy(&fs::read(&screen).unwrap()).into_owned();
        frames = shown.split("\r\x1B[2J\r\x1B[H").map(str::to_owned).collect();
        frames.pop();
        frames.iter().filter(|frame| frame.contains(r"long.\027[5m\013.test.")).count() >= 2
    });
    terminal.stop(Signal::TERM);
    for frame in frames {
        assert!(!frame.contains('\x1B') && frame.lines().count() <= 24, "{frame:?}");
        assert!(frame.lines().all(|line| line.chars().count() <= 80), "{frame}");
    }
}
