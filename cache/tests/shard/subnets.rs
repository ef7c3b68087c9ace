//! Who is served by an answer that was fetched with a client subnet (RFC 7871, section 7.3).

use hickory_proto::rr::rdata::opt::{EdnsCode, EdnsOption};
use pith_cache::Shard;
use pith_cache::protocol::{Key, Refusal};

use crate::support::*;

/// "" is no subnet.
pub fn from(subnet: &str) -> Key<'static> {
    Key { subnet: subnet.parse().ok(), ..www() }
}

/// The TTL tells the answers apart.
fn store(shard: &mut Shard, source: &str, scope: u8, ttl: u32) {
    Response::plain(from(source), ttl).scope(scope).store(shard, NOW);
}

fn served(shard: &mut Shard, asker: &str) -> Option<u32> {
    shard.get(&from(asker), NOW).map(|hit| ttls(hit)[0])
}

#[test]
fn an_answer_serves_the_askers_within_its_scope() {
    let everyone = ["", "0.0.0.0/0", "10.1.2.0/24", "192.0.2.0/24", "2001:db8::/56"];
    let cases: [(&str, u8, &[&str], &[&str]); _] = [
        (
            "10.1.2.0/24",
            24,
            &["10.1.2.0/24", "10.1.2.128/25", "10.1.2.255/32"],
            &["", "0.0.0.0/0", "10.1.3.0/24", "10.1.2.0/23", "a01:200::/24"],
        ),
        ("10.1.2.0/24", 17, &["10.1.0.0/17", "10.1.127.0/24"], &["10.1.128.0/24", "10.1.0.0/16"]),
        ("10.1.2.0/24", 1, &["127.0.0.0/24"], &["", "128.0.0.0/24"]),
        ("10.1.2.0/24", 0, &everyone[..4], &["2001:db8::/56", "::/0"]),
        ("2001:db8::/56", 0, &["", "::/0", "2001:db9::/48"], &everyone[1..4]),
        (
            "10.1.2.0/24",
            25,
            &["10.1.2.0/24"],
            &["", "10.1.2.0/25", "10.1.2.0/32", "10.1.2.0/23", "10.1.3.0/24"],
        ),
        ("10.1.2.3/32", 32, &["10.1.2.3/32"], &["10.1.2.2/32", "10.1.2.0/24"]),
        ("0.0.0.0/0", 0, &["", "0.0.0.0/0", "::/0"], &everyone[2..]),
        ("0.0.0.0/0", 24, &["", "0.0.0.0/0"], &["0.0.0.0/24"]),
        ("2001:db8:1::/56", 48, &["2001:db8:1:ff00::/56"], &["2001:db8::/56", "32.1.13.184/32"]),
        ("2001:db8::1/128", 128, &["2001:db8::1/128"], &["2001:db8::/128"]),
    ];
    for (source, scope, serves, spares) in cases {
        let mut shard = shard();
        store(&mut shard, source, scope, 300);
        assert_eq!(shard.len(), 1);
        for (askers, want) in [(serves, Some(300)), (spares, None)] {
            for asker in askers {
                assert_eq!(
                    served(&mut shard, asker),
                    want,
                    "{source} with scope {scope}, to {asker:?}"
                );
            }
        }
    }
}

#[test]
fn an_answer_fetched_without_a_subnet_serves_only_such_askers() {
    let mut shard = shard();
    Response::plain(www(), 300).store(&mut shard, NOW);
    assert_eq!(
        ["", "0.0.0.0/0", "0.0.0.0/1"].map(|asker| served(&mut shard, asker)),
        [Some(300), Some(300), None]
    );
}

#[test]
fn a_reply_without_the_option_serves_only_its_source_and_says_so() {
    let mut shard = shard();
    Response::plain(from("10.1.2.0/24"), 300).store(&mut shard, NOW);
    for asker in ["", "192.0.2.0/24", "10.1.2.0/25", "10.1.2.0/23"] {
        assert_eq!(served(&mut shard, asker), None, "{asker}");
    }
    let want = Response::plain(from("10.1.2.0/24"), 300).scope(24).wire();
    assert_eq!(shard.get(&from("10.1.2.0/24"), NOW).unwrap(), want);
    store(&mut shard, "10.1.2.0/24", 24, 200);
    assert_eq!(served(&mut shard, "10.1.2.0/24"), Some(200));
}

#[test]
fn the_longest_scope_wins_in_any_order_of_storing() {
    let mut scopes = [0, 8, 16, 24];
    for turn in 0..8 {
        let mut shard = shard();
        scopes
            .iter()
            .for_each(|&scope| store(&mut shard, "10.1.2.0/24", scope, 100 + u32::from(scope)));
        let askers = ["10.1.2.0/24", "10.1.3.0/24", "10.2.2.0/24", "11.1.2.0/24"];
        assert_eq!(
            askers.map(|asker| served(&mut shard, asker)),
            [124, 116, 108, 100].map(Some),
            "{scopes:?}"
        );
        if turn == 3 { scopes.reverse() } else { scopes.rotate_left(1) }
    }
}

#[test]
fn a_hit_echoes_the_asker_with_the_stored_scope() {
    for (scope, asker) in [(0, "192.0.2.0/24"), (16, "10.1.9.0/24"), (28, "10.1.2.0/24")] {
        let mut shard = shard();
        store(&mut shard, "10.1.2.0/24", scope, 300);
        let edns = judge(shard.get(&from(asker), NOW).unwrap()).edns.unwrap();
        let Some(EdnsOption::Subnet(echo)) = edns.option(EdnsCode::Subnet) else {
            panic!("no echo")
        };
        assert_eq!(format!("{}/{}", echo.addr(), echo.source_prefix()), asker);
        assert_eq!(echo.scope_prefix(), scope);
    }
}

#[test]
fn a_reply_that_echoes_another_subnet_is_refused() {
    for (asked, echoed) in [
        ("10.1.2.0/24", "10.1.3.0/24"),
        ("10.1.2.0/24", "10.1.2.0/23"),
        ("10.1.2.0/24", "a01:200::/24"),
        ("10.1.2.0/24", "0.0.0.0/0"),
        ("0.0.0.0/0", "10.1.2.0/24"),
        ("", "10.1.2.0/24"),
    ] {
        let reply = Response::plain(from(echoed), 300).scope(0).wire();
        assert_eq!(
            shard().put(&from(asked), &reply, NOW),
            Err(Refusal::WrongSubnet),
            "{asked} {echoed}"
        );
    }
}

#[test]
fn a_question_keeps_as_many_subnets_as_fit() {
    let mut shard = shard();
    let subnet = |number: u32| format!("10.{}.{}.0/24", number / 256, number % 256);
    (0..10_000).for_each(|number| store(&mut shard, &subnet(number), 24, 1 + number));
    assert_eq!(shard.len(), 10_000);
    (0..10_000)
        .for_each(|number| assert_eq!(served(&mut shard, &subnet(number)), Some(1 + number)));
}

#[test]
fn an_expired_scope_neither_falls_back_nor_hides_its_successor() {
    for (old, new) in [(24, 16), (24, 0), (28, 24), (28, 26), (16, 24)] {
        let (mut shard, asker) = (shard(), from("10.1.2.0/24"));
        store(&mut shard, "11.0.0.0/24", 0, 900);
        store(&mut shard, "10.1.2.0/24", old, 10);
        assert_eq!(shard.get(&asker, NOW + 10), None);
        assert!(lookup(&mut shard, asker, STALE, NOW + 10).stale);
        Response::plain(asker, 300).scope(new).store(&mut shard, NOW + 10);
        assert_eq!(
            shard.get(&asker, NOW + 10).map(ttls),
            Some(vec![300]),
            "scope {old}, then {new}"
        );
    }
}

#[test]
fn a_delete_or_an_uncacheable_successor_removes_only_what_served_the_asker() {
    for is_delete in [true, false] {
        let (mut shard, asker) = (shard(), from("10.1.2.0/24"));
        for (source, scope) in [("10.1.2.0/24", 24), ("10.1.2.0/24", 16), ("10.1.3.0/24", 24)] {
            store(&mut shard, source, scope, 300);
        }
        Response::plain(www(), 300).store(&mut shard, NOW);
        match is_delete {
            true => assert!(shard.delete(&asker, NOW)),
            false => assert!(
                shard.put(&asker, &Response::plain(asker, 0).scope(24).wire(), NOW).is_err()
            ),
        }
        let left = ["10.1.2.0/24", "10.1.3.0/24", ""].map(|asker| served(&mut shard, asker));
        assert_eq!(left, [None, Some(300), Some(300)]);
    }
}
