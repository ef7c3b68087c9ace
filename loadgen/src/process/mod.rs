//! Child processes that cannot outlive this one, and what they use.

mod cleanup;
mod cpus;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sched::sched_setaffinity;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, killpg};
use nix::time::ClockId;
use nix::unistd::{AccessFlags, Pid};

pub use cleanup::{Scratch, clean_up_on_signals};
pub use cpus::{cpu_count, set_cpus_apart};

/// Lets this process, and its children, open as many connections as the system allows.
pub fn raise_file_limit() -> Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?)
}

/// Looks on the PATH, and beside this program.
pub fn find_program(program: &str) -> Option<PathBuf> {
    let paths = std::env::var_os("PATH").unwrap_or_default();
    let beside = std::env::current_exe().ok().map(|own| own.with_file_name(program));
    let on_path = std::env::split_paths(&paths).map(|directory| directory.join(program));
    let mut candidates = beside.into_iter().chain(on_path.filter(|path| path.is_absolute()));
    candidates.find(|path| path.is_file() && nix::unistd::access(path, AccessFlags::X_OK).is_ok())
}

/// This program again. The settings of a real pith, such as its snapshot file, do not reach it.
pub fn this_program(subcommand: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    let names = std::env::vars_os().map(|(name, _)| name);
    for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"PITH_")) {
        command.env_remove(name);
    }
    command.env_remove("NOTIFY_SOCKET").arg(subcommand);
    Ok(command)
}

/// User and system time of the calling thread.
pub fn thread_cpu_time() -> Result<Duration> {
    Ok(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into())
}

/// A child that is killed when this is dropped, or when the thread that started it ends in any way.
pub struct Process {
    child: Child,
    /// Its standard error, shown only if it fails.
    log: File,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    pub resident: u64,
    pub peak: u64,
}

impl Process {
    /// Starts `command` on `cpus`, or on all that are allowed.
    pub fn spawn(command: &mut Command, cpus: Option<&[usize]>) -> Result<Self> {
        let (cpus, parent) = (cpus::cpu_set(cpus)?, Pid::this());
        let prepare = move || {
            sched_setaffinity(cpus::THIS_THREAD, &cpus)?;
            cleanup::ending_signals().thread_unblock()?;
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            // The parent may have died before the signal was asked for.
            if Pid::parent() == parent { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
        };
        // SAFETY: `prepare` only makes system calls. It neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };
        let log = tempfile::tempfile()?;
        let mut owned = cleanup::owned();
        // In a group of its own, so that Ctrl-C reaches only the process that cleans up.
        let child = command.process_group(0).stdin(Stdio::null()).stderr(log.try_clone()?).spawn();
        let child =
            child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        owned.children.push(Pid::from_raw(child.id() as i32));
        Ok(Self { child, log })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.id() as i32)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(killpg(self.pid(), signal)?)
    }

    /// The first line of the child's standard output, which must be piped.
    pub fn first_line(&mut self) -> Result<String> {
        let mut line = String::new();
        BufReader::new(self.child.stdout.as_mut().context("no pipe")?).read_line(&mut line)?;
        if line.is_empty() {
            self.child.wait()?;
            self.ensure_running()?;
        }
        Ok(line)
    }

    /// Fails with the child's last words if it has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let mut log = Vec::new();
        self.log.rewind()?;
        self.log.read_to_end(&mut log)?;
        bail!("the server ended with {status}: {}", String::from_utf8_lossy(&log).trim())
    }

    /// User and system time of all its threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(nix::time::clock_getcpuclockid(self.pid())?.now()?.into())
    }

    pub fn memory(&self) -> Result<Memory> {
        memory_of(self.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut owned = cleanup::owned();
        owned.children.retain(|&child| child != self.pid());
        // Either fails only if the child has already gone.
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
        }
        let _ = self.child.wait();
    }
}

/// The resident bytes of any process, now and at most.
pub fn memory_of(id: u32) -> Result<Memory> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status"))?;
    let bytes = |field: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok())
            .map_or(0, |kib: u64| kib * 1024)
    };
    let memory = Memory { resident: bytes("VmRSS:"), peak: bytes("VmHWM:") };
    ensure!(memory.resident > 0, "process {id} has ended");
    Ok(memory)
}
