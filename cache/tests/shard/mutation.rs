//! Damages valid messages at random. Nothing may panic, and whatever is stored must come back.

use hickory_proto::op::Message;
use pith_cache::protocol::dns::{Parser, Section, option, rtype};
use pith_cache::protocol::{Key, Purge};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::records::samples;
use crate::subnets::from;
use crate::support::*;

fn originals() -> Vec<Vec<u8>> {
    let signed = Key { dnssec_ok: true, ..from("10.1.2.0/24") };
    let chain = |key| {
        let edge = name("edge.example.com");
        Response::to(key)
            .cname(900, "edge.example.com")
            .record(Section::Answer, edge, rtype::A, 300, &ADDRESS)
            .ns(DAY)
    };
    let mut responses = vec![
        chain(www()),
        chain(signed)
            .scope(16)
            .option(option::EXTENDED_ERROR, b"\0\x03old")
            .option(option::COOKIE, &[1; 8]),
        Response::to(www()).nxdomain().cname(60, "gone.test").soa(900, 300),
    ];
    responses.extend(samples().iter().map(|(rtype, data)| {
        let key = Key { dnssec_ok: rtype % 2 == 0, ..Key::new(name("www.example.com"), *rtype) };
        Response::to(key).answer(300, data).answer(300, data).ns(600)
    }));
    responses.iter().map(Response::wire).collect()
}

fn mutate(wire: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.random_range(0..wire.len() - 1);
    match rng.random_range(0..8) {
        0 => wire[at] = rng.random(),
        1 => wire[at] ^= 1 << rng.random_range(0..8),
        2 => wire[at] = *[0, 1, 5, 6, 41, 46, 63, 64, 0xC0, 0xFF].choose(rng).unwrap(),
        3 => wire.insert(at, rng.random()),
        4 if at > 12 => _ = wire.remove(at),
        // A record changes its section.
        5 => wire.swap(7 + 2 * rng.random_range(0..3), 7 + 2 * rng.random_range(0..3)),
        // A pointer gets another target.
        _ => {
            if let Some(pointer) = (at..wire.len() - 1).find(|&at| wire[at] == 0xC0) {
                wire[pointer + 1] = rng.random_range(0..=pointer.min(255)) as u8;
            }
        }
    }
}

#[test]
fn a_damaged_message_is_refused_or_comes_back_with_the_same_records() {
    let (originals, fallback, rng) = (originals(), www(), &mut rng(1));
    let (mut shard, mut parser, mut judged) = (shard(), Parser::new(), 0);
    for round in 0..300_000 {
        let mut wire = originals.choose(rng).unwrap().clone();
        (0..rng.random_range(1..=3)).for_each(|_| mutate(&mut wire, rng));
        assert_redis_round_trip(&mut shard, &wire);
        assert_redis_round_trip(&mut shard, &with_trailer(&wire, NOW.into(), u64::from(NOW) + 300));

        let parsed = parser.parse(&wire).ok();
        let key = parsed.and_then(|message| Key::of(&message, round).ok()).unwrap_or(fallback);
        if shard.put(&key, &wire, NOW + 10).is_ok() {
            let hit = shard.get(&key, NOW + 10).expect("it was just stored");
            Parser::new().parse(hit).unwrap_or_else(|error| panic!("{error}: {wire:02x?}"));
            // The judge is stricter about record data, and slow.
            if round % 4 == 0
                && let Ok(stored) = Message::from_vec(&wire)
                && !has_unread_name(&stored)
            {
                let hit =
                    Message::from_vec(hit).unwrap_or_else(|error| panic!("{error}: {wire:02x?}"));
                assert_same_records(&hit, &stored);
                judged += 1;
            }
        }
        if round % 10_000 == 0 {
            shard.purge(Purge::Zone(name("test")), NOW + 10);
        }
    }
    assert!(judged > 5000, "only {judged} were stored and judged");
}

/// The judge leaves these types' data unread, so it would take a rewritten pointer for a change.
fn has_unread_name(message: &Message) -> bool {
    records(message).any(|record| {
        matches!(
            record.record_type().into(),
            3 | 4 | 7..=9 | 14 | 17 | 18 | 21 | 24 | 26 | 30 | 36 | 39 | 46 | 47_u16
        )
    })
}
