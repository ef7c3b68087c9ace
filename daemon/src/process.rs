//! The process as Linux sees it: its signals, limits, CPUs and use of memory.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;
use std::{fmt, fs};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use tokio::signal::unix::{Signal, SignalKind, signal};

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

/// Prints `ready name=address ...`, which tells a parent the ports that were chosen.
pub fn announce_ready<'a>(listeners: impl IntoIterator<Item = (&'a str, impl fmt::Display)>) {
    let line: String =
        listeners.into_iter().map(|(name, address)| format!(" {name}={address}")).collect();
    // Nobody need be listening.
    let _ = writeln!(io::stdout(), "ready{line}");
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
    let allowed = allowed_cpus().map_err(|error| error.to_string())?;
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
    memory_limit_in(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

fn memory_limit_in(root: &Path, memberships: &str) -> Option<u64> {
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        groups
            .filter_map(|group| {
                fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse().ok()
            })
            .min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_limit_is_the_tightest_of_any_enclosing_group() {
        let root = tempfile::tempdir().unwrap();
        let files = [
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
            assert_eq!(memory_limit_in(root.path(), memberships), want, "{memberships}");
        }
    }
}
