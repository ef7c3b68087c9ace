//! The bytes of a snapshot, as docs/snapshot-format.md sets them out.
//!
//! ```text
//! file:   | magic | version | header block | purge log blocks | entry blocks | empty block |
//! block:  | marker | length | checksum | payload |
//! ```
//!
//! The marker is random for each file, so no stored value can pass for a block after damage.

use std::io::{self, Read};

use bincode::config::{self, Config};
use memchr::memmem;
use pith_cache::StoredEntry;
use pith_protocol::{PurgeRecord, PurgeRecordBuf};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::record;
use super::time::Moment;

const MAGIC: [u8; 8] = *b"pithsnap";
/// Version 1 lacks the purge log and the entries' hit counts, and is otherwise the same.
const VERSION: u32 = 2;

/// A block ends with the record that takes it past this.
pub const BLOCK_BYTES: usize = 60 << 10;
const MAX_PAYLOAD: usize = 192 << 10;
const BLOCK_HEADER: usize = 20;

const _: () = assert!(BLOCK_BYTES + record::MAX_LEN <= MAX_PAYLOAD);

pub type Marker = [u8; 8];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// When the save began.
    pub saved: Moment,
    /// The id of the journal's last record at that time, or 0.
    pub last_removal: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it is not a pith snapshot; move it away, or give --snapshot another path")]
    Foreign,
    #[error(
        "it has format version {version}, and this pithd knows only 1 to {VERSION}; run a newer pithd, or move the file away"
    )]
    Version { version: u32 },
    #[error("its header is damaged, so the age of its entries is unknown")]
    DamagedHeader,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// How many blocks a save or a load has in memory, and so how many cores work on it at once.
pub fn blocks_in_flight(shards: usize) -> usize {
    (2 * shards).min(8)
}

/// The most memory that a save or a load takes.
pub fn buffer_bytes(shards: usize) -> usize {
    (blocks_in_flight(shards) + 2) * MAX_PAYLOAD
}

/// Makes the blocks of one file.
pub struct Encoder {
    marker: Marker,
    bytes: Vec<u8>,
    /// Where the block that is being filled starts.
    open: Option<usize>,
}

impl Encoder {
    pub fn new(marker: Marker) -> Self {
        Self { marker, bytes: Vec::new(), open: None }
    }

    /// Starts the file.
    pub fn start(&mut self, header: &Header, purge_log: &[PurgeRecordBuf]) {
        self.bytes.extend(MAGIC);
        self.bytes.extend(VERSION.to_be_bytes());
        self.begin();
        bincode::serde::encode_into_std_write(header, &mut self.bytes, encoding())
            .expect("a Vec takes any write");
        self.seal();
        for purge in purge_log {
            self.add(|out| record::write_purge(purge.as_record(), out));
        }
        self.seal();
    }

    #[inline]
    pub fn entry(&mut self, entry: StoredEntry<'_>) {
        self.add(|out| record::write_entry(entry, out));
    }

    /// Ends the file.
    pub fn end(&mut self) {
        self.seal();
        self.begin();
    }

    /// How many bytes [`write_to`](Self::write_to) would write.
    pub fn pending(&self) -> usize {
        self.bytes.len()
    }

    /// Writes out, as whole blocks, all that has been given.
    pub fn write_to(&mut self, output: &mut impl io::Write) -> io::Result<()> {
        self.seal();
        output.write_all(&self.bytes)?;
        self.bytes.clear();
        Ok(())
    }

    #[inline]
    fn add(&mut self, write_record: impl FnOnce(&mut Vec<u8>)) {
        let start = self.begin();
        write_record(&mut self.bytes);
        if self.bytes.len() - start > BLOCK_BYTES {
            self.seal();
        }
    }

    #[inline]
    fn begin(&mut self) -> usize {
        *self.open.get_or_insert_with(|| {
            self.bytes.extend([0; BLOCK_HEADER]);
            self.bytes.len() - BLOCK_HEADER
        })
    }

    fn seal(&mut self) {
        let Some(start) = self.open.take() else { return };
        let (head, payload) = self.bytes[start..].split_at_mut(BLOCK_HEADER);
        head[..8].copy_from_slice(&self.marker);
        head[8..12].copy_from_slice(&(payload.len() as u32).to_be_bytes());
        head[12..].copy_from_slice(&xxh3_64(payload).to_be_bytes());
    }
}

/// What a reader could not use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    pub skipped_bytes: u64,
    /// The block that ends the file was not found.
    pub is_cut: bool,
}

/// Streams the intact blocks of a snapshot, in constant memory and linear time.
pub struct Reader<R> {
    window: Window<R>,
    marker: Marker,
    header: Header,
    damage: Damage,
}

impl<R: Read> Reader<R> {
    pub fn open(mut input: R) -> Result<Self, OpenError> {
        identify(&mut input)?;
        let mut window = Window { input, bytes: Vec::new(), at: 0 };
        let marker = *window.peek(BLOCK_HEADER)?.first_chunk().ok_or(OpenError::DamagedHeader)?;
        let damage = Damage { skipped_bytes: 0, is_cut: true };
        let mut reader = Self { window, marker, header: Header::default(), damage };
        let len = reader.check_block()?.ok_or(OpenError::DamagedHeader)?;
        let payload = &reader.window.take(BLOCK_HEADER + len)[BLOCK_HEADER..];
        (reader.header, _) = bincode::serde::decode_from_slice(payload, encoding())
            .map_err(|_| OpenError::DamagedHeader)?;
        Ok(reader)
    }

    pub fn header(&self) -> Header {
        self.header
    }

    /// Shows `visit` the records of the purge log. Call it before [`next_block`](Self::next_block).
    pub fn read_purge_log(&mut self, mut visit: impl FnMut(PurgeRecord<'_>)) -> io::Result<()> {
        while let Some(len) = self.find_block()? {
            let mut payload = &self.window.peek(BLOCK_HEADER + len)?[BLOCK_HEADER..];
            std::iter::from_fn(|| record::split_purge(&mut payload)).for_each(&mut visit);
            if !payload.is_empty() {
                break;
            }
            self.window.take(BLOCK_HEADER + len);
        }
        Ok(())
    }

    /// The payload of the next intact block, for [`Entries`](super::Entries).
    pub fn next_block(&mut self) -> io::Result<Option<&[u8]>> {
        Ok(self.find_block()?.map(|len| &self.window.take(BLOCK_HEADER + len)[BLOCK_HEADER..]))
    }

    /// Moves to the start of the next intact block that is not empty, and gives its payload's length.
    fn find_block(&mut self) -> io::Result<Option<usize>> {
        while !self.window.peek(1)?.is_empty() {
            match self.check_block()? {
                Some(0) => {
                    self.window.take(BLOCK_HEADER);
                    self.damage.is_cut = false;
                }
                Some(len) => return Ok(Some(len)),
                None => {
                    let rest = self.window.peek(BLOCK_BYTES)?;
                    let unmarked = rest.len().saturating_sub(size_of::<Marker>()).max(1);
                    let skipped =
                        memmem::find(&rest[1..], &self.marker).map_or(unmarked, |at| at + 1);
                    self.window.take(skipped);
                    self.damage.skipped_bytes += skipped as u64;
                }
            }
        }
        Ok(None)
    }

    /// Ask once the last block has been read.
    pub fn damage(&self) -> Option<Damage> {
        Some(self.damage).filter(|&damage| damage != Damage::default())
    }

    /// The length of the payload, if an intact block comes next.
    fn check_block(&mut self) -> io::Result<Option<usize>> {
        let Some(&head) = self.window.peek(BLOCK_HEADER)?.first_chunk::<BLOCK_HEADER>() else {
            return Ok(None);
        };
        let len = u32::from_be_bytes([head[8], head[9], head[10], head[11]]) as usize;
        if head[..8] != self.marker || len > MAX_PAYLOAD {
            return Ok(None);
        }
        let payload = &self.window.peek(BLOCK_HEADER + len)?[BLOCK_HEADER..];
        // A wrong length runs into the next marker, so no byte is summed more than a few times.
        let is_intact = payload.len() == len
            && memmem::find(payload, &self.marker).is_none()
            && xxh3_64(payload).to_be_bytes() == head[12..];
        Ok(is_intact.then_some(len))
    }
}

/// Checks that the input starts as a snapshot that this version may read and replace.
pub fn identify(input: &mut impl Read) -> Result<(), OpenError> {
    let mut start = Vec::new();
    input.take(MAGIC.len() as u64 + 4).read_to_end(&mut start)?;
    let version = start.strip_prefix(&MAGIC).and_then(|rest| rest.try_into().ok());
    match version.map(u32::from_be_bytes).ok_or(OpenError::Foreign)? {
        1..=VERSION => Ok(()),
        version => Err(OpenError::Version { version }),
    }
}

fn encoding() -> impl Config {
    config::standard().with_big_endian().with_fixed_int_encoding().with_limit::<MAX_PAYLOAD>()
}

/// Looks ahead in a stream.
struct Window<R> {
    input: R,
    bytes: Vec<u8>,
    at: usize,
}

impl<R: Read> Window<R> {
    /// The next `len` bytes, or fewer at the end.
    fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        let held = self.bytes.len() - self.at;
        if held < len {
            if held <= self.at {
                self.bytes.drain(..std::mem::take(&mut self.at));
            }
            self.bytes.reserve(len - held);
            self.input.by_ref().take((len - held) as u64).read_to_end(&mut self.bytes)?;
        }
        Ok(&self.bytes[self.at..self.bytes.len().min(self.at + len)])
    }

    /// Passes bytes that have been peeked at.
    fn take(&mut self, len: usize) -> &[u8] {
        self.at += len;
        &self.bytes[self.at - len..self.at]
    }
}
