//! What each row of a comparison does to a server.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Arguments;
use crate::commands::options::{Workload, name_of};
use crate::commands::run::bytes_per_entry;
use crate::driver::{Action, Order, Pace, Plan, Shape, Tally};
use crate::figures::{Figures, Metric};
use crate::target::{Control, Measured, Server, Setup, Target};
use crate::traffic::{Lookups, Popularity};

/// Puts between two looks at whether a server has begun to evict.
const STRETCH: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Row {
    /// Growth in resident memory over the entries held, with nothing evicted
    Memory,
    /// Puts that fill an empty server
    Put,
    /// Pipelined gets
    Get,
    /// Each batch of gets as one command, where the protocol has one
    MultiGet,
    /// Pipelined gets of entries that are not stored
    Miss,
    /// Gets at depth 1 on 32 connections
    #[value(name = "get-32")]
    #[serde(rename = "get-32")]
    Get32,
    /// Gets at depth 1 on 1,000 connections
    #[value(name = "get-1000")]
    #[serde(rename = "get-1000")]
    Get1000,
    /// One get at a time
    RoundTrip,
    /// Gets at --rate
    TailQuiet,
    /// Gets at --rate, while every entry is searched for a zone's names
    TailPurge,
    /// Gets at --rate, while snapshots are written
    TailSnapshot,
    /// Puts of entries that are already stored
    Overwrite,
    /// Lookups of the whole mix, with a put after each miss
    Resolve,
    /// Puts of new entries into a full server
    Evict,
    /// Gets and puts at --rate, in a full server
    TailEvict,
    /// Gets and puts at --rate, as the entry count passes a power of two
    TailGrowth,
}

/// Rows of one stage share a server. Each round starts a fresh one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Frugal,
    Filled,
    Full,
    Growing,
}

impl Row {
    pub fn stage(self) -> Stage {
        match self {
            Self::Memory => Stage::Frugal,
            Self::Evict | Self::TailEvict => Stage::Full,
            Self::TailGrowth => Stage::Growing,
            _ => Stage::Filled,
        }
    }

    /// The metric that the row is judged by.
    pub fn headline(self) -> Metric {
        match self {
            Self::Memory => Metric::BytesPerEntry,
            Self::Put
            | Self::Get
            | Self::MultiGet
            | Self::Miss
            | Self::Overwrite
            | Self::Resolve
            | Self::Evict => Metric::CpuMicrosPerOperation,
            Self::Get32 | Self::Get1000 => Metric::OperationsPerSecond,
            Self::RoundTrip => Metric::P50Micros,
            _ => Metric::P999Micros,
        }
    }

    pub fn suits(self, target: Target) -> bool {
        match target {
            Target::Floor => matches!(
                self,
                Self::Get | Self::Get32 | Self::Get1000 | Self::RoundTrip | Self::TailQuiet
            ),
            Target::Memcached => !matches!(self, Self::TailPurge | Self::TailSnapshot),
            _ => true,
        }
    }

    pub fn shape(self, usual: Shape) -> Shape {
        match self {
            Self::Get32 => Shape { connections: 32, depth: 1 },
            Self::Get1000 => Shape { connections: 1000, depth: 1 },
            Self::RoundTrip => Shape { connections: 1, depth: 1 },
            _ => usual,
        }
    }

    pub fn is_paced(self) -> bool {
        self.headline() == Metric::P999Micros
    }
}

/// One server's turn at the rows of one stage.
pub struct Turn<'a> {
    arguments: &'a Arguments,
    workload: &'a Workload,
    pub server: Server,
    /// The number of the next entry that the server has not been given.
    fresh: u64,
    /// The figures of the stage's preparation, which are those of its first row.
    prepared: Option<Measured>,
}

impl<'a> Turn<'a> {
    /// Starts a server and brings it to the state that `rows`, all of one stage, need.
    pub fn begin(
        arguments: &'a Arguments,
        workload: &'a Workload,
        target: Target,
        rows: &[Row],
        label: String,
    ) -> Result<Self> {
        let stage = rows[0].stage();
        let setup = Setup {
            form: arguments.form,
            memory: (stage == Stage::Full).then_some(arguments.evict_memory.0),
            frugal: stage == Stage::Frugal,
            shards: arguments.shards.into(),
            allocator: arguments.allocator,
            snapshots: rows.contains(&Row::TailSnapshot),
            tls: arguments.tls,
            ..Setup::new(&workload.answers)
        };
        let mut server = Server::start(target, &setup)?;
        (server.label, server.allow_stale) = (label, true);
        server.note(0.0)?;
        let mut turn = Self { arguments, workload, server, fresh: 0, prepared: None };
        match stage {
            _ if target == Target::Floor => {}
            Stage::Frugal => turn.weigh()?,
            Stage::Filled => turn.prepared = Some(turn.store(workload.pool().len())?),
            Stage::Full => turn.fill_to_the_limit()?,
            Stage::Growing => {
                // Hash tables double at a power of two. A third of the row's puts come before it.
                let puts = arguments.rate / 2.0 * arguments.duration.as_secs_f64();
                let edge = 1_u64 << workload.pool().len().ilog2();
                turn.store(edge.saturating_sub((puts / 3.0) as u64).max(1))?;
            }
        }
        if rows.iter().any(|row| row.is_paced()) {
            // Freeing the last server's memory can pause a virtual machine for seconds afterwards,
            // which would count against whichever server fills soonest.
            turn.server.rest(arguments.duration)?;
        }
        Ok(turn)
    }

    pub fn play(&mut self, row: Row) -> Result<Measured> {
        let Arguments { shape, rate, duration, .. } = *self.arguments;
        let pace = if row.is_paced() { Pace::Rate(rate) } else { Pace::Closed };
        let plan = Plan { shape: row.shape(shape), pace, warmup: duration / 10, duration };
        let (name, pool) = (name_of(row), self.workload.pool());
        self.server.multi_get = row == Row::MultiGet;
        let mut script = match row {
            Row::Memory | Row::Put => return self.prepared.take().context("the row is repeated"),
            Row::Overwrite => self.workload.gets()?.with_action(Action::Put),
            Row::Resolve => self.workload.resolves(0)?,
            Row::Miss => pool.script(Action::Get, Order::Series(self.fresh..u64::MAX)),
            Row::Evict => pool.script(Action::Put, Order::Series(self.fresh..u64::MAX)),
            Row::TailEvict | Row::TailGrowth => {
                // The latest entries, which even a full server still holds at first.
                let recent =
                    Lookups::new(self.fresh.min(STRETCH) as usize, Popularity::UNIFORM, 1)?;
                let first = self.fresh.saturating_sub(STRETCH);
                pool.script(Action::Get, Order::Drawn { lookups: recent, first })
                    .with_puts_from(self.fresh)
            }
            _ => self.workload.gets()?,
        };
        let chore = match row {
            Row::TailPurge => Control::purge,
            Row::TailSnapshot => Control::snapshot,
            _ => {
                let measured = self.server.measure(&name, &mut script, plan)?;
                self.fresh = self.fresh.max(script.next_new());
                return Ok(measured);
            }
        };
        let (mut control, is_over) = (self.server.control.reconnect()?, AtomicBool::new(false));
        std::thread::scope(|scope| {
            let chores = scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    chore(&mut control)?;
                }
                anyhow::Ok(())
            });
            let measured = self.server.measure(&name, &mut script, plan);
            is_over.store(true, Ordering::Relaxed);
            chores.join().expect("a chore does not panic").and(measured)
        })
    }

    /// Puts `count` new entries.
    fn store(&mut self, count: u64) -> Result<Measured> {
        let numbers = self.fresh..self.fresh + count;
        self.fresh = numbers.end;
        let mut script = self.workload.pool().script(Action::Put, Order::Series(numbers));
        self.server.measure("fill", &mut script, Plan::whole(self.arguments.shape))
    }

    fn weigh(&mut self) -> Result<()> {
        let (empty, pool) = (self.server.counters()?, self.workload.pool());
        self.store(pool.len())?;
        // Redis finishes growing its table only as it is used. This also checks what is held.
        let mut reads = pool.script(Action::Get, Order::Series(0..pool.len().div_ceil(2)));
        self.server.measure("reading back", &mut reads, Plan::whole(self.arguments.shape))?;
        self.server.rest(Duration::from_millis(300))?;
        let filled = self.server.counters()?;
        let bytes = bytes_per_entry(&empty, &filled)
            .context("the server evicted entries, or holds none")?;
        let figures = Figures::from([
            (Metric::BytesPerEntry, bytes),
            (Metric::Entries, filled["entries"] as f64),
        ]);
        self.prepared = Some(Measured { tally: Tally::default(), figures });
        Ok(())
    }

    /// Puts until eviction begins, and then as much again, to reach its steady state.
    fn fill_to_the_limit(&mut self) -> Result<()> {
        while self.server.counter("evictions")? == 0 {
            ensure!(self.fresh < self.arguments.evict_memory.0 / 8, "the server does not evict");
            self.store(STRETCH)?;
        }
        self.store(self.fresh).map(drop)
    }
}
