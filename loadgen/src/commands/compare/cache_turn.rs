//! What each row does to a server that takes gets and puts.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Arguments, Entrant, Interface, Row, Stage, Turn};
use crate::commands::flags::name_of;
use crate::commands::load::bytes_per_entry;
use crate::commands::workload::Workload;
use crate::dialect::Form;
use crate::driver::{Action, Order, Pace, Plan, Shape, Synthetic};
use crate::figures::Metric;
use crate::process::Scratch;
use crate::target::{Control, Measured, Server, Setup, Target};
use crate::traffic::{Lookups, Popularity};

/// Puts between two looks at whether a server has begun to evict.
const STRETCH: u64 = 100_000;
/// Well within the time that a lease lasts.
const LEASE_INTERVAL: Duration = Duration::from_secs(1);

pub struct CacheTurn<'a> {
    arguments: &'a Arguments,
    workload: &'a Workload,
    server: Server,
    /// The number of the next entry that the server has not been given.
    fresh: u64,
    /// The figures of the stage's preparation, which are those of its first row.
    prepared: Option<Measured>,
}

impl<'a> CacheTurn<'a> {
    pub fn begin(entrant: Entrant<'a>, rows: &[Row]) -> Result<Self> {
        let Entrant { arguments, workload, target, stage, label } = entrant;
        let snapshots = rows.contains(&Row::TailSnapshot).then(Scratch::new).transpose()?;
        let setup = Setup {
            form: if arguments.form == Interface::Unbound { Form::Unbound } else { Form::Native },
            memory: (stage == Stage::Full).then_some(arguments.evict_memory.0),
            frugal: stage == Stage::Frugal,
            shards: arguments.shards,
            threads: arguments.concurrency.threads,
            allocator: arguments.allocator,
            busy_poll: arguments.busy_poll,
            snapshots: snapshots.map(Arc::new),
            tls: arguments.tls,
            unix_socket: stage == Stage::UnixSocket,
            ..Setup::new(&workload.answers)
        };
        let mut server = Server::start(target, &setup)?;
        (server.label, server.allow_stale) = (label, true);
        server.note(None)?;
        let mut turn = Self { arguments, workload, server, fresh: 0, prepared: None };
        if target != Target::Floor {
            turn.prepared = Some(turn.prepare(stage)?);
        }
        if rows.iter().any(|row| row.is_paced()) {
            // Freeing the last server's memory can pause a virtual machine for seconds afterwards,
            // which would count against whichever server fills soonest.
            turn.server.rest(arguments.duration)?;
        }
        Ok(turn)
    }

    fn prepare(&mut self, stage: Stage) -> Result<Measured> {
        let all = self.workload.pool().len();
        match stage {
            Stage::Frugal => self.weigh(),
            Stage::Leased if self.server.target == Target::Pith => {
                self.beside(Control::take_leases, LEASE_INTERVAL, |turn| turn.store(all))
            }
            Stage::Full => self.fill_to_the_limit(),
            Stage::Growing => {
                // Hash tables double at a power of two. A third of the row's puts come before it.
                let puts = self.arguments.rate / 2.0 * self.arguments.duration.as_secs_f64();
                self.store((1_u64 << all.ilog2()).saturating_sub((puts / 3.0) as u64).max(1))
            }
            _ => self.store(all),
        }
    }

    /// Does `work` while another thread repeats `chore`, with a pause after each time.
    fn beside(
        &mut self,
        chore: fn(&mut Control) -> Result<()>,
        pause: Duration,
        work: impl FnOnce(&mut Self) -> Result<Measured>,
    ) -> Result<Measured> {
        let (mut control, (working, ended)) = (self.server.control()?, mpsc::channel::<()>());
        let (started, has_started) = mpsc::channel();
        let chores = std::thread::spawn(move || {
            loop {
                chore(&mut control)?;
                let _ = started.send(());
                if ended.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
                    return anyhow::Ok(());
                }
            }
        });
        // The first time is waited for, so that the work meets what the chore leaves open.
        let _ = has_started.recv();
        let measured = work(self);
        drop(working);
        chores.join().expect("a chore does not panic").and(measured)
    }

    fn measure(&mut self, phase: &str, script: &Synthetic<'_>, plan: Plan) -> Result<Measured> {
        let threads = if plan.shape == Shape::ONE_AT_A_TIME { 1 } else { self.server.threads() };
        let mut scripts = script.split(threads as u64);
        let measured = self.server.measure_each(phase, &mut scripts, plan)?;
        self.fresh = scripts.iter().map(Synthetic::next_new).fold(self.fresh, u64::max);
        Ok(measured)
    }

    /// Puts `count` new entries.
    fn store(&mut self, count: u64) -> Result<Measured> {
        let numbers = self.fresh..self.fresh + count;
        self.fresh = numbers.end;
        let script = self.workload.pool().script(Action::Put, Order::Series(numbers));
        self.server.measure("fill", &script, Plan::whole(self.arguments.shape()))
    }

    fn weigh(&mut self) -> Result<Measured> {
        let (empty, pool) = (self.server.counters()?, self.workload.pool());
        self.store(pool.len())?;
        // Redis finishes growing its table only as it is used. This also checks what is held.
        let reads = pool.script(Action::Get, Order::Series(0..pool.len().div_ceil(2)));
        self.server.measure("reading back", &reads, Plan::whole(self.arguments.shape()))?;
        self.server.rest(Duration::from_millis(300))?;
        let filled = self.server.counters()?;
        let bytes = bytes_per_entry(&empty, &filled)
            .context("the server evicted entries, or holds none")?;
        Ok(Measured::of([
            (Metric::BytesPerEntry, bytes),
            (Metric::Entries, filled["entries"] as f64),
        ]))
    }

    /// Puts until eviction begins, and then as much again, to reach its steady state.
    fn fill_to_the_limit(&mut self) -> Result<Measured> {
        while self.server.counter("evictions")? == 0 {
            ensure!(self.fresh < self.arguments.evict_memory.0 / 8, "the server does not evict");
            self.store(STRETCH)?;
        }
        self.store(self.fresh)
    }
}

impl Turn for CacheTurn<'_> {
    fn play(&mut self, row: Row) -> Result<Measured> {
        let Arguments { rate, duration, .. } = *self.arguments;
        let plan = Plan {
            shape: row.shape(self.arguments.shape()),
            pace: if row.is_paced() { Pace::Rate(rate) } else { Pace::Closed },
            warmup: duration / 10,
            duration,
            spin: !matches!(row, Row::Blocking | Row::BlockingUnix),
        };
        let (workload, pool) = (self.workload, self.workload.pool());
        self.server.multi_get = row == Row::MultiGet;
        let script = match row {
            Row::Memory | Row::Put | Row::PutLeased => {
                return self.prepared.take().context("the row is repeated");
            }
            Row::Overwrite => workload.gets()?.with_action(Action::Put),
            Row::Resolve => workload.resolves(0)?,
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
            _ => workload.gets()?,
        };
        let measure = |turn: &mut Self| turn.measure(&name_of(row), &script, plan);
        match row {
            Row::TailPurge => self.beside(Control::purge, Duration::ZERO, measure),
            Row::TailSnapshot => self.beside(Control::snapshot, Duration::ZERO, measure),
            _ => measure(self),
        }
    }

    fn server(&self) -> &Server {
        &self.server
    }
}
