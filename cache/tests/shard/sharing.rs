//! What entries repeat is kept once, and never shows in an answer.

use pith_cache::protocol::dns::{Name, NameBuf, Parser, Section, rtype};
use pith_cache::protocol::{Key, Purge};
use pith_cache::{Config, Shard, StoredEntry};
use rand::RngExt;
use rand::distr::{Alphabetic, SampleString};

use crate::support::*;

const WEB_TYPES: [u16; 3] = [rtype::A, rtype::AAAA, rtype::HTTPS];

fn label(len: usize, seed: u32) -> String {
    Alphabetic.sample_string(&mut rng(seed.into()), len).to_lowercase()
}

fn site(number: u32) -> NameBuf {
    format!("www.{}.com", label(10, number)).parse().unwrap()
}

/// An alias into one of ten delivery networks, where only A has a record.
fn site_answer(key: Key<'_>, number: u32) -> Vec<u8> {
    let zone: NameBuf = format!("cdn{}.net", number % 10).parse().unwrap();
    let target: NameBuf = format!("{}.{zone}", label(20, number)).parse().unwrap();
    let (alias, target) = (key.question.name, target.as_name());
    let response =
        Response::to(key).record(Section::Answer, alias, rtype::CNAME, 300, target.as_bytes());
    match key.question.qtype {
        rtype::A => response.record(Section::Answer, target, rtype::A, 300, &ADDRESS),
        _ => response.record(
            Section::Authority,
            zone.as_name(),
            rtype::SOA,
            300,
            &soa_data(zone.as_name()),
        ),
    }
    .wire()
}

fn soa_data(zone: Name<'_>) -> Vec<u8> {
    let numbers = [2_027_010_100, 7200, 901, 1_209_600, 300].map(u32::to_be_bytes);
    [b"\x03ns1", zone.as_bytes(), b"\x0Ahostmaster", zone.as_bytes(), numbers.as_flattened()]
        .concat()
}

fn store_sites(shard: &mut Shard, numbers: std::ops::Range<u32>, types: &[u16]) {
    for (number, name) in numbers.map(|number| (number, site(number))) {
        for key in types.iter().map(|&qtype| Key::new(name.as_name(), qtype)) {
            shard.put(&key, &site_answer(key, number), NOW).unwrap();
        }
    }
}

/// Checks every hit, and returns how many there were.
fn hits(shard: &mut Shard, numbers: std::ops::Range<u32>) -> usize {
    let mut hits = 0;
    for (number, name) in numbers.map(|number| (number, site(number))) {
        for key in WEB_TYPES.map(|qtype| Key::new(name.as_name(), qtype)) {
            hits += shard
                .get(&key, NOW)
                .inspect(|hit| assert_eq!(*hit, site_answer(key, number)))
                .iter()
                .len();
        }
    }
    hits
}

fn bytes_per_entry(shard: &Shard) -> f64 {
    shard.statistics().memory.entry_bytes as f64 / shard.len() as f64
}

#[test]
fn names_are_shared_only_where_they_repeat() {
    let (mut one_type, mut three_types) = (roomy_shard(), roomy_shard());
    store_sites(&mut one_type, 0..10_000, &[rtype::A]);
    store_sites(&mut three_types, 0..10_000, &WEB_TYPES);
    assert_eq!(one_type.statistics().memory.shared_bytes, 0);
    assert!(bytes_per_entry(&three_types) < 0.7 * bytes_per_entry(&one_type));
    assert_eq!(hits(&mut three_types, 0..10_000), 30_000);

    // A refresh keeps sharing, though its piece has long left the table of recent ones.
    store_sites(&mut three_types, 10_000..40_000, &WEB_TYPES);
    let before = three_types.statistics().memory.shared_bytes;
    store_sites(&mut three_types, 5000..10_000, &[rtype::A]);
    assert_eq!(three_types.statistics().memory.shared_bytes, before);
}

#[test]
fn an_nxdomain_of_a_flood_takes_its_name_and_at_most_20_bytes() {
    let (mut shard, zone, mut name_bytes) = (roomy_shard(), name("victim.example"), 0);
    for number in 0..200_000 {
        let name: NameBuf =
            format!("{}.{zone}", label(8 + number as usize % 20, number)).parse().unwrap();
        let denial = Response::to(Key::new(name.as_name(), rtype::A)).nxdomain();
        denial
            .record(Section::Authority, zone, rtype::SOA, 300, &soa_data(zone))
            .store(&mut shard, NOW);
        name_bytes += name.as_name().as_bytes().len() as u64;
    }
    let memory = shard.statistics().memory;
    assert!(memory.index_bytes + memory.segment_bytes < name_bytes + 20 * 200_000, "{memory:?}");
    assert!(memory.shared_bytes < 200_000 / 4, "{memory:?}");
}

#[test]
fn shared_data_outlives_evictions_and_purges_of_other_entries_and_goes_with_the_last() {
    let mut shard = Shard::new(Config { memory: 8 << 20, ..config() }).unwrap();
    for first in (0..100_000).step_by(5000) {
        store_sites(&mut shard, first..first + 5000, &WEB_TYPES);
        assert_eq!(hits(&mut shard, 3000..4000), 3000);
    }
    let statistics = shard.statistics();
    assert!(
        statistics.evictions > 100_000 && statistics.memory.shared_bytes > 1 << 20,
        "{statistics:?}"
    );
    shard.purge(Purge::Zone(name("cdn3.net")), NOW);
    assert_eq!(hits(&mut shard, 3000..4000), 2700);
    assert_eq!(hits(&mut shard, 0..100_000), shard.len());
    shard.purge(Purge::All, NOW);
    settle(&mut shard, NOW);
    let memory = shard.statistics().memory;
    assert!(memory.entry_bytes == 0 && memory.segment_bytes < 1 << 20, "{memory:?}");
}

#[test]
fn a_restore_shares_again_though_it_comes_in_any_order() {
    let (mut old, mut new, mut parser) = (roomy_shard(), roomy_shard(), Parser::new());
    store_sites(&mut old, 0..50_000, &WEB_TYPES);
    new.begin_restore();
    scan(&mut old, NOW, |entry| {
        let StoredEntry::Answer { message, as_of, .. } = entry else { panic!("{entry:?}") };
        let key = Key::of(&parser.parse(message).unwrap(), 0).unwrap();
        new.restore_answer(new.prepare(&key), message, as_of, 0, NOW);
    });
    new.end_restore();
    assert_eq!(new.len(), old.len());
    let sizes = [&old, &new].map(bytes_per_entry);
    assert!(sizes[1] < 1.15 * sizes[0], "{sizes:?}");
}

#[test]
fn addresses_come_back_whether_or_not_they_start_alike() {
    let (mut shard, rng) = (shard(), &mut rng(1));
    for (qtype, len) in [(rtype::A, 4), (rtype::AAAA, 16)].repeat(300) {
        let key = Key::new(
            name("www.example.com"),
            if rng.random_bool(0.2) { rtype::ANY } else { qtype },
        );
        let (mut response, mut address) = (Response::to(key), vec![0_u8; len]);
        for _ in 0..rng.random_range(1..20) {
            address[rng.random_range(len / 4..len)] = rng.random();
            let ttl = if rng.random_bool(0.9) { 300 } else { 400 };
            response = response.record(Section::Answer, key.question.name, qtype, ttl, &address);
        }
        assert_round_trip(&mut shard, key, &response.wire());
    }
}
