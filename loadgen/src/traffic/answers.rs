//! Holds millions of responses in memory, at 8 bytes each beyond their own.

use std::hash::BuildHasher;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hashbrown::HashTable;
use memmap2::MmapMut;
use pith_protocol::dns::Parser;
use pith_protocol::{Key, Subnet, message_file};

use super::{Entry, Model, signatures};
use crate::files;

const CACHE_LINE: usize = 64;
const DNSSEC_OK: u64 = 1 << 16;
const HAS_SUBNET: u64 = 1 << 17;
const OFFSET_SHIFT: u32 = 18;

/// Responses with distinct questions, by entry number.
pub struct Answers {
    bytes: Arena,
    /// Of each response: its offset, two flags, and its length in the low 16 bits.
    places: Arena,
}

impl Answers {
    /// The most entries that can be held.
    pub const MAX: usize = 1_000_000_000;

    /// The first `count` entries of `model`.
    pub fn generate(model: Model, count: usize) -> Result<Self> {
        ensure!(count <= Self::MAX, "{count} entries are more than the limit of {}", Self::MAX);
        let (mut answers, mut scratch) = (Self::with_room(count * 192, count)?, Vec::new());
        for number in 0..count {
            answers.push(model.entry(number as u64, &mut scratch))?;
        }
        Ok(answers)
    }

    /// The first `limit` responses of a message file, or all if it has fewer.
    ///
    /// Malformed messages, and later answers to a question that has one, are passed over. The file
    /// does not say when it was made, so its signatures are made to last.
    pub fn read(path: &Path, limit: usize) -> Result<Self> {
        Self::read_if(path, limit, |_| true)
    }

    /// As [`read`](Self::read), of the entries that `keep` accepts.
    pub fn read_if(
        path: &Path,
        limit: usize,
        mut keep: impl FnMut(Entry<'_>) -> bool,
    ) -> Result<Self> {
        let context = || format!("cannot read the message file {}", path.display());
        let file = files::open(path).with_context(context)?;
        let size = file.metadata()?.len() as usize;
        let mut answers =
            Self::with_room(size.min(limit.saturating_mul(192)), limit.min(size / 32))?;
        let mut reader = message_file::Reader::new(BufReader::with_capacity(1 << 16, file));
        let (mut parser, hasher) = (Parser::new(), foldhash::fast::RandomState::default());
        // Each entry's number beside half of its hash, so that growing reads no responses.
        let mut seen = HashTable::<(u32, u32)>::new();
        let widen = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let mut renewed = Vec::new();
        while answers.len() < limit.min(Self::MAX)
            && let Some(response) = reader.next_message().with_context(context)?
        {
            let Ok(message) = parser.parse(response) else { continue };
            let Ok(key) = Key::of(&message, 0) else { continue };
            let hash = hasher.hash_one(key.question) as u32;
            let is_same = |&(number, other): &(u32, u32)| {
                other == hash && answers.get(number as usize).key.question == key.question
            };
            response.clone_into(&mut renewed);
            signatures::move_expiries(&mut renewed, signatures::lasting);
            let response = &renewed[..];
            if seen.find(widen(hash), is_same).is_none() && keep(Entry { key, response }) {
                seen.insert_unique(widen(hash), (answers.len() as u32, hash), |&(_, hash)| {
                    widen(hash)
                });
                answers.push(Entry { key, response })?;
            }
        }
        ensure!(!answers.is_empty(), "{} holds no usable DNS response", path.display());
        Ok(answers)
    }

    pub fn none() -> Result<Self> {
        Self::with_room(0, 0)
    }

    pub fn len(&self) -> usize {
        self.places.len / 8
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The mean length of a response.
    pub fn mean_len(&self) -> f64 {
        self.bytes.len as f64 / self.len().max(1) as f64
    }

    /// Entry `number`, in namespace 0. Panics unless it is below [`len`](Self::len).
    #[inline(always)]
    pub fn get(&self, number: usize) -> Entry<'_> {
        let place = self.place(number);
        let mut entry = Entry::new(self.response(place), place & DNSSEC_OK != 0);
        if place & HAS_SUBNET != 0 {
            entry.key.subnet = subnet_of(entry.response);
        }
        entry
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Entry<'_>> {
        (0..self.len()).map(|number| self.get(number))
    }

    /// Brings entries into the CPU's cache, all at once. Numbers past the end are ignored.
    #[inline(always)]
    pub fn prefetch(&self, numbers: &[u64]) {
        let places: &[[u8; 8]] = self.places.map[..self.places.len].as_chunks().0;
        let held = || numbers.iter().filter_map(|&number| places.get(number as usize));
        if numbers.len() > 1 {
            held().for_each(|place| prefetch(place.as_ptr()));
        }
        for place in held().map(|place| u64::from_ne_bytes(*place)) {
            let start = self.bytes.map.as_ptr().wrapping_add((place >> OFFSET_SHIFT) as usize);
            let last = usize::from(place as u16) - 1;
            // A fixed count, since a loop over each length would be mispredicted.
            (0..4).for_each(|line| prefetch(start.wrapping_add(last.min(line * CACHE_LINE))));
        }
    }

    fn with_room(bytes: usize, entries: usize) -> Result<Self> {
        Ok(Self { bytes: Arena::new(bytes)?, places: Arena::new(entries * 8)? })
    }

    pub(super) fn push(&mut self, Entry { key, response }: Entry<'_>) -> Result<()> {
        let place = (self.bytes.len as u64) << OFFSET_SHIFT
            | (u64::from(key.subnet.is_some()) * HAS_SUBNET)
            | (u64::from(key.dnssec_ok) * DNSSEC_OK)
            | response.len() as u64;
        self.places.extend(&place.to_ne_bytes())?;
        self.bytes.extend(response)
    }

    #[inline]
    fn place(&self, number: usize) -> u64 {
        u64::from_ne_bytes(self.places.map[..self.places.len].as_chunks().0[number])
    }

    #[inline]
    fn response(&self, place: u64) -> &[u8] {
        &self.bytes.map[(place >> OFFSET_SHIFT) as usize..][..usize::from(place as u16)]
    }
}

#[cold]
fn subnet_of(response: &[u8]) -> Option<Subnet> {
    Key::of(&Parser::new().parse(response).ok()?, 0).ok()?.subnet
}

/// Starts to load a byte's cache line, on CPUs that can do so without waiting for it.
#[inline(always)]
fn prefetch(byte: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch of any address affects only timing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(byte.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = byte;
}

/// Growable bytes on huge pages where there are any, so that random reads do not miss the TLB.
struct Arena {
    map: MmapMut,
    len: usize,
}

impl Arena {
    fn new(room: usize) -> Result<Self> {
        let map = MmapMut::map_anon(room.max(4096))
            .with_context(|| format!("cannot get {room} bytes of memory for the entries"))?;
        // Only speed depends on it.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { map, len: 0 })
    }

    fn extend(&mut self, bytes: &[u8]) -> Result<()> {
        if self.len + bytes.len() > self.map.len() {
            let mut larger = Self::new(2 * (self.len + bytes.len()))?;
            larger.extend(&self.map[..self.len])?;
            *self = larger;
        }
        self.map[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
        Ok(())
    }
}
