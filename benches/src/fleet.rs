//! Counts the upstream queries of resolvers that share Zipf traffic, on real shards and simulated time.

use std::collections::{HashSet, VecDeque};

use anyhow::{Result, ensure};
use pith_cache::{Caller, Shard};
use pith_client::Client;
use pith_loadgen::figures::count;
use pith_loadgen::traffic::{Entry, Lookups, Mix, Model, Popularity};
use pith_protocol::Advice;
use pith_settings::parse;

use crate::results::{Results, Table};
use crate::workload::{SEED, STORED_AT, parse_count, shard, uniform};

/// No cache evicts, so only sharing makes a difference.
const MEMORY: usize = 1 << 30;
const COLD_MILLIS: u64 = 1000;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 8, value_parser = parse::count_in(1..=u8::MAX))]
    resolvers: u8,
    /// How many names recur
    #[arg(long, default_value = "100k", value_parser = parse_count)]
    entries: usize,
    /// How many lookups to play, each at a random resolver
    #[arg(long, default_value = "6M", value_parser = parse_count)]
    lookups: usize,
    /// Lookups in each simulated second, at all resolvers together
    #[arg(long, default_value = "20k", value_parser = parse_count)]
    rate: usize,
    /// How many milliseconds a resolution takes
    #[arg(long, default_value_t = 100, value_parser = parse::count_in(1..=3999_u64))]
    latency: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    Private,
    Plain,
    Leases,
    Refreshing,
}

struct Fleet {
    sharing: Sharing,
    /// One for each resolver, or one for all.
    caches: Vec<Shard>,
    /// The resolver and entry of each query that is under way. No resolver repeats one of its own.
    resolving: HashSet<(usize, u64), foldhash::fast::RandomState>,
    /// The same, in the order and with the millisecond of their answers.
    due: VecDeque<(u64, usize, u64)>,
}

#[derive(Default)]
struct Tally {
    lookups: u64,
    queries: u64,
    /// Queries for what another resolver was resolving at that moment.
    duplicates: u64,
    waits: u64,
}

pub fn run(options: &Options) -> Result<Results> {
    let &Options { resolvers, entries, lookups, rate, latency } = options;
    ensure!(lookups >= 2 * rate, "play at least two seconds: raise --lookups or lower --rate");
    let mut tables = ["In the first second, from cold", "In the second half"].map(Table::new);
    for (sharing, name) in [
        (Sharing::Private, "private caches"),
        (Sharing::Plain, "a plain shared cache"),
        (Sharing::Leases, "leases"),
        (Sharing::Refreshing, "leases and early refresh"),
    ] {
        for (table, tally) in tables.iter_mut().zip(play(options, sharing)?) {
            let figures = [
                ("upstream queries", tally.queries),
                ("of which duplicates", tally.duplicates),
                ("lookups that wait", tally.waits),
            ];
            table.add(
                name,
                figures.map(|(label, all)| (label, 1e3 * all as f64 / tally.lookups as f64)),
            );
        }
    }
    let facts = vec![
        ("resolvers", format!("{resolvers}, with resolutions of {latency} ms")),
        ("traffic", format!("the resolver mix over {} names", count(entries as u64))),
        ("lookups", format!("{} at {} a second", count(lookups as u64), count(rate as u64))),
    ];
    let notes = vec![
        "Figures are per 1,000 lookups. One lookup in 20 is for a name that is never asked for again.",
        "Every resolver joins its own identical queries, as real ones do, and no cache evicts.",
    ];
    Ok(Results {
        tables: tables.into(),
        notes,
        ..Results::new("Upstream queries of a fleet", facts)
    })
}

fn play(options: &Options, sharing: Sharing) -> Result<[Tally; 2]> {
    let resolvers = usize::from(options.resolvers);
    let caches =
        (0..if sharing == Sharing::Private { resolvers } else { 1 }).map(|_| shard(MEMORY));
    let caches = caches.collect::<Result<_>>()?;
    let mut fleet = Fleet { sharing, caches, resolving: HashSet::default(), due: VecDeque::new() };
    let (model, mut scratch) = (Model::new(Mix::Resolver, SEED), Vec::new());
    let numbers = Lookups::new(options.entries, Popularity::of(Mix::Resolver), SEED)?;
    let [mut cold, mut warming, mut warm] = std::array::from_fn(|_| Tally::default());

    for (at, (resolver, number)) in uniform(resolvers, options.lookups, 1).zip(numbers).enumerate()
    {
        let millis = (at * 1000 / options.rate) as u64;
        let now = STORED_AT + (millis / 1000) as u32;
        while let Some((_, resolver, number)) = fleet.due.pop_front_if(|due| due.0 <= millis) {
            fleet.resolving.remove(&(resolver, number));
            let (Entry { key, response }, cache) =
                (model.entry(number, &mut scratch), fleet.cache(resolver));
            // A response that the rules refuse is simply resolved again.
            let _ = cache.put(&key, response, now);
            cache.take_woken();
        }
        let tally = match millis {
            ..COLD_MILLIS => &mut cold,
            _ if at < options.lookups / 2 => &mut warming,
            _ => &mut warm,
        };
        let (is_answered, must_resolve) =
            fleet.look_up(resolver, model.entry(number, &mut scratch), now);
        tally.lookups += 1;
        tally.waits += u64::from(!is_answered);
        if must_resolve && !fleet.resolving.contains(&(resolver, number)) {
            tally.queries += 1;
            tally.duplicates +=
                u64::from((0..resolvers).any(|other| fleet.resolving.contains(&(other, number))));
            fleet.resolving.insert((resolver, number));
            fleet.due.push_back((millis + options.latency, resolver, number));
        }
    }
    Ok([cold, warm])
}

impl Fleet {
    fn cache(&mut self, resolver: usize) -> &mut Shard {
        let count = self.caches.len();
        &mut self.caches[resolver % count]
    }

    /// Whether the asker has an answer at once, and whether the resolver is to ask upstream.
    fn look_up(&mut self, resolver: usize, Entry { key, .. }: Entry<'_>, now: u32) -> (bool, bool) {
        let (sharing, cache) = (self.sharing, self.cache(resolver));
        if sharing != Sharing::Refreshing && cache.get(&key, now).is_some() {
            return (true, false);
        }
        if matches!(sharing, Sharing::Private | Sharing::Plain) {
            return (false, true);
        }
        let found = cache.lookup(cache.prepare(&key), Client::RESOLVING, Caller::default(), now);
        let must_resolve = matches!(found.advice, Advice::Resolve(_) | Advice::ResolveAlone);
        // The holder of a stale entry's lease waits for the fresh answer.
        (found.answer.is_some() && !(found.stale && must_resolve), must_resolve)
    }
}
