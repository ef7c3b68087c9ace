//! Starts and stops the project's programs.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use pith_client::{Client, Config};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::binary;

/// Long enough for a debug build on a busy machine. Nothing waits this long when all is well.
const PATIENCE: Duration = Duration::from_secs(30);

/// A file of the corpus of real traffic.
pub fn corpus(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("PITH_CORPUS").expect("PITH_CORPUS names the corpus directory"))
        .join(name)
}

/// How long a soak runs: `PITH_SOAK_SECONDS`, or 15.
pub fn soak_seconds() -> u64 {
    let seconds = env::var("PITH_SOAK_SECONDS")
        .map_or(15, |text| text.parse().expect("PITH_SOAK_SECONDS is a whole number of seconds"));
    assert!(seconds >= 15, "PITH_SOAK_SECONDS must be at least 15, for everything to happen");
    seconds
}

/// Polls until `is_done`, and panics if that takes too long.
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Lets this process have at least so many files open.
pub fn allow_open_files(needed: usize) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    assert!(maximum.is_none_or(|files| files >= needed as u64), "`ulimit -Hn` is below {needed}");
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The standard output of a run that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.success()).unwrap()
    }
}

/// Runs a command to its end.
pub fn run(command: &mut Command) -> Finished {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Finished {
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// A running program, which is killed when this is dropped.
pub struct Daemon {
    child: Child,
    listeners: HashMap<String, String>,
    log: NamedTempFile,
}

impl Daemon {
    /// `pithd` on a free port, with two shards and 64 MiB unless `args` says otherwise.
    pub fn pithd(args: &[&str]) -> Self {
        Self::start(&mut Self::pithd_command(args))
    }

    pub fn pithd_command(args: &[&str]) -> Command {
        let mut command = Command::new(binary("pithd"));
        command
            .envs([("PITH_LISTEN", "127.0.0.1:0"), ("PITH_SHARDS", "2"), ("PITH_MEMORY", "64MiB")])
            .args(args);
        command
    }

    /// Starts one of the project's daemons, and waits for its `ready` line.
    pub fn start(command: &mut Command) -> Self {
        let mut daemon = Self::spawn(command.stdout(Stdio::piped()));
        let mut line = String::new();
        BufReader::new(daemon.child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert!(line.starts_with("ready"), "{command:?} did not start: {}", daemon.log());
        let pairs = line.split_whitespace().filter_map(|pair| pair.split_once('='));
        daemon.listeners = pairs.map(|(name, address)| (name.into(), address.into())).collect();
        daemon
    }

    /// Starts any program, without waiting for it.
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let child = command.stdin(Stdio::null()).stderr(log.reopen().unwrap()).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")),
            listeners: HashMap::new(),
            log,
        }
    }

    /// The address that the `ready` line gave for a listener.
    pub fn listener(&self, name: &str) -> &str {
        &self.listeners[name]
    }

    pub fn address(&self) -> &str {
        self.listener("native")
    }

    /// Runs the `pith` command against this server.
    pub fn pith(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Finished {
        run(Command::new(binary("pith"))
            .args(["--server", self.address(), "--timeout", "30s"])
            .args(args))
    }

    /// One of the totals of `pith stats`.
    pub fn stat(&self, name: &str) -> u64 {
        self.pith(["stats", "--json"]).json()[name]
            .as_u64()
            .unwrap_or_else(|| panic!("no figure {name}"))
    }

    /// A client whose deadline no test should meet.
    pub async fn client(&self) -> Client {
        let mut config = Config::new([self.address()]);
        config.deadline = PATIENCE;
        Client::connect(config).await.unwrap()
    }

    /// A figure of `/proc/PID/status`, such as `VmHWM`, in bytes.
    pub fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        let kibibytes = line.expect("the program is running").trim_end_matches("kB").trim();
        kibibytes.parse::<u64>().unwrap() << 10
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once every thread has stopped. `Signal::CONT` lets them go on.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        wait_until("the program is frozen", || {
            fs::read_dir(format!("/proc/{}/task", self.id())).unwrap().all(|thread| {
                fs::read_to_string(thread.unwrap().path().join("stat")).unwrap().contains(") T ")
            })
        });
    }

    /// Sends a signal, and waits for the program to end.
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        wait_until("the program ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// What the program has written to standard error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}
