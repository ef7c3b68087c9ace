//! Holds a shard to a plain model of subnets, leases and purges, with its calls made in batches.

use std::collections::HashMap;

use pith_cache::protocol::dns::{Section, rtype};
use pith_cache::protocol::{
    Advice, Generation, GetOptions, Key, LeaseId, Purge, Refusal, Release, Subnet,
};
use pith_cache::{Caller, Config, Prepared, Shard};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::support::*;

const STALE_FOR: u32 = 4;
const LEASE_TIMEOUT: u32 = 5;
const ZONES: [&str; 4] = ["a.test", "b.test", "cdn.test", "edge.test"];
const SUBNETS: [&str; 7] = [
    "",
    "10.1.2.0/24",
    "10.1.3.0/24",
    "10.2.0.0/16",
    "10.2.1.0/24",
    "11.0.0.0/24",
    "2001:db8::/56",
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Audience {
    NoSubnet,
    Within(Subnet),
    Exactly(Subnet),
}

/// An alias into a zone, which has no record of the type asked for.
#[derive(Clone, Copy)]
struct Answer {
    zone: &'static str,
    serial: u32,
    scope: Option<u8>,
    deadline: u32,
}

struct Lease {
    id: LeaseId,
    holder: u64,
    ends_at: u32,
    waiters: Vec<Caller>,
}

struct Call {
    key: Key<'static>,
    caller: Caller,
    /// For a put: the answer, its bytes, and the generation of its lookup.
    put: Option<(Answer, Vec<u8>, Generation)>,
}

#[derive(Default)]
struct Model {
    now: u32,
    /// By the key without its subnet.
    answers: HashMap<(Key<'static>, Audience), Answer>,
    leases: HashMap<Key<'static>, Lease>,
    woken: Vec<Caller>,
    purged_at: HashMap<&'static str, Generation>,
}

impl Answer {
    fn wire(&self, key: Key<'static>, ttl: u32) -> Vec<u8> {
        let numbers = [self.serial, 7200, 900, 1_209_600, 60].map(u32::to_be_bytes);
        let servers = [name("ns1.provider.example"), name("hostmaster.provider.example")];
        let soa = [servers[0].as_bytes(), servers[1].as_bytes(), numbers.as_flattened()].concat();
        let response = Response::to(key).cname(ttl, &format!("k3x9q2w7.{}", self.zone)).record(
            Section::Authority,
            name(self.zone),
            rtype::SOA,
            ttl,
            &soa,
        );
        self.scope.into_iter().fold(response, Response::scope).wire()
    }

    fn audience(&self, key: Key<'_>) -> Audience {
        match (key.subnet, self.scope) {
            (None, _) => Audience::NoSubnet,
            (Some(source), Some(scope)) if scope <= source.prefix() => {
                Audience::Within(source.truncate(scope))
            }
            (Some(source), _) => Audience::Exactly(source),
        }
    }

    fn is_covered(&self, key: Key<'_>, zone: &str) -> bool {
        self.zone == zone || key.question.name.is_within(name(zone))
    }
}

impl Audience {
    /// If it includes the asker, how narrow it is.
    fn rank(self, asker: Option<Subnet>) -> Option<u8> {
        match (self, asker) {
            (Self::NoSubnet, None) => Some(u8::MAX),
            (Self::Within(all), None) if all.prefix() == 0 => Some(0),
            (Self::Within(subnet), Some(asker)) if subnet.covers(&asker) => Some(subnet.prefix()),
            (Self::Exactly(source), Some(asker)) if source == asker => Some(u8::MAX),
            _ => None,
        }
    }
}

impl Model {
    /// The answers for a key's asker, each after its rank.
    fn serving(&self, key: Key<'static>) -> Vec<(u8, Audience, Answer)> {
        let question = Key { subnet: None, ..key };
        let own = self.answers.iter().filter(|((held, _), _)| *held == question);
        own.filter_map(|(&(_, audience), &answer)| {
            Some((audience.rank(key.subnet)?, audience, answer))
        })
        .collect()
    }

    fn lookup(
        &mut self,
        shard: &mut Shard,
        Call { key, caller, .. }: &Call,
        prepared: Prepared<'_>,
    ) {
        let (key, now, mut best) = (*key, self.now, self.serving(*key));
        // Without a subnet, a fresh answer of its own wins, or else any that lasts longest.
        let merit = |&(rank, _, answer): &(u8, Audience, Answer)| match key.subnet {
            Some(_) => (true, rank.into()),
            None => (rank > 0 && answer.deadline > now, answer.deadline),
        };
        let top = best.iter().map(merit).max();
        best.retain(|found| Some(merit(found)) == top);
        let is_fresh = best.iter().any(|(.., answer)| answer.deadline > now);

        let found = shard.lookup(
            prepared,
            GetOptions { allow_stale: true, want_lease: true },
            *caller,
            now,
        );
        let hits = best.iter().map(|&(.., answer)| {
            let scope = key.subnet.map(|source| answer.scope.unwrap_or(source.prefix()));
            Answer { scope, ..answer }.wire(key, if is_fresh { answer.deadline - now } else { 30 })
        });
        let hits: Vec<_> = hits.collect();
        assert!(
            found.answer.map_or(hits.is_empty(), |hit| hits.iter().any(|want| want == hit)),
            "{key:?}"
        );
        assert_eq!(found.stale, !hits.is_empty() && !is_fresh);
        match (is_fresh, self.leases.get_mut(&key), found.advice) {
            (true, _, Advice::None) => {}
            (false, Some(lease), Advice::Wait) => lease.waiters.push(*caller),
            (false, None, Advice::Resolve(id)) => {
                let (holder, ends_at) = (caller.connection, now + LEASE_TIMEOUT);
                self.leases.insert(key, Lease { id, holder, ends_at, waiters: Vec::new() });
            }
            (.., advice) => panic!("{advice:?} for {key:?}"),
        }
    }

    fn put(&mut self, shard: &mut Shard, Call { key, caller, put }: &Call, prepared: Prepared<'_>) {
        let (key, (answer, wire, generation)) = (*key, put.as_ref().unwrap());
        let is_purged =
            self.purged_at.iter().any(|(zone, at)| at > generation && answer.is_covered(key, zone));
        let stored = shard.fill_from(caller.connection, prepared, wire, *generation, self.now);
        assert_eq!(stored.err(), is_purged.then_some(Refusal::Purged));
        self.end_leases(|leased, lease| {
            leased == key && (!is_purged || lease.holder == caller.connection)
        });
        if is_purged {
            return;
        }
        let (question, audience) = (Key { subnet: None, ..key }, answer.audience(key));
        for (rank, old_audience, old) in self.serving(key) {
            let is_same_scope =
                old.scope.is_none() && key.subnet.map(Audience::Within) == Some(audience);
            if Some(rank) > audience.rank(key.subnet) && (old.deadline <= self.now || is_same_scope)
            {
                self.answers.remove(&(question, old_audience));
            }
        }
        self.answers.insert((question, audience), *answer);
    }

    /// Makes one call that cannot be part of a batch.
    fn other_call(&mut self, shard: &mut Shard, key: Key<'static>, rng: &mut Rng) {
        match rng.random_range(0..10) {
            0 => {
                let zone = ZONES.choose(rng).unwrap();
                self.purged_at.insert(zone, start_purge(shard, [Purge::Zone(name(zone))]));
                self.answers.retain(|&(key, _), answer| !answer.is_covered(key, zone));
            }
            1 | 2 => {
                let serving = self.serving(key);
                assert_eq!(shard.delete(&key, self.now), !serving.is_empty());
                serving.iter().for_each(|&(_, audience, _)| {
                    _ = self.answers.remove(&(Key { subnet: None, ..key }, audience))
                });
            }
            3 => {
                let closed = rng.random_range(0..4);
                shard.disconnect(closed);
                self.leases
                    .values_mut()
                    .for_each(|lease| lease.waiters.retain(|waiter| waiter.connection != closed));
                self.end_leases(|_, lease| lease.holder == closed);
            }
            4 if self.leases.contains_key(&key) => {
                shard.release(&key, self.leases[&key].id, Release::Abandoned, self.now);
                self.end_leases(|leased, _| leased == key);
            }
            5 | 6 => {
                self.now += 1;
                let now = self.now;
                shard.upkeep(now);
                self.answers.retain(|_, answer| answer.deadline + STALE_FOR > now);
                self.end_leases(|_, lease| lease.ends_at <= now);
            }
            _ => (0..rng.random_range(0..12)).for_each(|_| _ = shard.sweep(self.now)),
        }
    }

    fn end_leases(&mut self, has_ended: impl Fn(Key<'_>, &Lease) -> bool) {
        let ended = self.leases.extract_if(|key, lease| has_ended(*key, lease));
        self.woken.extend(ended.flat_map(|(_, lease)| lease.waiters));
    }
}

#[test]
fn subnets_leases_and_purges_in_batches() {
    let config =
        Config { stale_for: STALE_FOR, generation: Generation(1), memory: 16 << 20, ..config() };
    let (mut shard, mut model, rng) =
        (Shard::new(config).unwrap(), Model { now: NOW, ..Model::default() }, &mut rng(1));
    // So that a sweep takes many slices.
    (0..3000_u32).for_each(|number| set_value(&mut shard, &number.to_be_bytes(), b"filler", NOW));
    let names = ["www.a.test", "www.b.test", "www.c.test"].map(name);
    let any_key = |rng: &mut Rng| Key {
        subnet: SUBNETS.choose(rng).unwrap().parse().ok(),
        ..Key::new(*names.choose(rng).unwrap(), *[rtype::AAAA, rtype::HTTPS].choose(rng).unwrap())
    };
    let (mut requests, mut most_shared) = (0.., 0);
    for _ in 0..4000 {
        let mut any_call = |request| {
            let (key, ttl) = (any_key(rng), rng.random_range(1..8));
            let scope = key
                .subnet
                .and(*[None, Some(0), Some(8), Some(16), Some(24), Some(28)].choose(rng).unwrap());
            let (zone, serial) = (ZONES.choose(rng).unwrap(), rng.random_range(0..3));
            let answer = Answer { zone, serial, scope, deadline: model.now + ttl };
            let generation =
                Generation(shard.generation().0.saturating_sub(rng.random_range(0..2)).max(1));
            let put = rng.random_bool(0.3).then(|| (answer, answer.wire(key, ttl), generation));
            Call { key, caller: Caller { connection: rng.random_range(0..4), request }, put }
        };
        let calls: Vec<_> = requests.by_ref().take(12).map(&mut any_call).collect();
        shard.for_each_prepared(
            &calls,
            |call| (&call.key, call.put.as_ref().map(|(_, wire, _)| &wire[..])),
            |shard, call, prepared| match call.put {
                Some(_) => model.put(shard, call, prepared),
                None => model.lookup(shard, call, prepared),
            },
        );
        model.other_call(&mut shard, any_key(rng), rng);
        let mut woken = [shard.take_woken(), std::mem::take(&mut model.woken)];
        woken.iter_mut().for_each(|callers| callers.sort_by_key(|caller| caller.request));
        assert_eq!(woken[0], woken[1]);
        most_shared = most_shared.max(shard.statistics().memory.shared_bytes);
    }
    let statistics = shard.statistics();
    assert!(
        statistics.purged > 1000 && statistics.leases.waits > 1000 && most_shared > 0,
        "{statistics:?}"
    );
    assert!(statistics.native.stale_hits > 1000 && statistics.refused(Refusal::Purged) > 1000);
}
