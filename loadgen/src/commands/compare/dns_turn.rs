//! What each row does to a server that takes DNS queries.

use anyhow::{Context, Result};

use super::{Arguments, Entrant, Row, Stage, Turn};
use crate::commands::flags::name_of;
use crate::commands::workload::Workload;
use crate::driver::{Action, Order, Plan, Shape, Synthetic};
use crate::figures::Metric;
use crate::target::{FrontSetup, Layout, Measured, Server, Target, Upstream};
use crate::traffic::{Lookups, Popularity};

/// In the `upstream` row, this many queries for each name warm the caches, and this many count.
const FLEET_QUERIES: [u64; 2] = [3, 1];

pub struct DnsTurn<'a> {
    arguments: &'a Arguments,
    workload: &'a Workload,
    upstream: &'a Upstream,
    server: Server,
    /// The first query for each name, and how many names that was.
    fill: Option<(Measured, u64)>,
    /// What the fill added to the resident memory.
    growth: u64,
}

impl<'a> DnsTurn<'a> {
    pub fn begin(entrant: Entrant<'a>, upstream: &'a Upstream) -> Result<Self> {
        let Entrant { arguments, workload, target, stage, label } = entrant;
        let layout = match stage {
            Stage::FarTier => Layout::FarTier,
            Stage::Fleet => Layout::Fleet(arguments.evict_memory.0),
            Stage::Cachedb => Layout::Cachedb,
            _ => Layout::Alone,
        };
        let setup = FrontSetup {
            answers: &workload.answers,
            upstream: upstream.address,
            layout,
            over_tcp: stage == Stage::Tcp,
            busy_poll: arguments.busy_poll,
            threads: arguments.concurrency.threads,
        };
        let mut server = Server::start_front(target, &setup)?;
        server.label = label;
        server.note(None)?;
        Ok(Self { arguments, workload, upstream, server, fill: None, growth: 0 })
    }

    /// Asks for each name once, unless that has been done. Unbound with a far cachedb is so slow
    /// that it is given only the row's time.
    fn filled(&mut self, row: Row) -> Result<&(Measured, u64)> {
        if self.fill.is_none() {
            let mut plan = Plan::whole(row.shape(self.arguments.shape()));
            if matches!(row, Row::CachedbMiss | Row::CachedbHit) {
                plan.duration = self.arguments.duration;
            }
            let (pool, empty) = (self.workload.pool(), self.server.resident_bytes()?);
            let each_once = pool.script(Action::Get, Order::Series(0..pool.len()));
            let measured = self.measure("misses", &each_once, plan)?;
            self.growth = self.server.resident_bytes()?.saturating_sub(empty);
            // Threads that run out of time have not come equally far.
            let names = match measured.tally.operations() {
                all if all == pool.len() => all,
                some => some.div_ceil(2),
            };
            self.fill = Some((measured, names));
        }
        self.fill.as_ref().context("it was just made")
    }

    fn hits(&mut self, row: Row) -> Result<Measured> {
        let (duration, pool) = (self.arguments.duration, self.workload.pool());
        let plan = Plan { duration, ..Plan::whole(row.shape(self.arguments.shape())) };
        let is_one_name = plan.shape == Shape::ONE_AT_A_TIME;
        let names = match self.server.target {
            _ if is_one_name => 1,
            Target::Floor => pool.len(),
            _ => self.filled(row)?.1,
        };
        let script = match names == pool.len() {
            true => self.workload.gets()?,
            false => {
                let lookups = Lookups::new(names as usize, Popularity::UNIFORM, 1)?;
                pool.script(Action::Get, Order::Drawn { lookups, first: 0 })
            }
        };
        self.measure("warming up", &script, Plan { duration: duration / 10, ..plan })?;
        self.measure(&name_of(row), &script, plan)
    }

    fn upstream_share(&mut self) -> Result<Measured> {
        let (pool, traffic) = (self.workload.pool(), &self.arguments.traffic);
        let popularity =
            Popularity { exponent: traffic.zipf.unwrap_or(1.0), ..Popularity::UNIFORM };
        let plan = Plan::whole(Row::Upstream.shape(self.arguments.shape()));
        let mut measured = Measured::default();
        for (queries, seed) in FLEET_QUERIES.into_iter().zip(traffic.seed..) {
            let lookups = Lookups::new(pool.len() as usize, popularity, seed)?;
            let script = pool.script(Action::Get, Order::Drawn { lookups, first: 0 });
            measured = self.measure("Zipf", &script.limited_to(queries * pool.len()), plan)?;
        }
        measured.figures.insert(Metric::SettledBytes, self.server.resident_bytes()? as f64);
        Ok(measured)
    }

    /// Stub resolvers sleep while they wait, and the upstream needs the generator's CPU.
    fn measure(&mut self, phase: &str, script: &Synthetic<'_>, plan: Plan) -> Result<Measured> {
        let threads = if plan.shape == Shape::ONE_AT_A_TIME { 1 } else { self.server.threads() };
        let (before, scripts) = (self.upstream.queries(), &mut script.split(threads as u64));
        let mut measured =
            self.server.measure_each(phase, scripts, Plan { spin: false, ..plan })?;
        let sent = (self.upstream.queries() - before) as f64 / measured.tally.operations() as f64;
        let figures = &mut measured.figures;
        figures.remove(&Metric::HitRatio);
        figures.insert(Metric::UpstreamShare, sent);
        figures
            .insert(Metric::OperationsPerCpuSecond, 1e6 / figures[&Metric::CpuMicrosPerOperation]);
        Ok(measured)
    }
}

impl Turn for DnsTurn<'_> {
    fn play(&mut self, row: Row) -> Result<Measured> {
        match row {
            Row::Memory => {
                let names = self.filled(row)?.1 as f64;
                let bytes = self.growth as f64 / names;
                Ok(Measured::of([(Metric::BytesPerEntry, bytes), (Metric::Entries, names)]))
            }
            Row::Miss | Row::MissTcp | Row::CachedbMiss => Ok(self.filled(row)?.0.clone()),
            Row::Upstream => self.upstream_share(),
            _ => self.hits(row),
        }
    }

    fn server(&self) -> &Server {
        &self.server
    }
}
