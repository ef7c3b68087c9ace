//! The snapshot and the files beside it. Every call blocks.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::format;

pub struct Files {
    pub snapshot: PathBuf,
    pub journal: PathBuf,
    /// Keeps a second server away. The snapshot itself is replaced, so it cannot carry the lock.
    _lock: File,
}

impl Files {
    pub fn claim(path: &Path) -> anyhow::Result<Self> {
        // A save replaces the file that a link leads to, and not the link.
        let mut snapshot = std::path::absolute(path)?;
        open_snapshot(&snapshot)?;
        while let Ok(target) = fs::read_link(&snapshot) {
            snapshot = snapshot.with_file_name("").join(target);
        }
        let lock_path = snapshot.with_added_extension("lock");
        let lock = private().create(true).open(&lock_path);
        let lock = lock.with_context(|| format!("cannot create {lock_path:?}"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another pithd is using it"),
            result => result.with_context(|| format!("cannot lock {lock_path:?}"))?,
        }
        // This also clears away what a killed save left.
        Replacement::begin(&snapshot).context("cannot write beside it")?;
        Ok(Self { journal: snapshot.with_added_extension("journal"), snapshot, _lock: lock })
    }

    /// Gives the snapshot a second name, under which it outlasts the next save.
    pub fn keep_damaged(&self) -> io::Result<PathBuf> {
        let kept = self.snapshot.with_added_extension("damaged");
        remove(&kept)?;
        fs::hard_link(&self.snapshot, &kept)?;
        Ok(kept)
    }
}

/// The snapshot, or `None` if nothing is there to lose. Any other file is an error.
pub fn open_snapshot(path: &Path) -> anyhow::Result<Option<File>> {
    let Some(mut file) = open_if_filled(path)? else { return Ok(None) };
    format::identify(&mut file)?;
    io::Seek::rewind(&mut file)?;
    Ok(Some(file))
}

pub fn open_if_filled(path: &Path) -> anyhow::Result<Option<File>> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result?,
    };
    ensure!(metadata.is_file(), "it is not a regular file");
    Ok((metadata.len() > 0).then(|| File::open(path)).transpose()?)
}

/// For writing a file that only its owner can read.
pub fn private() -> OpenOptions {
    File::options().write(true).mode(0o600).clone()
}

pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|e| if e.kind() == ErrorKind::NotFound { Ok(()) } else { Err(e) })
}

/// Makes a file's name survive a loss of power.
pub fn sync_name(path: &Path) -> io::Result<()> {
    File::open(path.parent().expect("the path is absolute, and a file's"))?.sync_all()
}

/// A file that takes another's place whole, or vanishes.
pub struct Replacement<'a> {
    pub file: File,
    target: &'a Path,
    path: PathBuf,
}

impl<'a> Replacement<'a> {
    pub fn begin(target: &'a Path) -> io::Result<Self> {
        let path = target.with_added_extension("saving");
        remove(&path)?;
        Ok(Self { file: private().create_new(true).open(&path)?, target, path })
    }

    pub fn commit(self) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.path, self.target)?;
        sync_name(self.target)
    }
}

impl Drop for Replacement<'_> {
    fn drop(&mut self) {
        // If it stays, the next save removes it.
        let _ = fs::remove_file(&self.path);
    }
}
