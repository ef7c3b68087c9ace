//! The process as Linux sees it: its signals, limits, CPUs and use of memory.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fmt, fs};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::warn;

/// Catches SIGINT and SIGTERM from the moment it is made. SIGHUP no longer ends the process.
pub struct StopSignal([Signal; 2]);

impl StopSignal {
    /// Needs a tokio runtime.
    pub fn catch() -> io::Result<Self> {
        let _ = signal(SignalKind::hangup())?;
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn received(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// Prints `ready name=address ...`, which tells a parent the ports that were chosen, and tells
/// systemd that the service is ready.
pub fn announce_ready<'a>(listeners: impl IntoIterator<Item = (&'a str, impl fmt::Display)>) {
    let line: String =
        listeners.into_iter().map(|(name, address)| format!(" {name}={address}")).collect();
    // Nobody need be listening.
    let _ = writeln!(io::stdout(), "ready{line}");
    if let Some(socket) = env::var_os("NOTIFY_SOCKET")
        && let Err(error) = notify_ready(&socket)
    {
        warn!(%error, "cannot tell systemd that the service is ready");
    }
}

/// The protocol of sd_notify(3). A name that starts with `@` is an abstract socket.
fn notify_ready(socket: &OsStr) -> io::Result<()> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(socket),
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address?).map(drop)
}

/// Allows as many open files as the hard limit does.
pub fn raise_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // The soft limit stays if this fails, and listeners cope with running out.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// The CPUs that this thread may run on.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// Keeps this thread, and those that it starts, on some of the allowed CPUs.
pub fn pin_to(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}

/// Reads a list such as `0-3,8`.
pub fn parse_cpus(text: &str) -> Result<Cpus, String> {
    let number =
        |text: &str| text.trim().parse::<usize>().ok().filter(|&cpu| cpu < CpuSet::MAX_CPU);
    let mut cpus = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (number(first), number(last)) {
            (Some(first), Some(last)) if first <= last => cpus.extend(first..=last),
            _ => return Err(format!("{part:?} is not a CPU number or a range such as 0-3")),
        }
    }
    cpus.sort_unstable();
    cpus.dedup();
    // Kept from the first reading, since by a reload the process has pinned itself to fewer.
    static ALLOWED: LazyLock<io::Result<Vec<usize>>> = LazyLock::new(allowed_cpus);
    let allowed = ALLOWED.as_ref().map_err(|error| error.to_string())?;
    match cpus.iter().find(|cpu| !allowed.contains(cpu)) {
        Some(cpu) => Err(format!("this process may not use CPU {cpu}")),
        None => Ok(Cpus(cpus)),
    }
}

/// One or more CPUs that the process may use.
#[derive(Clone, Debug)]
pub struct Cpus(pub Vec<usize>);

pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

pub fn resident_bytes() -> u64 {
    kilobytes_in("/proc/self/status", "VmRSS:")
}

/// Takes time in proportion to the memory in small pages.
pub fn huge_page_bytes() -> u64 {
    kilobytes_in("/proc/self/smaps_rollup", "AnonHugePages:")
}

fn kilobytes_in(path: &str, label: &str) -> u64 {
    let text = fs::read_to_string(path).unwrap_or_default();
    let figure = text
        .lines()
        .find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
    figure.unwrap_or(0) * 1024
}

/// The tightest memory limit of the process's control groups.
pub fn cgroup_memory_limit() -> Option<u64> {
    own_limit(MEMORY_LIMIT)
}

/// Whether any of the process's control groups limits its CPU time.
pub fn has_cpu_quota() -> bool {
    own_limit(CPU_QUOTA).is_some()
}

/// A control group's limit: its controller, and its file in each version of the hierarchy.
struct Limit {
    controller: &'static str,
    v1_file: &'static str,
    v2_file: &'static str,
}

const MEMORY_LIMIT: Limit =
    Limit { controller: "memory", v1_file: "memory.limit_in_bytes", v2_file: "memory.max" };
const CPU_QUOTA: Limit =
    Limit { controller: "cpu", v1_file: "cpu.cfs_quota_us", v2_file: "cpu.max" };

fn own_limit(limit: Limit) -> Option<u64> {
    limit_in(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?, limit)
}

fn limit_in(root: &Path, memberships: &str, limit: Limit) -> Option<u64> {
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), limit.v2_file),
            _ if controllers.split(',').any(|name| name == limit.controller) => {
                (root.join(limit.controller), limit.v1_file)
            }
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        // No limit is written as `max` or -1.
        let read = |group: &Path| {
            let text = fs::read_to_string(mount.join(group).join(file)).ok()?;
            text.split_whitespace().next()?.parse().ok()
        };
        groups.filter_map(read).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn systemd_hears_of_readiness_on_either_kind_of_socket() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("notify").display().to_string();
        for (address, variable) in [
            (SocketAddr::from_pathname(&path), path.clone()),
            (SocketAddr::from_abstract_name(&path), format!("@{path}")),
        ] {
            let (systemd, mut heard) =
                (UnixDatagram::bind_addr(&address.unwrap()).unwrap(), [0; 7]);
            notify_ready(variable.as_ref()).unwrap();
            systemd.recv(&mut heard).unwrap();
            assert_eq!(&heard, b"READY=1");
        }
    }

    #[test]
    fn a_limit_is_the_tightest_of_any_enclosing_group() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("cpu.max", "max 100000"),
            ("a/cpu.max", "50000 100000"),
            ("cpu/cpu.cfs_quota_us", "-1"),
            ("memory.max", "max"),
            ("a/memory.max", "500\n"),
            ("a/b/memory.max", "900"),
            ("memory/memory.limit_in_bytes", "70"),
        ];
        for (path, limit) in files.map(|(path, limit)| (root.path().join(path), limit)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        for (memberships, want) in [
            ("0::/a/b\n", Some(500)),
            ("0::/\n", None),
            ("3:cpu:/a\n4:memory:/host/path\n", Some(70)),
        ] {
            assert_eq!(limit_in(root.path(), memberships, MEMORY_LIMIT), want, "{memberships}");
        }
        for (memberships, want) in
            [("0::/a/b", Some(50_000)), ("0::/", None), ("3:cpu,cpuacct:/", None)]
        {
            assert_eq!(limit_in(root.path(), memberships, CPU_QUOTA), want, "{memberships}");
        }
    }
}
