//! `replay`: makes a capture's lookups, and stores its responses after each miss.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::Result;

use serde::Serialize;

use super::options::{Destination, Ports, between, duration};
use super::run::Load;
use crate::capture::{Capture, Census, Exchange};
use crate::dialect::Hit;
use crate::dialect::check::Digester;
use crate::driver::{Action, Op, Pace, Plan, Script, Shape};
use crate::report::{Findings, Report};
use crate::traffic::{Answers, Entry};

/// The reader hands exchanges over this many at a time, and runs this many handfuls ahead.
const HANDFUL: usize = 128;
const READ_AHEAD: usize = 128;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A pcap, pcapng, dnstap, query list or message file, gzipped or not
    file: PathBuf,
    /// How many times faster than the capture's own pace. A file without times goes flat out
    #[arg(long, default_value_t = 1.0, value_parser = between(1e-3, 1e9), conflicts_with_all = ["flat_out", "rate"])]
    speed: f64,
    /// Ignore the capture's times, and go as fast as replies come
    #[arg(long, conflicts_with = "rate")]
    flat_out: bool,
    /// Ignore the capture's times, and make this many lookups a second
    #[arg(long, value_parser = between(1.0, 1e9))]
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
    shape: Shape,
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
    load: Load,
}

pub fn run(arguments: Arguments) -> Result<Replay> {
    let Arguments { speed, shape, warmup, .. } = arguments;
    let mut capture = Capture::open(&arguments.file, &arguments.ports.port)?;
    let first = capture.next_exchange()?;
    let origin = first.as_ref().and_then(|exchange| exchange.time);
    let (pace, description) = match arguments.rate {
        Some(rate) => (Pace::Rate(rate), format!("{rate} lookups a second")),
        None if arguments.flat_out || origin.is_none() => (Pace::Closed, "flat out".into()),
        None => (Pace::Scripted, format!("{speed}× the capture's own")),
    };
    // On its own thread, so that a wait for a late response in the file delays no request.
    let (sender, handfuls) = sync_channel(READ_AHEAD);
    let reader = std::thread::spawn(move || read(capture, &sender));

    let (mut server, namespace) = arguments.destination.open(&Answers::none()?)?;
    let mut script = Player {
        handfuls,
        ahead: first.into_iter().collect(),
        origin: origin.unwrap_or(0),
        speed,
        due: 0,
        namespace,
        playing: Vec::new(),
        vacant: Vec::new(),
        stored: BTreeMap::new(),
        digester: Digester::default(),
    };
    let plan = Plan { shape, pace, warmup, duration: arguments.duration.unwrap_or(Duration::MAX) };
    let lookups = server.measure("replay", &mut script, plan)?;
    drop(script);
    let capture = reader.join().expect("the reader does not panic")?;
    let is_own_pace = pace == Pace::Scripted && speed == 1.0;
    Ok(Replay {
        capture,
        pace: description,
        is_own_pace,
        load: Load::new(server, namespace, shape, lookups)?,
    })
}

fn read(mut capture: Capture, sender: &SyncSender<Vec<Exchange>>) -> Result<Census> {
    loop {
        let exchanges = std::iter::from_fn(|| capture.next_exchange().transpose());
        let handful = exchanges.take(HANDFUL).collect::<Result<Vec<_>>>()?;
        if handful.is_empty() || sender.send(handful).is_err() {
            return Ok(capture.census().clone());
        }
    }
}

struct Player {
    handfuls: Receiver<Vec<Exchange>>,
    ahead: VecDeque<Exchange>,
    origin: u64,
    speed: f64,
    /// Of the latest op. It never goes back, though a capture's times may.
    due: u64,
    namespace: u32,
    /// By op number. The numbers in `vacant` are free for reuse.
    playing: Vec<Exchange>,
    vacant: Vec<usize>,
    /// The digest of each different answer that was stored, and its longest TTL. A hash table
    /// would stall the generator each time that it grew.
    stored: BTreeMap<u64, u32>,
    digester: Digester,
}

impl Script for Player {
    fn next_op(&mut self) -> Option<Op> {
        if self.ahead.is_empty() {
            self.ahead = self.handfuls.recv().ok()?.into();
        }
        let exchange = self.ahead.pop_front()?;
        let since_origin = exchange.time.unwrap_or(0).saturating_sub(self.origin);
        self.due = self.due.max((since_origin as f64 / self.speed) as u64);
        let number = self.vacant.pop().unwrap_or(self.playing.len());
        match self.playing.get_mut(number) {
            Some(place) => *place = exchange,
            None => self.playing.push(exchange),
        }
        Some(Op { action: Action::Resolve, number: number as u64, due: self.due })
    }

    fn entry(&mut self, number: u64) -> Entry<'_> {
        self.playing[number as usize].entry(self.namespace)
    }

    fn storing(&mut self, number: u64) {
        let Entry { key, response } = self.playing[number as usize].entry(0);
        if let Some(digest) = self.digester.digest(&key, response) {
            let longest_ttl = self.stored.entry(digest.hash).or_default();
            *longest_ttl = digest.longest_ttl.max(*longest_ttl);
        }
    }

    /// A name's answer changes over a capture, so any that was stored for the key is right.
    fn judge(&mut self, number: u64, hit: Hit<'_>) -> Option<bool> {
        let digest = self.digester.digest(&self.playing[number as usize].entry(0).key, hit.value);
        Some(digest.is_some_and(|digest| {
            !hit.stale && self.stored.get(&digest.hash) >= Some(&digest.longest_ttl)
        }))
    }

    fn retire(&mut self, number: u64) {
        self.vacant.push(number as usize);
    }
}

impl Findings for Replay {
    fn report(&self) -> Report {
        let mut report = self.load.report("pith-loadgen replay", None);
        self.capture.annotate(&mut report);
        report.facts.insert(1, ("pace", self.pace.clone()));
        let caveat = "TTLs run on the server's clock, so at this pace the hit ratio is not the capture's own. `pith-loadgen size` gives that.";
        report.notes.extend((!self.is_own_pace).then(|| caveat.into()));
        report
    }
}
