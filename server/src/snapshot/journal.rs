//! The removals that the snapshot on disk may not show yet.
//!
//! ```text
//! | magic: 8 | id: 8 | kind: 1 | name or database, padded: 255 | checksum: 8 |
//! ```
//!
//! Records have one size, which tells an append that was cut short from a record that is damaged.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use pith_protocol::PurgeBuf;
use pith_protocol::dns::Name;
use xxhash_rust::xxh3::xxh3_64;

use super::files::{self, Replacement};
use super::random;
use crate::removal::Removal;

const MAGIC: [u8; 8] = *b"pithjnl1";
const BODY: usize = 17;
const CHECKSUM: usize = BODY + Name::MAX_LEN;
const RECORD: usize = CHECKSUM + 8;

const PURGE_ALL: u8 = 1;
const PURGE_NAME: u8 = 2;
const PURGE_ZONE: u8 = 3;
const FLUSH_ALL: u8 = 4;
const FLUSH_DATABASE: u8 = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Random, so that a snapshot from elsewhere cannot claim to show this removal.
    pub id: u64,
    /// `None` if the record is damaged.
    pub removal: Option<Removal>,
}

/// Streams the records. An unfinished last one was never acknowledged, and is left out.
pub fn read(mut input: impl Read) -> impl Iterator<Item = io::Result<Record>> {
    let mut is_first = true;
    std::iter::from_fn(move || {
        let mut bytes = Vec::with_capacity(RECORD);
        if let Err(error) = input.by_ref().take(RECORD as u64).read_to_end(&mut bytes) {
            return Some(Err(error));
        }
        if std::mem::take(&mut is_first) && is_foreign(&bytes) {
            let text = "it is not a journal of this pithd; move it away, and the snapshot with it";
            return Some(Err(io::Error::new(ErrorKind::InvalidData, text)));
        }
        let bytes: [u8; RECORD] = bytes.try_into().ok()?;
        let id = u64::from_be_bytes(*bytes[MAGIC.len()..].first_chunk()?);
        Some(Ok(Record { id, removal: decode(&bytes) }))
    })
}

/// Whether a file that starts so is something else than a journal, even a damaged one.
fn is_foreign(start: &[u8]) -> bool {
    let mended = [&MAGIC, start.get(MAGIC.len()..).unwrap_or_default()].concat();
    // A loss of power during the first append can leave zeros.
    start.iter().zip(MAGIC).any(|(&byte, magic)| byte != magic && byte != 0)
        && mended.try_into().ok().and_then(|mended| decode(&mended)).is_none()
}

pub fn encode(id: u64, removal: &Removal) -> Vec<u8> {
    let (kind, body): (_, &[u8]) = match removal {
        Removal::Purge(purge) => match &**purge {
            PurgeBuf::All => (PURGE_ALL, &[]),
            PurgeBuf::Name(name) => (PURGE_NAME, name.as_name().as_bytes()),
            PurgeBuf::Zone(zone) => (PURGE_ZONE, zone.as_name().as_bytes()),
        },
        Removal::Flush(None) => (FLUSH_ALL, &[]),
        Removal::Flush(Some(database)) => (FLUSH_DATABASE, &[*database]),
    };
    let mut bytes = [&MAGIC[..], &id.to_be_bytes(), &[kind], body].concat();
    bytes.resize(CHECKSUM, 0);
    bytes.extend(xxh3_64(&bytes).to_be_bytes());
    bytes
}

fn decode(bytes: &[u8; RECORD]) -> Option<Removal> {
    let (summed, checksum) = bytes.split_at(CHECKSUM);
    let name = || Name::read(summed, BODY).ok().map(Name::to_buf);
    let purge = |purge| Removal::Purge(Box::new(purge));
    Some(match summed[BODY - 1] {
        _ if xxh3_64(summed).to_be_bytes() != checksum => return None,
        PURGE_ALL => purge(PurgeBuf::All),
        PURGE_NAME => purge(PurgeBuf::Name(name()?)),
        PURGE_ZONE => purge(PurgeBuf::Zone(name()?)),
        FLUSH_ALL => Removal::Flush(None),
        FLUSH_DATABASE => Removal::Flush(Some(summed[BODY])),
        _ => return None,
    })
}

/// The end of the journal at some time.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub records: u64,
    pub last_id: u64,
}

/// The file, which exists only while it has records. Every call blocks.
pub(super) struct Journal {
    path: PathBuf,
    end: Position,
}

impl Journal {
    /// Shows `visit` each record.
    pub fn open(path: &Path, mut visit: impl FnMut(Record)) -> anyhow::Result<Self> {
        let mut end = Position::default();
        for record in files::open_if_filled(path)?.into_iter().map(BufReader::new).flat_map(read) {
            let record = record?;
            end = Position { records: end.records + 1, last_id: record.id };
            visit(record);
        }
        Ok(Self { path: path.to_owned(), end })
    }

    pub fn end(&self) -> Position {
        self.end
    }

    /// Returns once the record is on disk. It overwrites what a failed append has left.
    pub fn append(&mut self, removal: &Removal) -> io::Result<()> {
        let (file, id) = (files::private().create(true).open(&self.path)?, random() | 1);
        let offset = self.length_on_disk(&file)?;
        file.write_all_at(&encode(id, removal), offset)?;
        // It is in the file now, whether or not it reaches the disk.
        self.end = Position { records: offset / RECORD as u64 + 1, last_id: id };
        file.sync_data()?;
        files::sync_name(&self.path)
    }

    /// Drops the records that the snapshot on disk now shows.
    pub fn forget_until(&mut self, shown: Position) -> io::Result<()> {
        if shown.records == 0 {
            return Ok(());
        }
        if shown.last_id == self.end.last_id {
            files::remove(&self.path)?;
            self.end = Position::default();
            return Ok(());
        }
        let (mut old, mut new) = (File::open(&self.path)?, Replacement::begin(&self.path)?);
        let mut records = read(BufReader::new(&old)).zip(1..);
        let last =
            records.find(|(record, _)| record.as_ref().map_or(true, |r| r.id == shown.last_id));
        drop(records);
        let Some((record, count)) = last else { return Ok(()) };
        record?;
        old.seek(SeekFrom::Start(count * RECORD as u64))?;
        self.end.records = io::copy(&mut old, &mut new.file)? / RECORD as u64;
        new.commit()
    }

    /// Of the whole records. The file is asked, because a failed call may have left it either way.
    fn length_on_disk(&self, file: &File) -> io::Result<u64> {
        Ok(file.metadata()?.len() / RECORD as u64 * RECORD as u64)
    }
}
