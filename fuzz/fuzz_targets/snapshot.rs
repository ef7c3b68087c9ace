//! The bytes of a snapshot, of one block's payload, or of a journal. Entries must survive a save and
//! a load, and damage may lose entries but never change one or go unreported.
//!
//! ```text
//! | kind: 1 | place of the damage: 2 | flipped bits: 1 | bytes |
//! ```

#![no_main]

use libfuzzer_sys::fuzz_target;
use pith_cache::{PairKey, Stored};
use pith_fuzz::{NOW, seeds};
use pith_protocol::dns::{Name, Parser};
use pith_protocol::{Key, Purge};
use pith_server::snapshot::format::{Encoder, Header, Reader};
use pith_server::snapshot::{Records, Removal, journal};
use xxhash_rust::xxh3::xxh3_64;

const FILE: u8 = 0;
const PAYLOAD: u8 = 1;
const JOURNAL: u8 = 2;

/// A block with this in its payload counts as damaged, which is why a server's marker is random.
const MARKER: [u8; 8] = *b"\x93\x1B\xE7\x48\x0D\xA6\x72\xC5";

fuzz_target!(init: seeds::write(inputs), |input: &[u8]| {
    let &[kind, high, low, bits, ref bytes @ ..] = input else { return };
    match kind % 3 {
        FILE => drop(read(bytes)),
        PAYLOAD => check_payload(bytes, u16::from_be_bytes([high, low]).into(), bits),
        _ => check_journal(bytes),
    }
});

fn check_payload(payload: &[u8], place: usize, bits: u8) {
    let mut records = Records(payload);
    let entries: Vec<_> = records.by_ref().collect();
    restore(&entries);
    let (payload, mut file) = (&payload[..payload.len() - records.0.len()], write(&entries));
    if payload.windows(MARKER.len()).any(|window| window == MARKER) {
        return;
    }
    let (blocks, is_damaged) = read(&file).unwrap();
    assert_eq!((&blocks.concat()[..], is_damaged), (payload, false));

    let place = place % file.len();
    match bits {
        0 => file.truncate(place),
        bits => file[place] ^= bits,
    }
    let Some((left, is_damaged)) = read(&file) else { return };
    assert!(is_damaged, "damage went unreported");
    assert!(left.iter().all(|block| blocks.contains(block)), "damage changed a block");
    // Every block depends on the header, which has the file's marker.
    if bits != 0 && place >= start().pending() {
        assert!(left.len() + 1 >= blocks.len(), "one byte cost more than one block");
    }
}

/// Does with the entries what a load does.
fn restore(entries: &[Stored<'_>]) {
    let (mut shard, mut parser) = (pith_fuzz::shard(), Parser::new());
    for &entry in entries {
        match entry {
            Stored::Answer { namespace, message, as_of } => {
                let Ok(parsed) = parser.parse(message) else { continue };
                let Ok(key) = Key::of(&parsed, namespace) else { continue };
                let _ = shard.restore(shard.prepare(&key), message, as_of, NOW);
            }
            Stored::Pair { database, key, value, expires_at } => {
                let key = PairKey::new(database, key);
                shard.set_pair(shard.prepare_pair(&key), value, expires_at, NOW).unwrap();
                let is_live = expires_at.is_none_or(|second| second > NOW);
                assert_eq!(shard.get_pair(shard.prepare_pair(&key), NOW), is_live.then_some(value));
            }
        }
    }
}

fn start() -> Encoder {
    let mut encoder = Encoder::new(MARKER);
    encoder.header(&Header::default());
    encoder
}

/// A snapshot with a block for each entry.
fn write(entries: &[Stored<'_>]) -> Vec<u8> {
    let (mut encoder, mut file) = (start(), Vec::new());
    for &entry in entries {
        encoder.entry(entry);
        encoder.write_to(&mut file).unwrap();
    }
    encoder.end();
    encoder.write_to(&mut file).unwrap();
    file
}

/// The intact blocks, and whether damage was reported.
fn read(file: &[u8]) -> Option<(Vec<Vec<u8>>, bool)> {
    let (mut reader, mut blocks) = (Reader::open(file).ok()?, Vec::new());
    while let Some(block) = reader.next_block().unwrap() {
        blocks.push(block.to_vec());
    }
    Some((blocks, reader.damage().is_some()))
}

/// Reads it as it is, then with its checksums made right, which no mutation would manage.
fn check_journal(bytes: &[u8]) {
    let mut summed = bytes.to_vec();
    for record in summed.chunks_exact_mut(journal::encode(0, &Removal::Flush(None)).len()) {
        let (content, checksum) = record.split_last_chunk_mut().unwrap();
        *checksum = xxh3_64(content).to_be_bytes();
    }
    for record in [bytes, &summed].into_iter().flat_map(|file| journal::read(file).flatten()) {
        let Some(removal) = &record.removal else { continue };
        let written = journal::encode(record.id, removal);
        assert_eq!(journal::read(&written[..]).flatten().collect::<Vec<_>>(), [record]);
    }
}

fn inputs() -> Vec<Vec<u8>> {
    let input = |kind, bytes: &[u8]| [&[kind, 0, 100, 1], bytes].concat();
    let mut inputs = Vec::new();
    for message in seeds::responses().iter().take(24) {
        let file = write(&[
            Stored::Answer { namespace: 1, message, as_of: NOW - 1 },
            Stored::Pair { database: 1, key: b"key", value: message, expires_at: Some(NOW + 1) },
        ]);
        inputs.extend([input(FILE, &file), input(PAYLOAD, &read(&file).unwrap().0.concat())]);
    }
    let name = Name::new(b"\x07example\x03com\0").unwrap();
    let purges = [Purge::All, Purge::Name(name), Purge::Zone(name)];
    let purges = purges.map(|purge| Removal::Purge(Box::new(purge.to_buf())));
    for removal in purges.iter().chain(&[Removal::Flush(None), Removal::Flush(Some(1))]) {
        inputs.push(input(JOURNAL, &journal::encode(1, removal).repeat(2)));
    }
    inputs
}
