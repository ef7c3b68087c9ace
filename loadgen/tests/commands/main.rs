//! The commands, run as a user runs them, against real servers.

mod compare;
mod files;
mod run;
mod tier;

use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pith_loadgen::driver::Endpoint;
use pith_loadgen::process::{self, Process};
use pith_protocol::{GetOptions, Key, Lookup, Reply, Request};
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

/// Whether the node at `address` has an answer for `key`.
fn holds(address: &str, key: Key<'_>) -> bool {
    let (mut link, _) = Endpoint::native(address.parse().unwrap()).connect(0).unwrap();
    let is_hit =
        |reply: Reply<'_>| Some(matches!(reply, Reply::Lookup(Lookup { answer: Some(_), .. })));
    link.ask(Request::Get { key, options: GetOptions::default() }, is_hit).unwrap()
}

#[test]
fn no_child_outlives_the_tool_and_only_sigkill_leaves_a_directory() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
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
        assert_eq!(
            scratch.path().read_dir().unwrap().count(),
            usize::from(signal == Signal::SIGKILL)
        );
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

#[test]
fn bad_flags_are_refused_with_their_cause() {
    for (arguments, want) in [
        ("run --entries 0", "--entries"),
        ("run --rate NaN", "--rate"),
        ("run --entries 10 --memory 1kB", "memory"),
        ("run --entries 10 --html /nonexistent/page.html", "cannot write /nonexistent/page.html"),
        ("run --entries 10 --server 127.0.0.1:port", "--server"),
        ("run --entries 10 --event kill", "no node would be left"),
        ("run --entries 10 --nodes 2 --event kill --event-at 1m", "less than --duration"),
        ("run --server 127.0.0.1:1 --event kill", "cannot be used with"),
        ("compare --form dns --rows put", "has no row put"),
        ("inspect /nonexistent", "cannot read /nonexistent"),
    ] {
        assert_fails(&mut loadgen(arguments), want);
    }
}
