//! What a purge removes, and what it keeps from being stored.

use pith_cache::protocol::dns::{Name, Section, rtype};
use pith_cache::protocol::{Generation, Key, Purge, Purged, Refusal};
use pith_cache::{Config, RedisError, RedisKey, Shard};

use crate::subnets::from;
use crate::support::*;

/// Has a name in each place that a purge looks at, and in one that it does not.
fn chain(key: Key<'static>) -> Response<'static> {
    Response::to(key)
        .cname(300, "a.alias.test")
        .record(
            Section::Answer,
            name("a.alias.test"),
            rtype::CNAME,
            300,
            name("edge.cdn.test").as_bytes(),
        )
        .record(Section::Answer, name("Edge.CDN.test"), rtype::A, 300, &ADDRESS)
        .record(
            Section::Authority,
            name("old.test"),
            rtype::DNAME,
            300,
            name("new.test").as_bytes(),
        )
        .record(
            Section::Authority,
            name("parent.test"),
            rtype::NS,
            300,
            name("server.test").as_bytes(),
        )
        .record(Section::Additional, name("glue.test"), rtype::A, 300, &ADDRESS)
}

#[test]
fn a_purge_matches_question_owners_and_alias_targets_on_label_boundaries() {
    let (exactly, zone) = (|text| Purge::Name(name(text)), |text| Purge::Zone(name(text)));
    let covering = [
        "WWW.example.com",
        "a.alias.test",
        "old.test",
        "new.test",
        "edge.cdn.test",
        "parent.test",
        "glue.test",
    ];
    let mut cases: Vec<_> =
        covering.into_iter().flat_map(|text| [(exactly(text), true), (zone(text), true)]).collect();
    cases.extend([
        (Purge::All, true),
        (Purge::Zone(Name::ROOT), true),
        (Purge::Name(Name::ROOT), false),
    ]);
    cases.extend(
        ["example.com", "com", "cdn.test", "alias.test"]
            .into_iter()
            .flat_map(|text| [(exactly(text), false), (zone(text), true)]),
    );
    cases.extend(
        ["ample.com", "example", "sub.www.example.com", "www\\.example.com", "server.test"]
            .map(|text| (zone(text), false)),
    );

    for (purge, is_covered) in cases {
        let mut shard = shard();
        let keys = [www(), Key { namespace: 9, dnssec_ok: true, ..www() }, from("10.1.2.0/24")];
        keys[..2].iter().for_each(|&key| chain(key).store(&mut shard, NOW));
        chain(keys[2]).scope(24).store(&mut shard, NOW);
        set_value(&mut shard, b"unbound", &with_trailer(&chain(www()).wire(), 1, 2), NOW);

        // By now the answers are stale, which must not save them.
        let later = NOW + 300;
        assert_eq!(
            shard.purge(purge, later),
            Purged { removed: 4 * u64::from(is_covered), opaque: 0 },
            "{purge:?}"
        );
        for key in keys {
            assert_eq!(
                lookup(&mut shard, key, STALE, later).answer.is_none(),
                is_covered,
                "{purge:?}"
            );
        }
        assert_eq!(get_value(&mut shard, b"unbound", later).is_none(), is_covered);
        assert_eq!(shard.is_empty(), is_covered);
    }
}

#[test]
fn only_a_purge_of_all_removes_values_that_hold_no_message() {
    let mut shard = shard();
    set_value(&mut shard, b"key", b"www.example.com", NOW);
    assert_eq!(shard.purge(Purge::Zone(Name::ROOT), NOW), Purged { removed: 0, opaque: 1 });
    assert_eq!(shard.purge(Purge::All, NOW), Purged { removed: 1, opaque: 0 });
    assert!(shard.is_empty());
}

fn fill(shard: &mut Shard, generation: Generation) -> Result<(), Refusal> {
    shard.fill(shard.prepare(&www()), &chain(www()).wire(), generation, NOW)
}

fn set(shard: &mut Shard, value: &[u8], generation: Generation) -> Result<(), RedisError> {
    shard.redis_set(shard.prepare_redis(&RedisKey::new(0, b"key")), value, None, generation, NOW)
}

fn zone(text: &str) -> Purge<'static> {
    Purge::Zone(name(text))
}

/// Returns how many slices it took.
fn finish_sweep(shard: &mut Shard) -> usize {
    (1..).find(|_| !shard.sweep(NOW)).unwrap()
}

#[test]
fn a_write_is_refused_only_if_a_purge_since_its_lookup_covers_it() {
    for is_swept in [false, true] {
        let mut shard = shard();
        let before = lookup(&mut shard, www(), STALE, NOW).generation;
        let between = start_purge(&mut shard, [zone("cdn.test")]);
        let after = start_purge(&mut shard, [zone("unrelated.test")]);
        assert_eq!(lookup(&mut shard, www(), STALE, NOW).generation, after);
        if is_swept {
            finish_sweep(&mut shard);
        }
        let value = chain(www()).wire();
        assert_eq!(fill(&mut shard, before), Err(Refusal::Purged));
        assert_eq!(set(&mut shard, &value, before), Err(RedisError::Purged));
        assert_eq!(set(&mut shard, b"no message", before), Ok(()));
        for generation in [between, after, Generation::ANY] {
            assert_eq!(fill(&mut shard, generation), Ok(()));
            assert_eq!(set(&mut shard, &value, generation), Ok(()));
        }
        // What was stored after the purge outlives its sweep, but not another purge.
        let held = |shard: &mut Shard| {
            [shard.get(&www(), NOW).is_some(), get_value(shard, b"key", NOW).is_some()]
        };
        assert_eq!(held(&mut shard), [true; 2]);
        finish_sweep(&mut shard);
        assert_eq!(held(&mut shard), [true; 2]);
        start_purge(&mut shard, [zone("cdn.test")]);
        assert_eq!(held(&mut shard), [false; 2]);
    }
}

#[test]
fn a_generation_that_the_shard_cannot_judge_is_refused() {
    let mut shard = Shard::new(Config { generation: Generation(100), ..config() }).unwrap();
    let results = [99, 100, 101].map(|number| fill(&mut shard, Generation(number)).is_ok());
    assert_eq!(results, [false, true, false]);
    assert_ne!(Config::new(0).generation, Config::new(0).generation);

    // A thousand purged names are remembered, but not any number.
    for (count, want) in [(1000, Ok(())), (20_000, Err(Refusal::Purged))] {
        start_purge(&mut shard, (0..count).map(|number| zone(&format!("{number}.test"))));
        finish_sweep(&mut shard);
        assert_eq!(fill(&mut shard, Generation(100)), want);
    }
    let current = shard.generation();
    assert_eq!(fill(&mut shard, current), Ok(()));
}

fn host(number: usize) -> Key<'static> {
    key(&format!("host{number}.zone{}.test", number % 2000))
}

fn shard_of_hosts() -> Shard {
    let mut shard = roomy_shard();
    (0..30_000).for_each(|number| Response::plain(host(number), 300).store(&mut shard, NOW));
    shard
}

#[test]
fn a_purge_holds_before_its_sweep_has_begun() {
    let mut shard = shard_of_hosts();
    set_value(&mut shard, b"key", &Response::plain(host(0), 300).wire(), NOW);
    let generation = start_purge(&mut shard, [zone("zone0.test")]);
    assert_eq!([0, 1].map(|number| shard.get(&host(number), NOW).is_some()), [false, true]);
    assert!(!shard.delete(&host(2000), NOW));
    assert_eq!(shard.redis_expiry(shard.prepare_redis(&RedisKey::new(0, b"key")), NOW), None);
    let mut scanned = 0;
    scan(&mut shard, NOW, |_| scanned += 1);
    assert_eq!(scanned, 30_000 - 15);
    finish_sweep(&mut shard);
    assert_eq!(shard.take_finished_purges(), [(generation, Purged { removed: 16, opaque: 0 })]);
}

#[test]
fn purges_share_one_sweep_and_each_counts_its_own() {
    let mut shard = shard_of_hosts();
    set_value(&mut shard, b"key", b"no message", NOW);
    start_purge(&mut shard, [zone("nothing.test")]);
    let one_sweep = finish_sweep(&mut shard);
    assert!(one_sweep > 100, "{one_sweep} slices");
    shard.take_finished_purges();

    let numbered = |number| zone(&format!("zone{number}.test"));
    let mut want = vec![(start_purge(&mut shard, (0..1000).map(numbered)), 15_000)];
    for number in 1000..1100 {
        assert!(shard.sweep(NOW));
        want.push((start_purge(&mut shard, [numbered(number)]), 15));
    }
    assert!(finish_sweep(&mut shard) <= one_sweep + 100);
    let want =
        want.into_iter().map(|(generation, removed)| (generation, Purged { removed, opaque: 1 }));
    assert_eq!(shard.take_finished_purges(), want.collect::<Vec<_>>());
    assert_eq!((shard.len(), shard.statistics().purged), (13_501, 16_500));
}

#[test]
fn a_value_whose_name_runs_into_its_tail_is_opaque() {
    let mut shard = shard();
    // The owner points to the id, which reads as a label of 63 bytes.
    let mut value = raw_message(key("a"), [1, 0, 0], &[raw_record(b"\xC0\0", 1, 1, 300, &[1; 4])]);
    value[0] = 63;
    value.extend([0; 40]);
    set_value(&mut shard, b"k", &value, NOW);
    let purged = shard.purge(Purge::Name(name("example.com")), NOW);
    assert_eq!((purged.removed, purged.opaque), (0, 1));
    assert_eq!(get_value(&mut shard, b"k", NOW), Some(value));
}
