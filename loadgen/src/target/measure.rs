//! Runs a script against a server, and turns what happened into figures.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{Server, Target};
use crate::dialect::{Dialect, Form, Memcached, Native, Resp};
use crate::driver::{Driver, Plan, Script, Tally};
use crate::figures::{Figures, Metric, count, short};
use crate::progress;

/// Asking a remote server for its memory stalls the generator, so it is done less often.
const REMOTE_INTERVAL: Duration = Duration::from_secs(1);
/// A paced run that ends further behind than this did not hold its rate.
const TOLERATED_LAG: Duration = Duration::from_millis(50);
const QUANTILES: [f64; 5] = [0.5, 0.9, 0.99, 0.999, 1.0];

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Moment {
    pub seconds: f64,
    pub operations_per_second: f64,
    pub resident_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Measured {
    pub tally: Tally,
    pub figures: Figures,
}

impl Measured {
    /// Whether the generator had no time to spare while the server had, and that set the pace.
    pub fn is_generator_bound(&self, shards: usize) -> bool {
        let load = |metric| self.figures.get(&metric).copied().unwrap_or(0.0);
        let kept_a_schedule = self.tally.behind.is_some() && self.held_its_pace();
        !kept_a_schedule
            && load(Metric::GeneratorLoad) > 0.9
            && load(Metric::ServerLoad) < 0.9 * shards as f64
    }

    pub fn held_its_pace(&self) -> bool {
        self.tally.behind.is_none_or(|behind| behind <= TOLERATED_LAG)
    }
}

impl Server {
    /// Runs `script` on new connections. `phase` names it in the progress line.
    pub fn measure(
        &mut self,
        phase: &str,
        script: &mut impl Script,
        plan: Plan,
    ) -> Result<Measured> {
        let Self { form, multi_get, allow_stale, .. } = *self;
        let measured = match (self.target, form) {
            (Target::Floor, _) | (Target::Pith, Form::Native) => {
                let dialect = Native { allow_stale, checked: self.target == Target::Pith };
                self.drive(phase, &dialect, script, plan)
            }
            (Target::Memcached, _) => {
                self.drive(phase, &Memcached::new(form, multi_get), script, plan)
            }
            _ => self.drive(phase, &Resp::new(form, multi_get), script, plan),
        };
        if let (Err(_), Some(process)) = (&measured, &mut self.process) {
            process.ensure_running()?;
        }
        measured
    }

    /// Lets the server rest, and goes on noting its memory.
    pub fn rest(&mut self, duration: Duration) -> Result<()> {
        progress::show(format!("{}resting", self.label));
        let end = Instant::now() + duration;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            std::thread::sleep(left.min(Duration::from_millis(250)));
            self.note(0.0)?;
        }
        Ok(())
    }

    /// Adds the present moment to the timeline.
    pub fn note(&mut self, operations_per_second: f64) -> Result<()> {
        let resident_bytes = match &self.process {
            Some(process) => process.memory()?.resident,
            None => self.counter("rss_bytes")?,
        };
        let seconds = self.started.elapsed().as_secs_f64();
        self.timeline.push(Moment { seconds, operations_per_second, resident_bytes });
        Ok(())
    }

    fn cpu_time(&mut self) -> Result<Duration> {
        match &self.process {
            Some(process) => process.cpu_time(),
            None => self.counter("cpu_micros").map(Duration::from_micros),
        }
    }

    fn drive(
        &mut self,
        phase: &str,
        dialect: &impl Dialect,
        script: &mut impl Script,
        plan: Plan,
    ) -> Result<Measured> {
        let mut driver = Driver::connect(&self.endpoint, dialect, plan, self.has_own_core)?;
        let (mut cpu_before, mut last) = (None, (Duration::ZERO, 0));
        let tally = driver.run(script, &mut |tally| {
            if tally.is_warm && cpu_before.is_none() {
                (cpu_before, last) = (Some(self.cpu_time()?), (Duration::ZERO, 0));
                return Ok(());
            }
            let (interval, done) = (tally.elapsed - last.0, tally.operations());
            if interval
                > if self.process.is_some() { REMOTE_INTERVAL / 10 } else { REMOTE_INTERVAL }
            {
                let rate = (done - last.1) as f64 / interval.as_secs_f64();
                let phase = if tally.is_warm { phase } else { "warming up" };
                progress::show(format!(
                    "{}{phase}: {} operations, {}/s",
                    self.label,
                    count(done),
                    short(rate)
                ));
                last = (tally.elapsed, done);
                self.note(rate)?;
            }
            Ok(())
        })?;
        // The kernel brings a thread's CPU time up to date only on a tick, or as it falls idle.
        std::thread::sleep(Duration::from_millis(1));
        let cpu = self.cpu_time()?.saturating_sub(cpu_before.unwrap_or_default());
        ensure!(tally.operations() > 0, "no request was sent; lengthen --duration or raise --rate");
        Ok(Measured { figures: figures_of(&tally, cpu), tally })
    }
}

fn figures_of(tally: &Tally, cpu: Duration) -> Figures {
    let (operations, seconds) = (tally.operations() as f64, tally.elapsed.as_secs_f64());
    let mut figures = Figures::from([
        (Metric::OperationsPerSecond, operations / seconds),
        (Metric::CpuMicrosPerOperation, cpu.as_secs_f64() * 1e6 / operations),
        (Metric::HitRatio, tally.hits as f64 / (tally.hits + tally.misses) as f64),
        (Metric::ServerLoad, cpu.as_secs_f64() / seconds),
        (Metric::GeneratorLoad, 1.0 - tally.idle.as_secs_f64() / seconds),
    ]);
    figures.extend(Metric::LATENCIES.into_iter().zip(QUANTILES.map(|at| tally.micros_at(at))));
    figures.retain(|_, value| value.is_finite());
    figures
}
