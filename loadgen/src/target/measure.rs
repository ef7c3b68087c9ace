//! Runs scripts against a server, and turns what happened into figures.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{Protocol, Server, Target};
use crate::dialect::{Dialect, Dns, Form, Memcached, Native, Resp};
use crate::driver::{
    ClientDriver, Driver, Endpoint, Observer, Pace, Plan, Script, Synthetic, Tally, on_threads,
};
use crate::figures::{Figures, Metric, count, short};
use crate::progress;

/// How often the timeline gets a moment.
const INTERVAL: Duration = Duration::from_millis(200);
/// Asking a remote server for its memory stalls the generator, so it is done less often.
const REMOTE_INTERVAL: Duration = Duration::from_secs(1);
/// A paced run that ends further behind than this did not hold its rate.
const TOLERATED_LAG: Duration = Duration::from_millis(50);
const QUANTILES: [f64; 5] = [0.5, 0.9, 0.99, 0.999, 1.0];

#[derive(Clone, Debug, Default)]
pub struct Measured {
    pub tally: Tally,
    pub figures: Figures,
    /// The tally as it stood when a node was killed, frozen or added.
    pub before_event: Option<Tally>,
}

impl Measured {
    /// Figures that do not come from load.
    pub fn of(figures: impl Into<Figures>) -> Self {
        Self { figures: figures.into(), ..Self::default() }
    }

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

/// Watches one measurement.
struct Watch<'a> {
    server: &'a mut Server,
    phase: &'a str,
    /// The server's CPU time at the end of the warm-up.
    cpu_before: Option<Duration>,
    /// The tally at the timeline's last moment.
    noted: Tally,
    before_event: Option<Tally>,
}

impl Server {
    /// As [`measure_each`](Self::measure_each), with the script shared out among the threads.
    pub fn measure(&mut self, phase: &str, script: &Synthetic<'_>, plan: Plan) -> Result<Measured> {
        self.measure_each(phase, &mut script.split(self.threads as u64), plan)
    }

    /// Runs each script on a thread and connections of its own. `phase` names them in the progress line.
    pub fn measure_each(
        &mut self,
        phase: &str,
        scripts: &mut [impl Script],
        mut plan: Plan,
    ) -> Result<Measured> {
        let threads = scripts.len();
        plan.spin &= self.has_own_cores;
        if let Pace::Rate(rate) = &mut plan.pace {
            *rate /= threads as f64;
        }
        let Self { target, protocol, multi_get, allow_stale, .. } = *self;
        let (endpoints, client) = (&self.endpoints.clone(), self.client.clone());
        let noted = Tally::default();
        let mut watch = Watch { server: self, phase, cpu_before: None, noted, before_event: None };
        let observe = &mut |tally: &Tally| watch.observe(tally);
        let driven = match (client, target, protocol) {
            (Some(config), ..) => on_threads(
                scripts,
                |script, observe| ClientDriver::connect(config.clone(), plan)?.run(script, observe),
                observe,
            ),
            (_, _, Protocol::Dns) => {
                drive(endpoints, &Dns::new(target != Target::Floor), scripts, plan, observe)
            }
            (_, Target::Floor, _) | (_, Target::Pith, Protocol::Cache(Form::Native)) => {
                let dialect = Native { allow_stale, checked: target == Target::Pith };
                drive(endpoints, &dialect, scripts, plan, observe)
            }
            (_, Target::Memcached, Protocol::Cache(form)) => {
                drive(endpoints, &Memcached::new(form, multi_get), scripts, plan, observe)
            }
            (_, _, Protocol::Cache(form)) => {
                drive(endpoints, &Resp::new(form, multi_get), scripts, plan, observe)
            }
        };
        let Watch { cpu_before, before_event, .. } = watch;
        // A server's last words say more than a broken connection does.
        self.processes.iter_mut().try_for_each(|process| process.ensure_running())?;
        let tally = driven?;
        if before_event.is_some() {
            self.greet_joiner()?;
        }
        // The kernel brings a thread's CPU time up to date only on a tick, or as it falls idle.
        std::thread::sleep(Duration::from_millis(1));
        let cpu = self.cpu_time()?.saturating_sub(cpu_before.unwrap_or_default());
        ensure!(tally.operations() > 0, "no request was sent; lengthen --duration or raise --rate");
        Ok(Measured { figures: figures_of(&tally, cpu, threads), tally, before_event })
    }

    /// Lets the server rest, and goes on noting its memory.
    pub fn rest(&mut self, duration: Duration) -> Result<()> {
        progress::show(format!("{}resting", self.label));
        let end = Instant::now() + duration;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            std::thread::sleep(left.min(INTERVAL));
            self.note(None)?;
        }
        Ok(())
    }

    /// Adds the present moment to the timeline.
    pub fn note(&mut self, latest: Option<&Tally>) -> Result<()> {
        let resident_bytes = self.resident_bytes()?;
        self.timeline.note(resident_bytes, latest);
        Ok(())
    }
}

fn drive(
    endpoints: &[Endpoint],
    dialect: &impl Dialect,
    scripts: &mut [impl Script],
    plan: Plan,
    observe: Observer<'_>,
) -> Result<Tally> {
    on_threads(
        scripts,
        |script, observe| Driver::connect(endpoints, dialect, plan)?.run(script, observe),
        observe,
    )
}

impl Watch<'_> {
    fn observe(&mut self, tally: &Tally) -> Result<()> {
        let server = &mut *self.server;
        if tally.is_warm && self.cpu_before.is_none() {
            (self.cpu_before, self.noted) = (Some(server.cpu_time()?), tally.clone());
            return Ok(());
        }
        let interval = if server.processes.is_empty() { REMOTE_INTERVAL } else { INTERVAL };
        if tally.elapsed >= self.noted.elapsed + interval {
            // It fails once, if another thread has just ended its warm-up and dropped its counts.
            if let Ok(latest) = tally.since(&self.noted) {
                let phase = if tally.is_warm { self.phase } else { "warming up" };
                let (done, rate) = (count(tally.operations()), short(latest.rate()));
                progress::show(format!("{}{phase}: {done} operations, {rate}/s", server.label));
                server.note(Some(&latest))?;
            }
            self.noted = tally.clone();
        }
        let event = server.event.take_if(|(_, at)| tally.is_warm && tally.elapsed >= *at);
        if let Some((event, _)) = event {
            server.timeline.event_seconds = Some(server.timeline.seconds());
            self.before_event = Some(tally.clone());
            server.undergo(event)?;
        }
        Ok(())
    }
}

fn figures_of(tally: &Tally, cpu: Duration, threads: usize) -> Figures {
    let (operations, seconds) = (tally.operations() as f64, tally.elapsed.as_secs_f64());
    let (cpu, work) = (cpu.as_secs_f64(), tally.work.as_secs_f64());
    let mut figures = Figures::from([
        (Metric::OperationsPerSecond, tally.rate()),
        (Metric::CpuMicrosPerOperation, cpu * 1e6 / operations),
        (Metric::GeneratorMicrosPerOperation, work * 1e6 / operations),
        (Metric::ServerLoad, cpu / seconds),
        (Metric::GeneratorLoad, work / seconds / threads as f64),
    ]);
    figures.extend(tally.hit_ratio().map(|ratio| (Metric::HitRatio, ratio)));
    figures.extend(Metric::LATENCIES.into_iter().zip(QUANTILES.map(|at| tally.micros_at(at))));
    figures.retain(|_, value| value.is_finite());
    figures
}
