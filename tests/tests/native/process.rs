//! `pithd` as a process: allocators, pinning, limits and signals.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use pith_client::Client;
use pith_protocol::{Hello, Key, Reply, Request};
use pith_tests::messages::{answer, name};
use pith_tests::raw::{Raw, encode, figures};
use pith_tests::{Daemon, binary, run, wait_until};
use rustix::process::Signal;

/// Stores this many MiB, in entries of 1 KiB.
pub async fn write(client: &Client, mebibytes: u32) {
    let name = name("a.test");
    let key = Key::new(name.as_name(), 999);
    let wire = answer(&key, 600, &[7; 1000]);
    let entries: Vec<_> =
        (0..mebibytes << 10).map(|namespace| (Key { namespace, ..key }, &wire[..])).collect();
    assert!(client.put_many(&entries).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn the_chosen_allocator_serves_the_allocations_and_the_limit_holds() {
    for allocator in ["mimalloc", "jemalloc", "system"] {
        // A debug build's code takes more memory than a release build's, so it is left out below.
        let server = Daemon::pithd(&["--allocator", allocator]);
        let before = server.stat("allocator_allocated_bytes");
        write(&server.client().await, 200).await;
        let stats = server.pith(["stats", "--json"]).json();
        assert_eq!(stats["allocator"], allocator);
        // The figure is the named allocator's own, so it grows only if that one gave the memory.
        // mimalloc counts what it has committed, some of which it had before.
        let grown = stats["allocator_allocated_bytes"].as_u64().unwrap() - before;
        assert!(grown > 20 << 20, "{allocator} handed out {grown} bytes");
        assert!(stats["evictions"].as_u64().unwrap() > 100_000);

        let heap = server.memory("RssAnon");
        assert!(heap < 62 << 20, "{allocator} holds {heap} bytes");
    }
}

#[test]
fn flags_come_before_variables_and_those_before_the_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{FEFF}# pithd\r\n\r\nallocator = \"System\"\r\nMax_Connections = 77\r\nshards = 4\r\nmemory = \"80MiB\"\r\n";
    fs::write(&file, text).unwrap();
    let server = Daemon::pithd(&["--config", file.path().to_str().unwrap(), "--shards", "1"]);
    let stats = server.pith(["stats", "--json"]).json();
    assert_eq!(stats["allocator"], "system");
    assert_eq!(
        ["connection_limit", "shards", "memory_limit_bytes"]
            .map(|name| stats[name].as_u64().unwrap()),
        [77, 1, 64 << 20]
    );
}

#[test]
fn each_shard_has_a_thread_pinned_to_its_cpu() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<String> =
        (0..1024).filter(|&cpu| allowed.is_set(cpu)).take(2).map(|cpu| cpu.to_string()).collect();
    let server = Daemon::pithd(&["--cpus", &cpus.join(","), "--shards", "3"]);
    let mut pinned = Vec::new();
    for thread in fs::read_dir(format!("/proc/{}/task", server.id())).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        let field = |label| {
            status.lines().find_map(|line| line.strip_prefix(label)).unwrap().trim().to_owned()
        };
        pinned.extend(
            field("Name:")
                .starts_with("shard-")
                .then(|| (field("Name:"), field("Cpus_allowed_list:"))),
        );
    }
    pinned.sort();
    assert_eq!(
        pinned,
        [0, 1, 2].map(|shard| (format!("shard-{shard}"), cpus[shard % cpus.len()].clone()))
    );
}

#[test]
fn it_stops_cleanly_on_either_signal() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut server = Daemon::pithd(&[]);
        let mut connection = Raw::connect(server.address(), 1);
        assert!(server.stop(signal).success());
        assert!(connection.is_closed());
    }
}

#[tokio::test]
async fn a_client_makes_do_with_the_connections_that_there_is_room_for() {
    let server = Daemon::pithd(&["--max-connections", "1"]);
    let (client, names) =
        (server.client().await, [0, 1, 2, 3, 4, 5, 6, 7].map(|n| name(&format!("n{n}.test"))));
    let keys = names.each_ref().map(|name| Key::new(name.as_name(), 1));
    assert_eq!(client.get_many(&keys).await, vec![Ok(None); keys.len()]);
}

#[test]
fn running_out_of_file_descriptors_does_not_stop_it() {
    let mut command = Command::new("sh");
    command
        .args(["-c", "ulimit -n 40 && exec \"$0\" --listen 127.0.0.1:0 --shards 1 --memory 64MiB"])
        .arg(binary("pithd"));
    let server = Daemon::start(&mut command);
    let mut first = Raw::connect(server.address(), 0);
    assert_eq!(first.ask(&Request::Ping), Reply::Done);
    let crowd = [(); 60].map(|()| Raw::dial(server.address()));
    wait_until("it runs out", || server.log().contains("Too many open files"));
    assert_eq!(first.ask(&Request::Ping), Reply::Done);
    drop(crowd);
    wait_until("it accepts again", || server.pith(["ping"]).code == Some(0));
}

/// `pithd` with its two arguments, under a shell that gives it what `redirected` says.
fn under_bash(redirected: &str, args: [&str; 2]) -> Daemon {
    let script = format!(r#"exec "$0" --listen 127.0.0.1:0 --shards 1 "$@" {redirected}"#);
    Daemon::start(Command::new("bash").args(["-c", &script]).arg(binary("pithd")).args(args))
}

#[test]
fn a_piped_config_holds_under_each_allocator() {
    for allocator in ["mimalloc", "jemalloc", "system"] {
        let server =
            under_bash("--config <(echo max-connections = 77)", ["--allocator", allocator]);
        assert_eq!(server.stat("connection_limit"), 77);
    }
}

#[test]
fn a_log_that_cannot_be_written_stops_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let snapshot = directory.path().join("snapshot");
    let mut server = under_bash("2>/dev/full", ["--snapshot", snapshot.to_str().unwrap()]);
    assert!(server.stop(Signal::TERM).success() && snapshot.exists());
}

#[test]
fn check_tests_the_settings_beside_a_running_server_and_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let [snapshot, notes] =
        ["snapshot", "notes"].map(|name| directory.path().join(name).display().to_string());
    fs::write(&notes, "my\nown\nnotes").unwrap();
    let server = Daemon::pithd(&["--snapshot", &snapshot]);
    let check = |args: &[&str]| run(Daemon::pithd_command(&["--check"]).args(args));
    let report = check(&["--listen", server.address(), "--snapshot", &snapshot]).success();
    assert!(report.contains("valid") && !fs::exists(&snapshot).unwrap(), "{report}");
    for (args, cause) in [
        (["--snapshot", &notes], "not a pith snapshot"),
        (["--snapshot", "/nonexistent/snapshot"], "/nonexistent"),
        (["--token-file", &notes], "holds 3 secrets"),
        (["--unbound-secret-file", &notes], "one line"),
        (["--memory", "1MiB"], "too small"),
        (["--redis-tls", "--trusted-network"], "--tls-cert"),
    ] {
        let finished = check(&args);
        assert!(finished.code == Some(1) && finished.stderr.contains(cause), "{finished:?}");
    }
}

#[test]
fn the_native_protocol_is_served_on_a_unix_socket_whose_file_goes_with_the_server() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("native.sock");
    let mut server = Daemon::pithd(&["--listen", path.to_str().unwrap(), "--shards", "1"]);
    let mut socket = UnixStream::connect(&path).unwrap();
    let hello = Request::Hello(Hello { shard: 0, token: b"" });
    socket.write_all(&[encode(&hello, 1), encode(&Request::Ping, 2)].concat()).unwrap();
    let mut wanted = Vec::new();
    Reply::Welcome { shards: 1, shard: 0 }.write(1, &mut wanted);
    Reply::Done.write(2, &mut wanted);
    let mut replies = vec![0; wanted.len()];
    socket.read_exact(&mut replies).unwrap();
    assert_eq!(replies, wanted);
    assert!(server.stop(Signal::TERM).success() && !path.exists());
}

#[test]
fn a_core_polls_only_while_requests_keep_coming() {
    let server = Daemon::pithd(&["--shards", "1", "--busy-poll", "10ms"]);
    let mut connection = Raw::connect(server.address(), 0);
    let before = figures(&server)["cpu_micros"];
    (0..100).for_each(|_| assert_eq!(connection.ask(&Request::Ping), Reply::Done));
    let is_asleep = |thread: std::io::Result<fs::DirEntry>| {
        let status = fs::read_to_string(thread.unwrap().path().join("status"));
        !status.unwrap_or_default().contains("(running)")
    };
    wait_until("every thread sleeps", || {
        fs::read_dir(format!("/proc/{}/task", server.id())).unwrap().all(is_asleep)
    });
    let quiet = figures(&server)["cpu_micros"];
    std::thread::sleep(std::time::Duration::from_secs(1));
    let spent = [quiet - before, figures(&server)["cpu_micros"] - quiet];
    assert!(spent[1] < 50_000, "microseconds of CPU while busy, and then idle: {spent:?}");
}
