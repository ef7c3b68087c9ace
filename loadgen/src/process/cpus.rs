//! Which CPUs the generator and its servers run on.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

pub(super) const THIS_THREAD: Pid = Pid::from_raw(0);

/// Read once, before any pinning narrows it.
static ALLOWED: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(THIS_THREAD).unwrap_or_default();
    (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect()
});

/// How many CPUs this process may use.
pub fn cpu_count() -> usize {
    ALLOWED.len()
}

/// If there are CPUs enough for both, returns the first ones for the servers, and keeps the last
/// ones for the calling thread and the threads that it starts.
pub fn set_cpus_apart(servers: usize, generator: usize) -> Result<Option<&'static [usize]>> {
    let is_enough = servers + generator <= cpu_count();
    let own = is_enough.then(|| &ALLOWED[cpu_count() - generator..]);
    sched_setaffinity(THIS_THREAD, &cpu_set(own)?).context("cannot pin the generator")?;
    Ok(is_enough.then(|| &ALLOWED[..servers]))
}

/// `None` stands for all that are allowed.
pub(super) fn cpu_set(cpus: Option<&[usize]>) -> Result<CpuSet> {
    let mut set = CpuSet::new();
    cpus.unwrap_or(&ALLOWED).iter().try_for_each(|&cpu| set.set(cpu))?;
    Ok(set)
}
