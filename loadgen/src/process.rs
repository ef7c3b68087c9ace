//! Child processes that cannot outlive this one, the CPUs that they run on, and what they use.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{AccessFlags, Pid};

const THIS: Pid = Pid::from_raw(0);

/// Read once, before any pinning narrows it.
static ALLOWED: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(THIS).unwrap_or_default();
    (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect()
});

/// How many CPUs this process may use.
pub fn cpu_count() -> usize {
    ALLOWED.len()
}

/// Keeps the last CPU for the calling thread and returns the first `count` for a server, if there
/// are enough for both.
pub fn set_cpus_apart(count: usize) -> Result<Option<&'static [usize]>> {
    if count >= cpu_count() {
        return Ok(None);
    }
    sched_setaffinity(THIS, &cpu_set(&ALLOWED[cpu_count() - 1..])?)
        .context("cannot pin the generator")?;
    Ok(Some(&ALLOWED[..count]))
}

fn cpu_set(cpus: &[usize]) -> Result<CpuSet> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    Ok(set)
}

/// Lets this process, and its children, open as many connections as the system allows.
pub fn raise_file_limit() -> Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?)
}

pub fn find_on_path(program: &str) -> Option<PathBuf> {
    let paths = std::env::var_os("PATH")?;
    let mut candidates = std::env::split_paths(&paths).map(|directory| directory.join(program));
    candidates.find(|path| path.is_file() && nix::unistd::access(path, AccessFlags::X_OK).is_ok())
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
        let (cpus, parent) = (cpu_set(cpus.unwrap_or(&ALLOWED))?, Pid::this());
        let prepare = move || {
            sched_setaffinity(THIS, &cpus)?;
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            // The parent may have died before the signal was asked for.
            if Pid::parent() == parent { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
        };
        // SAFETY: `prepare` only makes system calls. It neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };
        let log = tempfile::tempfile()?;
        let child = command.stdin(Stdio::null()).stderr(log.try_clone()?).spawn();
        let child =
            child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child, log })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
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
        Ok(nix::time::clock_getcpuclockid(Pid::from_raw(self.id() as i32))?.now()?.into())
    }

    pub fn memory(&self) -> Result<Memory> {
        memory_of(self.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the child has already gone.
        let _ = self.child.kill();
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
