//! `replay`: makes a capture's lookups, and stores its responses after each miss.

mod player;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use pith_settings::parse::{duration, number_in};
use serde::Serialize;

use self::player::Recording;
use super::destination::Destination;
use super::flags::{Concurrency, Ports};
use super::load::{Load, Loads};
use crate::capture::{Capture, Census};
use crate::driver::{Pace, Plan};
use crate::files::is_standard_stream;
use crate::report::{Findings, Report};
use crate::traffic::Answers;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A pcap, pcapng, dnstap, query list or message file, compressed or not. - is standard input
    file: PathBuf,
    /// How many times faster than the capture's own pace. A file without times goes flat out
    #[arg(long, default_value_t = 1.0, value_parser = number_in(1e-3..=1e9), conflicts_with_all = ["flat_out", "rate"])]
    speed: f64,
    /// Ignore the capture's times, and go as fast as replies come
    #[arg(long, conflicts_with = "rate")]
    flat_out: bool,
    /// Ignore the capture's times, and make this many lookups a second
    #[arg(long, value_parser = number_in(1.0..=1e9))]
    rate: Option<f64>,
    /// How long to replay before measuring
    #[arg(long, default_value = "0s", value_parser = duration)]
    warmup: Duration,
    /// Stop after measuring for this long [default: at the end of the file]
    #[arg(long, value_parser = duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    ports: Ports,
    #[command(flatten)]
    concurrency: Concurrency,
    #[command(flatten)]
    destination: Destination,
}

#[derive(Serialize)]
pub struct Replay {
    /// Of what was read, which runs a little ahead of a replay that is stopped early.
    capture: Census,
    pace: String,
    #[serde(skip)]
    is_own_pace: bool,
    #[serde(flatten)]
    loads: Loads,
}

pub fn run(arguments: Arguments) -> Result<Replay> {
    let Arguments { ref file, ref destination, speed, warmup, duration, concurrency, .. } =
        arguments;
    let is_pipe = is_standard_stream(file) || (file.exists() && !file.is_file());
    ensure!(
        destination.runs().len() == 1 || !is_pipe,
        "a pipe cannot be read once for each number of copies; give a file, or --copies"
    );
    let (shape, threads) = (concurrency.shape(), concurrency.threads);
    let (mut census, mut pace) = (Census::default(), Pace::Closed);
    let loads = Loads::of(destination, |copies| {
        let mut capture = Capture::open(file, &arguments.ports.port)?;
        let recording = Recording { first: capture.next_exchange()?, capture };
        pace = match arguments.rate {
            Some(rate) => Pace::Rate(rate),
            None if arguments.flat_out || recording.origin().is_none() => Pace::Closed,
            None => Pace::Scripted,
        };
        let mut tier = destination.open(&Answers::none()?, threads, copies, duration)?;
        tier.server.event = tier.event;
        let (mut players, reader) = recording.play(threads, speed, tier.namespace);
        let duration = duration.unwrap_or(Duration::MAX);
        let plan = Plan { shape, pace, warmup, duration, spin: pace != Pace::Closed };
        let lookups = tier.server.measure_each("replay", &mut players, plan)?;
        drop(players);
        census = reader.join().expect("the reader does not panic")?;
        Load::new(tier, shape, lookups)
    })?;
    let description = match pace {
        Pace::Rate(rate) => format!("{rate} lookups a second"),
        Pace::Closed => "flat out".into(),
        Pace::Scripted => format!("{speed}× the capture's own"),
    };
    let is_own_pace = pace == Pace::Scripted && speed == 1.0;
    Ok(Replay { capture: census, pace: description, is_own_pace, loads })
}

impl Findings for Replay {
    fn report(&self) -> Report {
        let mut report = self.loads.report("pith-loadgen replay");
        self.capture.annotate(&mut report);
        report.facts.insert(1, ("pace", self.pace.clone()));
        let caveat = "TTLs run on the server's clock, so at this pace the hit ratio is not the capture's own. `pith-loadgen size` gives that.";
        report.notes.extend((!self.is_own_pace).then(|| caveat.into()));
        report
    }
}
