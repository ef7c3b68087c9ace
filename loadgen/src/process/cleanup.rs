//! Leaves no child and no directory behind, also after Ctrl-C.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, killpg, raise};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use tempfile::TempDir;

static OWNED: Mutex<Owned> = Mutex::new(Owned { children: Vec::new(), directories: Vec::new() });

pub(super) struct Owned {
    /// Each leads a process group.
    pub children: Vec<Pid>,
    directories: Vec<PathBuf>,
}

/// Hold it while making a child or a directory, so that a signal cannot come in between.
pub(super) fn owned() -> MutexGuard<'static, Owned> {
    OWNED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn ending_signals() -> SigSet {
    [Signal::SIGINT, Signal::SIGTERM].into_iter().collect()
}

/// Has SIGINT and SIGTERM clean up before they end the process. Call it before starting a thread.
pub fn clean_up_on_signals() -> Result<()> {
    ending_signals().thread_block()?;
    std::thread::spawn(|| -> Result<()> {
        let signal = ending_signals().wait()?;
        let owned = owned();
        for &child in &owned.children {
            // Each step fails only if its work is done already.
            let _ = killpg(child, Signal::SIGKILL).and_then(|()| waitpid(child, None));
        }
        owned.directories.iter().for_each(|directory| _ = std::fs::remove_dir_all(directory));
        ending_signals().thread_unblock()?;
        raise(signal)?;
        // A shell has its background jobs ignore SIGINT.
        std::process::exit(128 + signal as i32)
    });
    Ok(())
}

/// A temporary directory that a signal removes too.
pub struct Scratch(Option<TempDir>);

impl Scratch {
    pub fn new() -> Result<Self> {
        let mut owned = owned();
        let directory =
            TempDir::with_prefix("pith-").context("cannot make a temporary directory")?;
        owned.directories.push(directory.path().into());
        Ok(Self(Some(directory)))
    }

    pub fn path(&self) -> &Path {
        self.0.as_ref().expect("it is there until the drop").path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut owned = owned();
        owned.directories.retain(|directory| directory != self.path());
        self.0 = None;
    }
}
