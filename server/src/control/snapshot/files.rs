//! The snapshot and the files beside it. Every call blocks.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use tempfile::NamedTempFile;

use super::format;

const JOURNAL: &str = "journal";

pub struct Files {
    pub snapshot: PathBuf,
    pub journal: PathBuf,
    /// Keeps a second server away. The snapshot itself is replaced, so it cannot carry the lock.
    _lock: File,
}

impl Files {
    pub fn claim(path: &Path) -> anyhow::Result<Self> {
        let snapshot = locate(path)?;
        let lock_path = snapshot.with_added_extension("lock");
        let lock = private().create(true).open(&lock_path);
        let lock = lock.with_context(|| format!("cannot create {lock_path:?}"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another pithd is using it"),
            result => result.with_context(|| format!("cannot lock {lock_path:?}"))?,
        }
        // This also clears away what a killed save left.
        begin_replacement(&snapshot).context("cannot write beside it")?;
        Ok(Self { journal: snapshot.with_added_extension(JOURNAL), snapshot, _lock: lock })
    }

    /// Gives the snapshot a second name, under which it outlasts the next save.
    pub fn keep_damaged(&self) -> io::Result<PathBuf> {
        let kept = self.snapshot.with_added_extension("damaged");
        remove(&kept)?;
        fs::hard_link(&self.snapshot, &kept)?;
        Ok(kept)
    }
}

/// Tests the path as [`Files::claim`] does, but for its lock, and returns the journal's.
pub fn check(path: &Path) -> anyhow::Result<PathBuf> {
    let snapshot = locate(path)?;
    let directory = directory_of(&snapshot);
    rustix::fs::access(directory, rustix::fs::Access::WRITE_OK)
        .with_context(|| format!("cannot write in {directory:?}"))?;
    Ok(snapshot.with_added_extension(JOURNAL))
}

/// Follows links, since a save replaces the file that a link leads to, and not the link.
fn locate(path: &Path) -> anyhow::Result<PathBuf> {
    let mut snapshot = std::path::absolute(path)?;
    open_snapshot(&snapshot)?;
    while let Ok(target) = fs::read_link(&snapshot) {
        snapshot = snapshot.with_file_name("").join(target);
    }
    Ok(snapshot)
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
    File::open(directory_of(path))?.sync_all()
}

/// Starts a file that will take the place of `target` whole, or vanish.
pub fn begin_replacement(target: &Path) -> io::Result<NamedTempFile> {
    // The name is always the same, so that each save clears away what a killed one left.
    let path = target.with_added_extension("saving");
    remove(&path)?;
    let name = path.file_name().expect("it has an extension");
    tempfile::Builder::new().prefix(name).rand_bytes(0).tempfile_in(directory_of(target))
}

pub fn commit_replacement(file: NamedTempFile, target: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(target)?;
    sync_name(target)
}

fn directory_of(path: &Path) -> &Path {
    path.parent().expect("the path is absolute, and a file's")
}
