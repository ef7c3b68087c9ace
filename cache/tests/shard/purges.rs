//! What a purge removes, and what it keeps from being stored.

use pith_cache::Shard;
use pith_cache::protocol::dns::{Name, Section, rtype};
use pith_cache::protocol::{Generation, Key, Purge, Purged, Refusal};

use crate::subnets::from;
use crate::support::*;

/// Has a name in each place that a purge looks at, and in one that it does not.
fn chain(key: Key<'static>) -> Response<'static> {
    Response::to(key)
        .cname(300, "a.alias.test")
        .record(Section::Answer, name("old.test"), rtype::DNAME, 300, name("new.test").as_bytes())
        .record(Section::Answer, name("Edge.CDN.test"), rtype::A, 300, &ADDRESS)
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
        set_pair(&mut shard, b"unbound", &with_trailer(&chain(www()).wire(), 1, 2), NOW);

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
        assert_eq!(get_pair(&mut shard, b"unbound", later).is_none(), is_covered);
        assert_eq!(shard.is_empty(), is_covered);
    }
}

#[test]
fn only_a_purge_of_all_removes_values_that_hold_no_message() {
    let mut shard = shard();
    set_pair(&mut shard, b"key", b"www.example.com", NOW);
    assert_eq!(shard.purge(Purge::Zone(Name::ROOT), NOW), Purged { removed: 0, opaque: 1 });
    assert_eq!(shard.purge(Purge::All, NOW), Purged { removed: 1, opaque: 0 });
    assert!(shard.is_empty());
}

fn generation(shard: &mut Shard) -> Generation {
    lookup(shard, key("missing.test"), STALE, NOW).generation
}

fn fill(shard: &mut Shard, generation: Generation) -> Result<(), Refusal> {
    shard.fill(shard.prepare(&www()), &chain(www()).wire(), generation, NOW)
}

#[test]
fn an_answer_fetched_before_or_during_a_purge_is_refused() {
    let mut shard = shard();
    let before = generation(&mut shard);
    assert_eq!(fill(&mut shard, before), Ok(()));
    let id = shard.begin_purge(Purge::Zone(name("cdn.test")));
    let during = generation(&mut shard);
    while shard.continue_purge(&id, NOW).is_none() {}
    let after = generation(&mut shard);
    let results =
        [before, during, after, Generation::ANY].map(|generation| fill(&mut shard, generation));
    assert_eq!(results, [Err(Refusal::Purged), Err(Refusal::Purged), Ok(()), Ok(())]);
}

#[test]
fn a_generation_from_before_a_restart_is_refused() {
    assert_eq!(fill(&mut shard(), generation(&mut shard())), Err(Refusal::Purged));
}

#[test]
fn purges_run_in_slices_beside_writes_and_each_other() {
    let (mut shard, zones) = (roomy_shard(), ["a.test", "b.test", "kept.test"]);
    let host = |number: usize| key(&format!("host{number}.{}", zones[number % 3]));
    let put = |shard: &mut Shard, key| shard.put(&key, &Response::plain(key, 300).wire(), NOW);
    (0..30_000).for_each(|number| put(&mut shard, host(number)).unwrap());

    let mut running = [0, 1].map(|zone| Some(shard.begin_purge(Purge::Zone(name(zones[zone])))));
    let (mut next, mut slices) = (30_000, 0);
    while let [Some(_), Some(_)] = running {
        for number in next..next + 300 {
            assert_eq!(
                put(&mut shard, host(number)).err(),
                (number % 3 < 2).then_some(Refusal::Purged)
            );
        }
        set_pair(&mut shard, &next.to_be_bytes(), &Response::plain(host(0), 300).wire(), NOW);
        (next, slices) = (next + 300, slices + 1);
        for id in &mut running {
            if let Some(purged) = shard.continue_purge(id.as_ref().unwrap(), NOW) {
                assert_eq!(purged.removed, 10_000);
                *id = None;
            }
        }
    }
    for id in running.iter().flatten() {
        while shard.continue_purge(id, NOW).is_none() {}
    }
    assert!(slices > 100, "{slices} slices");
    assert_eq!(shard.len(), next / 3);
    (0..next)
        .for_each(|number| assert_eq!(shard.get(&host(number), NOW).is_some(), number % 3 == 2));
}

#[test]
fn a_value_whose_name_runs_into_its_tail_is_opaque() {
    let mut shard = shard();
    // The owner points to the id, which reads as a label of 63 bytes.
    let mut value = raw_message(key("a"), [1, 0, 0], &[raw_record(b"\xC0\0", 1, 1, 300, &[1; 4])]);
    value[0] = 63;
    value.extend([0; 40]);
    set_pair(&mut shard, b"k", &value, NOW);
    let purged = shard.purge(Purge::Name(name("example.com")), NOW);
    assert_eq!((purged.removed, purged.opaque), (0, 1));
    assert_eq!(get_pair(&mut shard, b"k", NOW), Some(value));
}
