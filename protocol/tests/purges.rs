//! The purge log and the index of purged names.

use pith_protocol::dns::{Builder, Flags, NameBuf, Parser, Question, Section, rtype};
use pith_protocol::*;

fn name(text: &str) -> NameBuf {
    text.parse().unwrap()
}

fn record(unix_millis: u64) -> PurgeRecordBuf {
    let id = PurgeId { unix_millis, random: 7 };
    PurgeRecordBuf::new(id, "ops", Purge::Zone(name("a.test").as_name()))
}

/// The answer for `owner`, which is an alias of `target`.
fn alias(owner: &str, target: &str) -> Vec<u8> {
    let (owner, target, mut wire) = (name(owner), name(target), Vec::new());
    Builder::new(&mut wire, 0, Flags::RESPONSE, Question::new(owner.as_name(), rtype::A))
        .record(Section::Answer, owner.as_name(), rtype::CNAME, 60, target.as_name().as_bytes())
        .finish()
        .unwrap();
    wire
}

#[test]
fn the_index_agrees_with_each_purge_by_itself() {
    let texts = [".", "test", "A.test", "x.a.TEST", "xa.test", "b.test", "other"];
    let names = texts.map(name);
    let of_each = |name| [Purge::Name(name), Purge::Zone(name)];
    let purges: Vec<_> = names.iter().map(NameBuf::as_name).flat_map(of_each).collect();
    for (first, second) in purges.iter().flat_map(|a| purges.iter().map(move |b| (a, b))) {
        let mut index = PurgeIndex::default();
        index.add(Generation(1), *first);
        index.add(Generation(2), *second);
        for wire in texts.iter().flat_map(|owner| texts.map(|target| alias(owner, target))) {
            let mut parser = Parser::new();
            let message = parser.parse(&wire).unwrap();
            let want = if second.covers(&message) { 2 } else { first.covers(&message).into() };
            assert_eq!(index.latest_covering(&message), Generation(want), "{first}, {second}");
            assert_eq!(index.covers_after(Generation(1), &message), want == 2);
        }
    }
}

#[test]
fn a_forgotten_purge_covers_everything() {
    let mut index = PurgeIndex::default();
    for number in 1..=11 {
        index.add(Generation(number), Purge::Name(name(&format!("{number}.test")).as_name()));
        index.limit_to(10);
    }
    assert_eq!(index.name_count(), 5);
    let (wire, mut parser) = (alias("a.other", "b.other"), Parser::new());
    let unrelated = parser.parse(&wire).unwrap();
    assert!(index.covers_after(Generation(5), &unrelated));
    assert!(!index.covers_after(Generation(6), &unrelated));
}

#[test]
fn a_log_takes_each_purge_once_and_numbers_them() {
    let mut log = PurgeLog::new(Generation(100));
    let taken = [5, 3, 5].map(|time| log.insert(record(time).as_record()));
    assert_eq!(taken, [Some(Generation(101)), Some(Generation(102)), None]);
    let after =
        |generation| log.after(Generation(generation)).map(|(at, _)| at.0).collect::<Vec<_>>();
    let want = [vec![101, 102], vec![102], vec![], vec![]];
    assert_eq!([0, 101, 102, 999].map(after), want);
    assert_eq!(log.next_id(2, 0).unix_millis, 6, "a slow clock still gives a new id");
}

#[test]
fn only_a_log_that_missed_dropped_purges_takes_the_horizon() {
    let logs = [2, 7, 10].map(|last| {
        let mut log = PurgeLog::with_limit(Generation(0), 300);
        (1..=last).for_each(|time| _ = log.insert(record(time).as_record()));
        log
    });
    let [mut long_away, mut just_in_time, current] = logs;
    let (at, horizon) = current.after(Generation(0)).next().unwrap();
    let horizon = horizon.as_record();
    assert_eq!((at, horizon.id().unix_millis, horizon.is_horizon()), (Generation(7), 7, true));
    assert_eq!(horizon.targets().collect::<Vec<_>>(), [Purge::All]);
    assert!(current.after(at).all(|(_, record)| !record.as_record().is_horizon()));

    assert_eq!(just_in_time.insert(horizon), None);
    assert!(long_away.insert(horizon).is_some());
    assert_eq!(long_away.insert(record(5).as_record()), None);
}

#[test]
fn a_long_list_becomes_several_records() {
    let names: Vec<_> = (0..10_000).map(|number| name(&format!("{number}.example"))).collect();
    let targets: Vec<_> = names.iter().map(|name| Purge::Zone(name.as_name())).collect();
    let (mut rest, mut records) = (&targets[..], Vec::new());
    while !rest.is_empty() {
        let id = PurgeId { unix_millis: 1, random: 2 };
        records.push(PurgeRecordBuf::take(id, &"é".repeat(200), &mut rest));
    }
    let read = records.iter().map(|record| PurgeRecord::new(record.as_record().as_bytes()));
    assert!(read.flat_map(|record| record.unwrap().targets()).eq(targets));
    assert_eq!(records.len(), 3);
}
