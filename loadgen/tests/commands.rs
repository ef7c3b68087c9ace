//! The commands, run as a user runs them, against real servers.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pith_loadgen::dialect::Native;
use pith_loadgen::driver::{Action, Driver, Endpoint, Order, Pace, Plan, Pool, Shape};
use pith_loadgen::process::{self, Process};
use pith_loadgen::traffic::{Answers, Mix, Model};
use pith_protocol::frame::{Frame, MAX_REQUEST};
use pith_protocol::{GetOptions, Lookup, NodeInfo, Reply, Request, message_file};
use serde_json::Value;

const SHORT_RUN: &str = "--entries 2000 --duration 200ms --warmup 0s";

fn loadgen(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pith-loadgen"));
    command.args(arguments.split_whitespace());
    command
}

#[track_caller]
fn json(command: &mut Command) -> Value {
    let Output { status, stdout, stderr } = command.arg("--json").output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    serde_json::from_slice(&stdout).unwrap()
}

#[track_caller]
fn assert_fails(command: &mut Command, want: &str) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&stderr);
    assert!(!status.success() && stdout.is_empty() && stderr.contains(want), "{status}: {stderr}");
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// A pithd, and its address.
fn pithd(command: &mut Command) -> (Process, String) {
    let command = command.args(["--listen", "127.0.0.1:0", "--memory", "64MiB"]);
    let mut process = Process::spawn(command.stdout(Stdio::piped()), None).unwrap();
    let address = process.first_line().unwrap().trim().replace("ready native=", "");
    (process, address)
}

#[test]
fn run_stores_every_entry_and_hits_each_time_on_any_shape() {
    for shape in ["", "--shards 3", "--shards 3 --connections 2 --depth 1", "--depth 4096"] {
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
    let run = json(&mut loadgen(&format!("run --mix flood {SHORT_RUN}")));
    assert_eq!(run["fill"]["stored"], 2000);
    assert_eq!(run["lookups"]["stored"], run["lookups"]["misses"]);
    assert!((0.4..0.55).contains(&number(&run["lookups"]["hit_ratio"])), "{run}");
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
fn compare_says_when_a_sample_is_too_small() {
    let compare =
        json(&mut loadgen("compare --targets pith --rows memory,put --entries 9 --rounds 1"));
    let warnings = compare["warnings"].to_string();
    assert!(warnings.contains("memory, pith: too few"), "{warnings}");
    assert!(warnings.contains("put, pith: too few"), "{warnings}");
}

#[test]
fn a_running_server_is_given_no_invented_answer_in_namespace_0() {
    let (_server, address) = pithd(&mut loadgen("pithd --shards 2"));
    let run = json(&mut loadgen(&format!("run --mix cloudflare {SHORT_RUN} --server {address}")));
    assert_eq!(run["lookups"]["hit_ratio"], 1.0);
    let (mut link, _) = Endpoint::native(address.parse().unwrap()).connect(0).unwrap();
    let mut scratch = Vec::new();
    let mut key = Model::new(Mix::Cloudflare, 1).entry(0, &mut scratch).key;
    for (namespace, is_held) in [(0, false), (number(&run["namespace"]) as u32, true)] {
        key.namespace = namespace;
        let hit = link.ask(Request::Get { key, options: GetOptions::default() }, |reply| {
            Some(matches!(reply, Reply::Lookup(Lookup { answer: Some(_), .. })))
        });
        assert_eq!(hit.unwrap(), is_held);
    }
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

#[test]
fn the_child_server_never_outlives_the_tool() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let scratch = tempfile::tempdir().unwrap();
        // Tests that a script runs in the background inherit an ignored SIGINT.
        let mut tool = Command::new("env")
            .args(["--default-signal=INT", env!("CARGO_BIN_EXE_pith-loadgen")])
            .args("run --entries 100 --rate 10 --duration 60s".split(' '))
            .env("TMPDIR", scratch.path())
            .spawn()
            .unwrap();
        let children = format!("/proc/{0}/task/{0}/children", tool.id());
        let child: u32 = wait_for(|| std::fs::read_to_string(&children).ok()?.trim().parse().ok());
        kill(Pid::from_raw(tool.id() as i32), signal).unwrap();
        assert!(!tool.wait().unwrap().success());
        wait_for(|| process::memory_of(child).err());
    }
}

#[track_caller]
fn wait_for<T>(look: impl Fn() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(20);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "it did not happen");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// 300 distinct responses, three times over.
fn write_message_file(path: &Path) {
    let (answers, mut bytes) =
        (Answers::generate(Model::new(Mix::Cloudflare, 1), 300).unwrap(), Vec::new());
    (0..900).for_each(|number| message_file::write(answers.get(number % 300).response, &mut bytes));
    std::fs::write(path, bytes).unwrap();
}

#[test]
fn replay_and_size_miss_once_for_each_question() {
    let directory = tempfile::tempdir().unwrap();
    let (messages, list) = (directory.path().join("messages"), directory.path().join("list"));
    write_message_file(&messages);
    let lines = (0..900)
        .map(|line| format!("{}{}.test MX\n", ["host", "HOST"][line / 300 % 2], line % 300));
    std::fs::write(&list, lines.collect::<String>()).unwrap();
    for (file, synthesized) in [(&messages, 0), (&list, 900)] {
        let replay = json(loadgen("replay").arg(file));
        assert_eq!(
            (&replay["lookups"]["hits"], &replay["lookups"]["stored"]),
            (&600.into(), &300.into())
        );
        assert_eq!(replay["capture"]["synthesized"], synthesized);
        assert_eq!(json(loadgen("size --memory 4MiB").arg(file))["curve"][0]["hits"], 600);
        assert_eq!(json(loadgen("inspect").arg(file))["distinct_keys"], 300);
    }
    // At one lookup a second a question recurs after 300 s, when most of these TTLs are over.
    assert!(
        number(&json(loadgen("size --memory 4MiB --rate 1").arg(&list))["curve"][0]["hits"])
            < 400.0
    );
}

#[test]
fn more_memory_gives_more_hits() {
    let size = json(&mut loadgen(
        "size --mix cloudflare --entries 60000 --lookups 150000 --memory 4MiB,32MiB",
    ));
    let [small, large] = [0, 1].map(|point| &size["curve"][point]);
    assert!(number(&small["hit_ratio"]) < number(&large["hit_ratio"]), "{size}");
    assert!(number(&small["evictions"]) > 0.0 && large["evictions"] == 0, "{size}");
}

#[test]
fn the_page_is_self_contained_and_keeps_names_as_text() {
    let directory = tempfile::tempdir().unwrap();
    let (file, page) = (directory.path().join("<script>"), directory.path().join("page.html"));
    write_message_file(&file);
    json(loadgen(&format!("run {SHORT_RUN} --file")).arg(file).arg("--html").arg(&page));
    let page = std::fs::read_to_string(page).unwrap();
    assert_eq!(page.matches("<svg").count(), page.matches(" is better)").count());
    assert!(page.contains("&lt;script&gt;"));
    assert!(["<script", "src=", "href=", "url("].iter().all(|outside| !page.contains(outside)));
}

#[test]
fn ab_runs_each_allocator_and_calls_nothing_on_one_round() {
    let trial = json(&mut loadgen("ab --entries 2000 --rounds 1 --duration 200ms --memory 64MiB"));
    for allocator in ["jemalloc", "mimalloc", "system"] {
        let figure = |name: &str| number(&trial["allocators"][allocator][name]["median"]);
        assert!(
            figure("peak_bytes") >= figure("settled_bytes") && figure("settled_bytes") > 0.0,
            "{trial}"
        );
    }
    assert_eq!(trial["verdicts"], serde_json::json!({}));
}

#[test]
fn compare_names_the_peers_that_it_did_not_find() {
    let compare = json(
        loadgen("compare --entries 2000 --rounds 1 --duration 100ms --rows get").env("PATH", ""),
    );
    assert_eq!(compare["not_found"], serde_json::json!(["redis", "valkey", "memcached"]));
    assert!(
        number(&compare["rows"]["get"]["ratios"]["floor"]["operations_per_second"]["median"]) > 0.0
    );
    assert_fails(
        loadgen("compare --targets pith,redis").env("PATH", ""),
        "redis-server is not on the PATH",
    );
}

#[test]
#[ignore = "needs redis-server, valkey-server and memcached"]
fn compare_measures_every_row_on_every_peer() {
    let every_row = "memory,put,get,multi-get,miss,get-32,get-1000,round-trip,overwrite,resolve,evict,tail-quiet,tail-purge,tail-snapshot,tail-evict,tail-growth";
    let some = "memory,put,get,multi-get,round-trip";
    for (form, rows) in [("native", every_row), ("unbound", some), ("native --tls", some)] {
        let flags = "--entries 20000 --rounds 1 --duration 100ms --rate 2000 --evict-memory 24MiB";
        let compare = json(&mut loadgen(&format!("compare {flags} --form {form} --rows {rows}")));
        assert_eq!(compare["not_found"], serde_json::json!([]));
        for row in rows.split(',') {
            let standing = &compare["rows"][row];
            let [peer, headline] =
                ["best_peer", "headline"].map(|name| standing[name].as_str().unwrap());
            assert!(number(&standing["ratios"][peer][headline]["median"]) > 0.0, "{row}");
        }
        if rows == every_row {
            assert_eq!(
                number(&compare["rows"]["miss"]["targets"]["pith"]["hit_ratio"]["median"]),
                0.0
            );
        }
        for target in ["pith", "redis", "valkey", "memcached"] {
            let median = |row: &str, metric: &str| {
                number(&compare["rows"][row]["targets"][target][metric]["median"])
            };
            assert_eq!(
                (median("memory", "entries"), median("multi-get", "hit_ratio")),
                (20_000.0, 1.0),
                "{target}"
            );
        }
    }
}

#[test]
fn bad_flags_are_refused_with_their_cause() {
    for (arguments, want) in [
        ("run --entries 0", "--entries"),
        ("run --rate NaN", "--rate"),
        ("run --entries 10 --memory 1kB", "memory"),
        ("run --entries 10 --html /nonexistent/page.html", "cannot write /nonexistent/page.html"),
        ("run --entries 10 --server 127.0.0.1:port", "--server"),
        ("inspect /nonexistent", "cannot read /nonexistent"),
    ] {
        assert_fails(&mut loadgen(arguments), want);
    }
}
