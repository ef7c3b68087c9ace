//! Reads what the last run left on disk, as far as it must be known before the first request.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use pith_protocol::PurgeLog;

use super::files::{self, Files};
use super::format::{OpenError, Reader};
use super::journal::JournalFile;
use super::removed::{Removal, Removed};

pub struct SavedState {
    pub(super) files: Files,
    /// The pause between saves, or 0 for no timed saves.
    pub(super) interval: Duration,
    pub(super) journal: JournalFile,
    /// At the first block of entries, if there is anything to load.
    pub(super) reader: Option<Reader<File>>,
    /// What the journal says that the load must leave out.
    pub(super) removed: Removed,
    /// Why nothing can be loaded.
    pub(super) damage: Option<anyhow::Error>,
}

impl SavedState {
    /// Claims the files, and fails if they are not this server's to replace. The purges of earlier
    /// runs go into `purge_log`.
    pub fn open(path: &Path, interval: Duration, purge_log: &mut PurgeLog) -> anyhow::Result<Self> {
        Self::read(path, interval, purge_log).with_context(|| unusable(path))
    }

    /// Tests the path without claiming it, since a server may be running on it.
    pub fn check(path: &Path) -> anyhow::Result<()> {
        let journal = files::check(path).and_then(|journal| JournalFile::open(&journal, drop));
        journal.map(drop).with_context(|| unusable(path))
    }

    fn read(path: &Path, interval: Duration, purge_log: &mut PurgeLog) -> anyhow::Result<Self> {
        let files = Files::claim(path)?;
        let opened = files::open_snapshot(&files.snapshot)?.map(Reader::open);
        let (mut reader, mut damage) = match opened {
            Some(Err(error @ OpenError::DamagedHeader)) => (None, Some(error.into())),
            reader => (reader.transpose()?, None),
        };
        if let Some(reader) = &mut reader {
            reader.read_purge_log(|purge| _ = purge_log.insert(purge))?;
        }

        let mut last_shown = reader.as_ref().map(|reader| reader.header().last_removal);
        let (mut removed, mut has_gap) = (Removed::default(), false);
        let journal = JournalFile::open(&files.journal, |record| {
            match &record.removal {
                Some(removal) => removed.add(removal),
                None => has_gap = true,
            }
            if let (Some(Removal::Purge(purge)), false) = (&record.removal, record.is_version_1) {
                purge_log.insert(purge.as_record());
            }
            // The snapshot was saved after the records so far, so they take nothing from it.
            if last_shown.take_if(|&mut id| id == record.id && id != 0).is_some() {
                (removed, has_gap) = Default::default();
            }
        })?;
        if has_gap && reader.take().is_some() {
            damage = Some(anyhow!("a purge in its journal is unreadable, so no entry is loaded"));
        }
        Ok(Self { files, interval, journal, reader, removed, damage })
    }
}

fn unusable(path: &Path) -> String {
    format!("cannot use the snapshot {path:?}")
}
