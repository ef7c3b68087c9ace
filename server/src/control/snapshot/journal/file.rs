//! The journal's file, which exists only while it has records. Every call blocks.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::format::{self, Record, SLOT};
use crate::control::snapshot::files;
use crate::control::snapshot::removed::Removal;
use crate::random;

pub struct JournalFile {
    pub path: PathBuf,
    /// Of the last record, or 0 if there is none.
    last_id: u64,
}

impl JournalFile {
    /// Shows `visit` each record.
    pub fn open(path: &Path, mut visit: impl FnMut(Record)) -> anyhow::Result<Self> {
        let unreadable = || format!("cannot read {path:?}");
        let (file, mut last_id) = (files::open_if_filled(path).with_context(unreadable)?, 0);
        for record in file.into_iter().map(BufReader::new).flat_map(format::read) {
            let record = record.with_context(unreadable)?;
            // A damaged record may have any id, but 0 would say that there is no record.
            last_id = record.id.max(1);
            visit(record);
        }
        Ok(Self { path: path.to_owned(), last_id })
    }

    pub fn last_id(&self) -> u64 {
        self.last_id
    }

    /// Returns where in the file the records lie, once they are on disk.
    pub fn append(&mut self, removals: &[Removal]) -> io::Result<Range<u64>> {
        let (mut bytes, mut id) = (Vec::new(), self.last_id);
        for removal in removals {
            id = random() | 1;
            format::encode(id, removal, &mut bytes);
        }
        let file = files::private().create(true).open(&self.path)?;
        // This overwrites the part of a slot that a failed append may have left.
        let offset = file.metadata()?.len() / SLOT as u64 * SLOT as u64;
        file.write_all_at(&bytes, offset)?;
        // They are in the file now, whether or not they reach the disk.
        self.last_id = id;
        file.sync_data()?;
        files::sync_name(&self.path)?;
        Ok(offset..offset + bytes.len() as u64)
    }

    /// Drops the records up to the one with this id, which the snapshot on disk now shows.
    pub fn forget_through(&mut self, id: u64) -> io::Result<()> {
        if id == 0 {
            return Ok(());
        }
        if id == self.last_id {
            files::remove(&self.path)?;
            self.last_id = 0;
            return Ok(());
        }
        let mut old = File::open(&self.path)?;
        let is_wanted = |record: &io::Result<Record>| record.as_ref().map_or(true, |r| r.id == id);
        let Some(record) = format::read(BufReader::new(&old)).find(is_wanted) else {
            return Ok(());
        };
        old.seek(SeekFrom::Start(record?.end))?;
        let mut new = files::begin_replacement(&self.path)?;
        io::copy(&mut old, &mut new)?;
        files::commit_replacement(new, &self.path)
    }
}
