//! The bytes of a journal: slots of one size, which tells an append that was cut short from damage.
//!
//! ```text
//! slot:  | magic: 8 | id: 8 | kind: 1 | body, padded with zeros: 255 | checksum: 8 |
//! ```
//!
//! A record is one slot, or for a long purge several with the same id.

use std::io::{self, ErrorKind, Read};

use pith_protocol::dns::Name;
use pith_protocol::{Purge, PurgeId, PurgeRecord, PurgeRecordBuf};
use xxhash_rust::xxh3::xxh3_64;

use crate::control::snapshot::removed::Removal;

const MAGIC: [u8; 8] = *b"pithjnl2";
const MAGIC_OF_VERSION_1: [u8; 8] = *b"pithjnl1";

const KIND_AT: usize = 16;
const BODY_AT: usize = 17;
const CHECKSUM_AT: usize = BODY_AT + Name::MAX_LEN;
pub const SLOT: usize = CHECKSUM_AT + 8;

/// The body of a purge's slot is a length of one byte, and up to this much of the purge record.
const PIECE: usize = Name::MAX_LEN - 1;

// Only version 1 wrote the first three.
const PURGE_ALL: u8 = 1;
const PURGE_NAME: u8 = 2;
const PURGE_ZONE: u8 = 3;
const FLUSH_ALL: u8 = 4;
const FLUSH_DATABASE: u8 = 5;
const PURGE_PIECE: u8 = 6;
const PURGE_LAST_PIECE: u8 = 7;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Random, so that a snapshot from elsewhere cannot claim to show this removal.
    pub id: u64,
    /// `None` if the record is damaged.
    pub removal: Option<Removal>,
    /// Version 1 had no purge log, so its purges belong in none.
    pub is_version_1: bool,
    /// How many bytes of the file lie before the next record.
    pub end: u64,
}

pub fn encode(id: u64, removal: &Removal, out: &mut Vec<u8>) {
    let mut write_slot = |kind, body: &[u8]| {
        let start = out.len();
        out.extend([&MAGIC[..], &id.to_be_bytes(), &[kind], body].concat());
        out.resize(start + CHECKSUM_AT, 0);
        out.extend(xxh3_64(&out[start..]).to_be_bytes());
    };
    match removal {
        Removal::Flush(None) => write_slot(FLUSH_ALL, &[]),
        Removal::Flush(Some(database)) => write_slot(FLUSH_DATABASE, &[*database]),
        Removal::Purge(purge) => {
            let mut pieces = purge.as_record().as_bytes().chunks(PIECE).peekable();
            while let Some(piece) = pieces.next() {
                let kind = if pieces.peek().is_some() { PURGE_PIECE } else { PURGE_LAST_PIECE };
                write_slot(kind, &[&[piece.len() as u8], piece].concat());
            }
        }
    }
}

/// Streams the records. An unfinished one was never acknowledged, and is left out.
pub fn read(input: impl Read) -> impl Iterator<Item = io::Result<Record>> {
    let mut reader = Reader { input, offset: 0 };
    std::iter::from_fn(move || reader.next_record().transpose())
}

struct Reader<R> {
    input: R,
    offset: u64,
}

impl<R: Read> Reader<R> {
    fn next_record(&mut self) -> io::Result<Option<Record>> {
        let (mut pieces, mut pieces_id) = (Vec::new(), 0);
        while let Some(slot) = self.next_slot()? {
            let id = u64::from_be_bytes(*slot[MAGIC.len()..].first_chunk().expect("it is whole"));
            if std::mem::replace(&mut pieces_id, id) != id {
                pieces.clear();
            }
            let (kind, body) = (slot[KIND_AT], &slot[BODY_AT..CHECKSUM_AT]);
            let removal = match kind {
                _ if !is_intact(&slot) => None,
                PURGE_PIECE | PURGE_LAST_PIECE => {
                    pieces.extend(body[1..].iter().take(body[0].into()));
                    if kind == PURGE_PIECE && pieces.len() < PurgeRecord::MAX_LEN {
                        continue;
                    }
                    PurgeRecord::new(&pieces).ok().map(|purge| Removal::Purge(purge.to_buf()))
                }
                _ => decode_short(id, kind, body),
            };
            let is_version_1 = slot.starts_with(&MAGIC_OF_VERSION_1);
            return Ok(Some(Record { id, removal, is_version_1, end: self.offset }));
        }
        Ok(None)
    }

    fn next_slot(&mut self) -> io::Result<Option<[u8; SLOT]>> {
        let mut bytes = Vec::with_capacity(SLOT);
        self.input.by_ref().take(SLOT as u64).read_to_end(&mut bytes)?;
        let is_first = self.offset == 0;
        self.offset += bytes.len() as u64;
        if is_first && !may_start_journal(&bytes) {
            let text = "it is not a journal of this pithd; move it away, and the snapshot with it";
            return Err(io::Error::new(ErrorKind::InvalidData, text));
        }
        Ok(bytes.try_into().ok())
    }
}

/// Reads a kind of record that always fits in one slot.
fn decode_short(id: u64, kind: u8, body: &[u8]) -> Option<Removal> {
    let purge = match kind {
        FLUSH_ALL => return Some(Removal::Flush(None)),
        FLUSH_DATABASE => return Some(Removal::Flush(Some(body[0]))),
        PURGE_ALL => Purge::All,
        PURGE_NAME => Purge::Name(Name::read(body, 0).ok()?),
        PURGE_ZONE => Purge::Zone(Name::read(body, 0).ok()?),
        _ => return None,
    };
    Some(Removal::Purge(PurgeRecordBuf::new(PurgeId { unix_millis: 0, random: id }, "", purge)))
}

fn is_intact(slot: &[u8]) -> bool {
    slot.len() == SLOT && slot[CHECKSUM_AT..] == xxh3_64(&slot[..CHECKSUM_AT]).to_be_bytes()
}

/// Whether these are the first bytes of a journal, even a damaged one.
fn may_start_journal(start: &[u8]) -> bool {
    let after_magic = start.get(MAGIC.len()..).unwrap_or_default();
    [MAGIC, MAGIC_OF_VERSION_1].iter().any(|magic| {
        // A loss of power during the first append can leave zeros.
        start.iter().zip(magic).all(|(&byte, &wanted)| byte == wanted || byte == 0)
            || is_intact(&[magic, after_magic].concat())
    })
}
