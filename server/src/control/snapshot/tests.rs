use pith_cache::StoredEntry;
use pith_protocol::dns::{Builder, Flags, NameBuf, Parser, Question, Section, rtype};
use pith_protocol::{Purge, PurgeId, PurgeRecordBuf};

use super::format::{Encoder, Header, Reader};
use super::journal::{JournalFile, format as journal};
use super::removed::Removed;
use super::{Entries, Removal};

fn name(text: &str) -> NameBuf {
    text.parse().unwrap()
}

fn record(mut targets: &[Purge<'_>]) -> PurgeRecordBuf {
    PurgeRecordBuf::take(PurgeId { unix_millis: 1, random: 2 }, "me", &mut targets)
}

fn redis_entry<'a>(key: &'a [u8], value: &'a [u8]) -> StoredEntry<'a> {
    StoredEntry::Redis { database: 0, key, value, expires_at: None, hits: 3 }
}

/// Three blocks of one entry each, whose keys are 0, 1 and 2.
fn three_blocks(value: &[u8], purge_log: &[PurgeRecordBuf]) -> Vec<u8> {
    let (mut encoder, mut file) = (Encoder::new(*b"8 random"), Vec::new());
    encoder.start(&Header::default(), purge_log);
    for key in 0..3 {
        encoder.entry(redis_entry(&[key], value));
        encoder.write_to(&mut file).unwrap();
    }
    encoder.end();
    encoder.write_to(&mut file).unwrap();
    file
}

/// The keys, and whether damage was noticed.
fn read(file: &[u8]) -> Option<(Vec<u8>, bool)> {
    let (mut reader, mut keys) = (Reader::open(file).ok()?, Vec::new());
    reader.read_purge_log(|_| {}).unwrap();
    while let Some(block) = reader.next_block().unwrap() {
        for entry in Entries(block) {
            let StoredEntry::Redis { key, hits: 3, .. } = entry else { panic!("{entry:?}") };
            keys.extend(key);
        }
    }
    Some((keys, reader.damage().is_some()))
}

fn encode(id: u64, removal: &Removal) -> Vec<u8> {
    let mut bytes = Vec::new();
    journal::encode(id, removal, &mut bytes);
    bytes
}

#[test]
fn damage_to_any_byte_is_noticed_and_costs_only_its_block() {
    let file = three_blocks(b"value", &[]);
    let (start, block) = (12 + 20 + 40, 20 + 12 + 1 + 5);
    assert_eq!(read(&file), Some((vec![0, 1, 2], false)));
    for at in 0..file.len() {
        let lost = at.checked_sub(start).map(|offset| (offset / block) as u8);
        let mut damaged = file.clone();
        damaged[at] ^= 0x10;
        let others = |lost| (0..3).filter(|&key| key != lost).collect();
        match read(&damaged) {
            // The header's marker is the file's.
            Some((keys, true)) if (12..20).contains(&at) => assert!(keys.is_empty()),
            got => assert_eq!(got, lost.map(|lost| (others(lost), true)), "byte {at}"),
        }
        assert_eq!(read(&file[..at]), lost.map(|lost| ((0..lost).collect(), true)), "cut at {at}");
    }
}

#[test]
fn a_snapshot_stored_as_a_value_is_not_read_after_damage() {
    let mut inner = Vec::new();
    let mut encoder = Encoder::new(*b"a guess!");
    encoder.entry(redis_entry(&[9], b""));
    encoder.write_to(&mut inner).unwrap();
    let mut file = three_blocks(&inner, &[]);
    file[72] ^= 1;
    assert_eq!(read(&file), Some((vec![1, 2], true)));
}

#[test]
fn a_purge_log_of_several_blocks_comes_back_before_the_entries() {
    let zone = name("a.test");
    let log = [1, 9000, 9000, 2].map(|count| record(&vec![Purge::Zone(zone.as_name()); count]));
    let (file, mut found) = (three_blocks(b"value", &log), Vec::new());
    Reader::open(&file[..]).unwrap().read_purge_log(|purge| found.push(purge.to_buf())).unwrap();
    assert_eq!((found, read(&file)), (log.to_vec(), Some((vec![0, 1, 2], false))));
}

#[test]
fn the_journal_keeps_what_came_after_a_save_began_and_survives_a_torn_append() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("journal");
    let reopen = || {
        let mut removals = Vec::new();
        let file = JournalFile::open(&path, |record| removals.push(record.removal.unwrap()));
        (file.unwrap(), removals)
    };
    let target = name("a.test");
    let purge = |count| Removal::Purge(record(&vec![Purge::Name(target.as_name()); count]));
    let removals =
        [purge(100), purge(1), purge(9000), Removal::Flush(None), Removal::Flush(Some(15))];
    let torn = [encode(1, &removals[0]), encode(3, &removals[2])].concat();
    std::fs::write(&path, &torn[..torn.len() - 1]).unwrap();
    let (mut journal, _) = reopen();
    let shown = journal.last_id();
    journal.append(&removals[1..3]).unwrap();
    journal.append(&removals[3..]).unwrap();
    assert_eq!(reopen().1, removals);
    journal.forget_through(shown).unwrap();
    assert_eq!(reopen().1, removals[1..]);
    journal.forget_through(journal.last_id()).unwrap();
    assert!(!path.exists());
}

#[test]
fn damage_to_any_slot_of_a_long_purge_is_noticed() {
    let target = name("a.test");
    let whole = encode(1, &Removal::Purge(record(&[Purge::Name(target.as_name()); 100])));
    for at in (0..whole.len()).step_by(37) {
        let mut damaged = whole.clone();
        damaged[at] ^= 1;
        assert!(
            journal::read(&damaged[..]).any(|record| record.unwrap().removal.is_none()),
            "{at}"
        );
    }
}

#[test]
fn a_load_leaves_out_exactly_what_a_purge_covers() {
    let [asked, alias, server, mail] =
        ["www.A.test", "edge.cdn.net", "ns.b.org", "mx.c.org"].map(name);
    let mut wire = Vec::new();
    Builder::new(&mut wire, 0, Flags::RESPONSE, Question::new(asked.as_name(), rtype::A))
        .record(Section::Answer, asked.as_name(), rtype::CNAME, 60, alias.as_name().as_bytes())
        .record(Section::Authority, server.as_name(), rtype::NS, 60, mail.as_name().as_bytes())
        .finish()
        .unwrap();
    let names =
        ["WWW.a.test", "a.test", "ww.a.test", "Edge.cdn.net", "net", "b.org", "mx.c.org", "."]
            .map(name);
    for target in
        names.iter().flat_map(|name| [Purge::Name, Purge::Zone].map(|kind| kind(name.as_name())))
    {
        let mut removed = Removed::default();
        removed.add(&Removal::Purge(record(&[target])));
        let entry = StoredEntry::Answer { namespace: 0, message: &wire, as_of: 0, hits: 0 };
        let want = target.covers(&Parser::new().parse(&wire).unwrap());
        assert_eq!(removed.covers(entry, &mut Parser::new()), want, "{target:?}");
    }
}

#[test]
fn a_journal_with_a_damaged_start_is_told_from_another_file() {
    let read = |bytes: &[u8]| {
        journal::read(bytes).map(|record| record.map(|r| r.removal).ok()).collect::<Vec<_>>()
    };
    let mut flipped = encode(1, &Removal::Flush(None));
    flipped[2] ^= 4;
    assert_eq!(read(&[0; 100]), []);
    assert_eq!([read(&[0; 280]), read(&flipped)], [[Some(None)], [Some(None)]]);
    assert_eq!(read(&b"pithjnl3".repeat(35)), [None]);
    assert_eq!(read(b"my notes"), [None]);
}
