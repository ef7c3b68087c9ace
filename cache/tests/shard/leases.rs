//! Who is told to resolve, who waits, and what ends the wait.

use pith_cache::protocol::dns::rcode;
use pith_cache::protocol::{Advice, Generation, GetOptions, Key, LeaseId, Purge, Refusal, Release};
use pith_cache::{Caller, Shard};

use crate::subnets::from;
use crate::support::*;

const LEASE: GetOptions = GetOptions { allow_stale: false, want_lease: true };
const TIMEOUT: u32 = 5;

fn caller(connection: u64) -> Caller {
    Caller { connection, request: 7 }
}

fn ask(shard: &mut Shard, key: Key<'_>, connection: u64, now: u32) -> Advice {
    shard.lookup(shard.prepare(&key), LEASE, caller(connection), now).advice
}

#[track_caller]
fn granted(advice: Advice) -> LeaseId {
    let Advice::Resolve(lease) = advice else { panic!("{advice:?} is no lease") };
    lease
}

/// Connection 1 holds the lease, and 2 and 3 wait.
fn contended() -> (Shard, LeaseId) {
    let mut shard = shard();
    let lease = granted(ask(&mut shard, www(), 1, NOW));
    assert_eq!([2, 3].map(|connection| ask(&mut shard, www(), connection, NOW)), [Advice::Wait; 2]);
    assert_eq!(shard.take_woken(), []);
    (shard, lease)
}

#[test]
fn one_caller_resolves_and_its_store_wakes_the_others() {
    let (mut shard, _) = contended();
    assert_eq!(lookup(&mut shard, www(), GetOptions::default(), NOW).advice, Advice::None);
    Response::plain(key("WWW.example.com"), 300).store(&mut shard, NOW);
    assert_eq!(shard.take_woken(), [caller(2), caller(3)]);
    assert_eq!(shard.take_woken(), []);
    assert_eq!(ask(&mut shard, www(), 2, NOW), Advice::None);
    assert_eq!(shard.statistics().leases.open, 0);
}

#[test]
fn there_is_a_lease_for_each_key_and_source() {
    let (mut shard, _) = contended();
    for same in [key("WWW.EXAMPLE.COM"), from("0.0.0.0/0")] {
        assert_eq!(ask(&mut shard, same, 4, NOW), Advice::Wait);
    }
    let others = [
        Key { namespace: 1, ..www() },
        Key { dnssec_ok: true, ..www() },
        from("10.1.2.0/24"),
        from("10.1.3.0/24"),
    ];
    for other in others {
        granted(ask(&mut shard, other, 4, NOW));
        assert_eq!(ask(&mut shard, other, 5, NOW), Advice::Wait);
    }
}

#[test]
fn a_caller_that_finds_a_stale_answer_gets_it_and_waits_for_the_new_one() {
    let mut shard = shard();
    Response::plain(www(), 10).store(&mut shard, NOW - 10);
    let both = GetOptions { allow_stale: true, want_lease: true };
    let first = lookup(&mut shard, www(), both, NOW);
    assert!(first.stale && first.answer.is_some());
    granted(first.advice);
    let second = lookup(&mut shard, www(), both, NOW);
    assert_eq!(
        (second.stale, second.answer.map(ttls), second.advice),
        (true, Some(vec![30]), Advice::Wait)
    );
    Response::plain(www(), 10).store(&mut shard, NOW);
    assert_eq!(shard.take_woken(), [Caller::default()]);
}

#[test]
fn a_release_wakes_the_waiters_and_its_reason_holds_for_five_seconds() {
    for (reason, want) in
        [(Release::Failed, Advice::HoldOff), (Release::Uncacheable, Advice::ResolveAlone)]
    {
        let (mut shard, lease) = contended();
        shard.release(&www(), lease, reason, NOW);
        assert_eq!(shard.take_woken(), [caller(2), caller(3)]);
        assert_eq!([0, 0, 4].map(|later| ask(&mut shard, www(), 1, NOW + later)), [want; 3]);
        granted(ask(&mut shard, www(), 1, NOW + 5));
    }
}

#[test]
fn an_abandoned_lease_passes_on_and_its_id_is_spent() {
    let (mut shard, lease) = contended();
    shard.release(&www(), lease, Release::Abandoned, NOW);
    assert_eq!(shard.take_woken().len(), 2);
    assert_ne!(granted(ask(&mut shard, www(), 2, NOW)), lease);
    shard.release(&www(), lease, Release::Failed, NOW);
    assert_eq!(ask(&mut shard, www(), 3, NOW), Advice::Wait);
}

#[test]
fn a_refused_store_ends_only_its_own_lease_and_a_failure_holds_off_only_who_had_it() {
    let failure = Response::to(www()).code(rcode::SERVFAIL);
    for (response, is_failure) in [(Response::plain(www(), 0), false), (failure, true)] {
        let (mut shard, _) = contended();
        for (connection, woken) in [(9, 0), (1, 2)] {
            shard
                .fill_from(
                    connection,
                    shard.prepare(&www()),
                    &response.wire(),
                    Generation::ANY,
                    NOW,
                )
                .unwrap_err();
            assert_eq!(shard.take_woken().len(), woken);
        }
        let advice = [1, 2, 3].map(|connection| ask(&mut shard, www(), connection, NOW));
        match is_failure {
            true => assert!(matches!(advice, [Advice::HoldOff, Advice::Resolve(_), Advice::Wait])),
            false => assert_eq!(advice, [Advice::ResolveAlone; 3]),
        }
    }
}

#[test]
fn a_flood_of_failures_leaves_room_for_leases() {
    let (mut shard, asked) = (shard(), www());
    for (namespace, reason) in
        (1..10_000).zip([Release::Failed, Release::Uncacheable].into_iter().cycle())
    {
        let key = Key { namespace, ..asked };
        let lease = granted(ask(&mut shard, key, 1, NOW));
        shard.release(&key, lease, reason, NOW);
    }
    assert_eq!(shard.statistics().leases.overflows, 0);
}

#[test]
fn a_store_from_before_a_purge_hands_the_lease_on() {
    let (mut shard, _) = contended();
    let generation = lookup(&mut shard, www(), STALE, NOW).generation;
    shard.purge(Purge::All, NOW);
    let stored =
        shard.fill(shard.prepare(&www()), &Response::plain(www(), 300).wire(), generation, NOW);
    assert_eq!((stored, shard.take_woken().len()), (Err(Refusal::Purged), 2));
    granted(ask(&mut shard, www(), 2, NOW));
}

#[test]
fn a_closed_connection_neither_holds_nor_waits() {
    let (mut shard, _) = contended();
    shard.disconnect(2);
    assert_eq!(shard.take_woken(), []);
    shard.disconnect(1);
    assert_eq!(shard.take_woken(), [caller(3)]);
    granted(ask(&mut shard, www(), 3, NOW));
    assert_eq!(shard.statistics().leases.waiters, 0);
}

#[test]
fn a_lease_times_out() {
    let (mut shard, _) = contended();
    shard.upkeep(NOW + TIMEOUT - 1);
    assert_eq!(shard.take_woken(), []);
    shard.upkeep(NOW + TIMEOUT);
    assert_eq!(shard.take_woken().len(), 2);
    granted(ask(&mut shard, www(), 2, NOW + TIMEOUT));
    assert_eq!(shard.statistics().leases.timeouts, 1);
}

#[test]
fn a_full_table_frees_callers_to_resolve_alone() {
    let mut shard = shard();
    let advice: Vec<_> =
        (0..10_000).map(|namespace| ask(&mut shard, Key { namespace, ..www() }, 1, NOW)).collect();
    let leases = advice.iter().take_while(|advice| matches!(advice, Advice::Resolve(_))).count();
    assert!((256..1000).contains(&leases));
    assert!(advice[leases..].iter().all(|&advice| advice == Advice::ResolveAlone));

    let waiters = (2..100_000)
        .take_while(|&connection| ask(&mut shard, www(), connection, NOW) == Advice::Wait)
        .count();
    assert!((leases..10_000).contains(&waiters));
    assert_eq!(ask(&mut shard, www(), 2, NOW), Advice::ResolveAlone);
    shard.disconnect(1);
    assert_eq!(shard.take_woken().len(), waiters);
    granted(ask(&mut shard, www(), 2, NOW));
}

#[test]
fn a_popular_entry_near_its_end_tells_one_caller_to_refresh_it() {
    for (ttl, window) in [(7, 0), (8, 2), (63, 2), (64, 8), (255, 8), (256, 32), (DAY, 32)] {
        let mut shard = shard();
        Response::plain(www(), ttl).store(&mut shard, NOW);
        for _ in 0..3 {
            assert_eq!(
                ask(&mut shard, www(), 1, NOW + ttl - window - 1),
                Advice::None,
                "TTL {ttl}"
            );
        }
        let due = NOW + ttl - window;
        let first = lookup(&mut shard, www(), LEASE, due);
        assert_eq!((first.answer.is_some(), first.stale), (window > 0, false));
        assert_ne!(first.generation, Generation::ANY);
        granted(first.advice);
        assert_eq!(
            ask(&mut shard, www(), 2, due),
            if window > 0 { Advice::None } else { Advice::Wait }
        );

        // The refreshed entry is as popular as the old one.
        Response::plain(www(), 300).store(&mut shard, due);
        granted(ask(&mut shard, www(), 2, due + 299));
    }
}

#[test]
fn an_entry_is_popular_after_two_hits() {
    let mut shard = shard();
    Response::plain(www(), 300).store(&mut shard, NOW);
    assert_eq!(
        [1, 2].map(|connection| ask(&mut shard, www(), connection, NOW + 299)),
        [Advice::None; 2]
    );
    granted(ask(&mut shard, www(), 3, NOW + 299));
}
