use pith_cache::Stored;
use pith_protocol::PurgeBuf;
use pith_protocol::dns::{Builder, Flags, NameBuf, Parser, Question, Section, rtype};

use super::format::{Encoder, Header, Reader};
use super::journal::{self, Journal};
use super::removed::Removed;
use super::{Records, Removal};

fn name(text: &str) -> NameBuf {
    text.parse().unwrap()
}

fn purge(purge: PurgeBuf) -> Removal {
    Removal::Purge(Box::new(purge))
}

/// Three blocks of one pair each, whose keys are 0, 1 and 2.
fn three_blocks(value: &[u8]) -> Vec<u8> {
    let (mut encoder, mut file) = (Encoder::new(*b"8 random"), Vec::new());
    encoder.header(&Header::default());
    for key in 0..3 {
        encoder.entry(Stored::Pair { database: 0, key: &[key], value, expires_at: None });
        encoder.write_to(&mut file).unwrap();
    }
    encoder.end();
    encoder.write_to(&mut file).unwrap();
    file
}

/// The keys, and whether damage was noticed.
fn read(file: &[u8]) -> Option<(Vec<u8>, bool)> {
    let (mut reader, mut keys) = (Reader::open(file).ok()?, Vec::new());
    while let Some(block) = reader.next_block().unwrap() {
        for stored in Records(block) {
            let Stored::Pair { key, .. } = stored else { panic!("{stored:?}") };
            keys.extend(key);
        }
    }
    Some((keys, reader.damage().is_some()))
}

#[test]
fn damage_to_any_byte_is_noticed_and_costs_only_its_block() {
    let file = three_blocks(b"value");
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
    encoder.entry(Stored::Pair { database: 0, key: &[9], value: b"", expires_at: None });
    encoder.write_to(&mut inner).unwrap();
    let mut file = three_blocks(&inner);
    file[72] ^= 1;
    assert_eq!(read(&file), Some((vec![1, 2], true)));
}

#[test]
fn the_journal_keeps_what_came_after_a_save_began_and_survives_a_torn_append() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("journal");
    let reopen = || {
        let mut removals = Vec::new();
        (Journal::open(&path, |record| removals.push(record.removal.unwrap())).unwrap(), removals)
    };
    let removals = [
        purge(PurgeBuf::All),
        purge(PurgeBuf::Name(name("a.test"))),
        purge(PurgeBuf::Zone(name(
            &["x".repeat(63), "x".repeat(63), "x".repeat(63), "x".repeat(61)].join("."),
        ))),
        Removal::Flush(None),
        Removal::Flush(Some(15)),
    ];
    let torn = [journal::encode(1, &removals[0]), journal::encode(3, &removals[4])].concat();
    std::fs::write(&path, &torn[..torn.len() - 1]).unwrap();
    let (mut journal, _) = reopen();
    let shown = journal.end();
    removals[1..].iter().for_each(|removal| journal.append(removal).unwrap());
    assert_eq!(reopen().1, removals);
    journal.forget_until(shown).unwrap();
    assert_eq!(reopen().1, removals[1..]);
    journal.forget_until(journal.end()).unwrap();
    assert!(!path.exists());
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
    let texts =
        ["WWW.a.test", "a.test", "ww.a.test", "Edge.cdn.net", "net", "b.org", "mx.c.org", "."];
    for target in
        texts.iter().flat_map(|text| [PurgeBuf::Name(name(text)), PurgeBuf::Zone(name(text))])
    {
        let mut removed = Removed::default();
        removed.add(&purge(target.clone()));
        let stored = Stored::Answer { namespace: 0, message: &wire, as_of: 0 };
        let want = target.as_purge().covers(&Parser::new().parse(&wire).unwrap());
        assert_eq!(removed.covers(stored, &mut Parser::new()), want, "{target:?}");
    }
}

#[test]
fn a_journal_with_a_damaged_start_is_told_from_another_file() {
    let read = |bytes: &[u8]| {
        journal::read(bytes).map(|record| record.map(|r| r.removal).ok()).collect::<Vec<_>>()
    };
    let mut flipped = journal::encode(1, &Removal::Flush(None));
    flipped[2] ^= 4;
    assert_eq!(read(&[0; 100]), []);
    assert_eq!([read(&[0; 280]), read(&flipped)], [[Some(None)], [Some(None)]]);
    assert_eq!(read(&b"pithjnl2".repeat(35)), [None]);
    assert_eq!(read(b"my notes"), [None]);
}
