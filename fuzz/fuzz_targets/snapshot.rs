//! The bytes of a snapshot, of one block's payload, or of a journal. Entries must survive a save and
//! a load, and damage may lose entries but never change one or go unreported.
//!
//! ```text
//! | kind: 1 | place of the damage: 2 | flipped bits: 1 | bytes |
//! ```

#![no_main]

use libfuzzer_sys::fuzz_target;
use pith_cache::{RedisKey, StoredEntry};
use pith_fuzz::{NOW, seeds};
use pith_protocol::dns::{Name, Parser};
use pith_protocol::{Key, Purge, PurgeId, PurgeRecordBuf};
use pith_server::snapshot::format::{Encoder, Header, Reader};
use pith_server::snapshot::journal::format as journal;
use pith_server::snapshot::{Entries, Removal};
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
    let mut records = Entries(payload);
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
    // The one change that harms nothing, since both versions are read alike.
    if !is_damaged && file.starts_with(b"pithsnap\0\0\0\x01") {
        return assert_eq!(left, blocks);
    }
    assert!(is_damaged, "damage went unreported");
    assert!(left.iter().all(|block| blocks.contains(block)), "damage changed a block");
    // Every block depends on the header, which has the file's marker.
    if bits != 0 && place >= start().pending() {
        assert!(left.len() + 1 >= blocks.len(), "one byte cost more than one block");
    }
}

/// Does with the entries what a load does.
fn restore(entries: &[StoredEntry<'_>]) {
    let (mut shard, mut parser) = (pith_fuzz::shard(), Parser::new());
    for &entry in entries {
        match entry {
            StoredEntry::Answer { namespace, message, as_of, hits } => {
                let Some(key) = Key::of_unchecked(message, namespace, &mut parser) else {
                    continue;
                };
                shard.restore_answer(shard.prepare(&key), message, as_of, hits, NOW);
            }
            StoredEntry::Redis { database, key, value, expires_at, hits } => {
                let key = RedisKey::new(database, key);
                shard.redis_delete(shard.prepare_redis(&key), NOW);
                shard.restore_redis(shard.prepare_redis(&key), value, expires_at, hits, NOW);
                let found = shard.redis_get(shard.prepare_redis(&key), NOW).map(|hit| hit.value);
                assert_eq!(found, expires_at.is_none_or(|second| second > NOW).then_some(value));
            }
        }
    }
}

fn start() -> Encoder {
    let mut encoder = Encoder::new(MARKER);
    encoder.start(&Header::default(), &[]);
    encoder
}

/// A snapshot with a block for each entry.
fn write(entries: &[StoredEntry<'_>]) -> Vec<u8> {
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
    reader.read_purge_log(|purge| assert!(purge.targets().count() > 0)).unwrap();
    while let Some(block) = reader.next_block().unwrap() {
        blocks.push(block.to_vec());
    }
    Some((blocks, reader.damage().is_some()))
}

/// Reads it as it is, then with its checksums made right, which no mutation would manage.
fn check_journal(bytes: &[u8]) {
    let mut summed = bytes.to_vec();
    for record in summed.chunks_exact_mut(journal::SLOT) {
        let (content, checksum) = record.split_last_chunk_mut().unwrap();
        *checksum = xxh3_64(content).to_be_bytes();
    }
    for record in [bytes, &summed].into_iter().flat_map(|file| journal::read(file).flatten()) {
        let Some(removal) = &record.removal else { continue };
        let written = encode(record.id, removal);
        let again: Vec<_> =
            journal::read(&written[..]).flatten().map(|r| (r.id, r.removal)).collect();
        assert_eq!(again, [(record.id, record.removal)]);
    }
}

fn encode(id: u64, removal: &Removal) -> Vec<u8> {
    let mut bytes = Vec::new();
    journal::encode(id, removal, &mut bytes);
    bytes
}

fn inputs() -> Vec<Vec<u8>> {
    let input = |kind, bytes: &[u8]| [&[kind, 0, 100, 1], bytes].concat();
    // The first turns the version into 1.
    let mut inputs = vec![vec![PAYLOAD, 0, 11, 3]];
    for message in seeds::responses().iter().take(24) {
        let file = write(&[
            StoredEntry::Answer { namespace: 1, message, as_of: NOW - 1, hits: 3 },
            StoredEntry::Redis {
                database: 1,
                key: b"key",
                value: message,
                expires_at: Some(NOW + 1),
                hits: 0,
            },
        ]);
        inputs.extend([input(FILE, &file), input(PAYLOAD, &read(&file).unwrap().0.concat())]);
    }
    let name = Name::new(b"\x07example\x03com\0").unwrap();
    let record = |mut targets: &[_]| {
        PurgeRecordBuf::take(PurgeId { unix_millis: 1, random: 2 }, "me", &mut targets)
    };
    let records = [record(&[Purge::All]), record(&[Purge::Zone(name); 30])];
    let (mut encoder, mut file) = (Encoder::new(MARKER), Vec::new());
    encoder.start(&Header::default(), &records);
    encoder.write_to(&mut file).unwrap();
    inputs.push(input(FILE, &file));
    inputs.push(input(JOURNAL, include_bytes!("../../tests/fixtures/version-1.journal")));
    let purges = records.map(Removal::Purge);
    for removal in purges.iter().chain(&[Removal::Flush(None), Removal::Flush(Some(1))]) {
        inputs.push(input(JOURNAL, &encode(1, removal).repeat(2)));
    }
    inputs
}
