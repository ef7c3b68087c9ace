//! Runs `--on-purge` for each purged name, so that the resolver's own cache forgets it too.
//!
//! Until a run has succeeded, the sidecar stores nothing that its purge covers. Otherwise the
//! resolver would fill the tier with the old answer again.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::fs::Metadata;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use pith_client::{Client, HeardPurge, PurgeFollower};
use pith_daemon::monitor::Metrics;
use pith_protocol::dns::Name;
use pith_protocol::{Generation, Purge};
use tokio::process::Command;
use tokio::time::timeout;
use tracing::{info, warn};

const RUN_DEADLINE: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// The resolver may have outlived this sidecar, so a new one goes through the nodes' logs. It skips
/// purges older than this, the longest that any of the common resolvers caches by default.
const LONGEST_CACHED: Duration = Duration::from_secs(7 * 86_400);

/// Past this many waiting runs, one that flushes everything takes their place.
const MAX_RUNS_AT_START: usize = 1000;
const MAX_RUNS: usize = 100_000;

/// How much of a failed run's standard error is logged.
const QUOTED_BYTES: usize = 500;

#[derive(Default)]
pub struct OnPurge {
    succeeded: AtomicU64,
    failed: AtomicU64,
    waiting: AtomicU64,
}

/// The runs that have yet to succeed.
#[derive(Default)]
struct Queue {
    new: VecDeque<Run>,
    /// They come last, so that a name which always fails holds up no other.
    failed: VecDeque<Run>,
    /// How many of them each purge has.
    unfinished: BTreeMap<Generation, usize>,
    latest: Generation,
}

struct Run {
    generation: Generation,
    arguments: Vec<String>,
}

impl OnPurge {
    /// Refuses a program that could never run.
    pub fn check(program: &Path) -> anyhow::Result<()> {
        let mut candidates = vec![program.to_owned()];
        if program.components().count() == 1 {
            let folders = std::env::var_os("PATH").unwrap_or_default();
            candidates = std::env::split_paths(&folders).map(|it| it.join(program)).collect();
        }
        let files = candidates.iter().filter_map(|path| path.metadata().ok());
        let is_executable =
            |file: Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
        let problem = match files.map(is_executable).max() {
            Some(true) => return Ok(()),
            Some(false) => "is not an executable file",
            None if program.to_string_lossy().contains(' ') => {
                "was not found; it takes one path, with no arguments"
            }
            None => "was not found",
        };
        bail!("--on-purge {program:?} {problem}")
    }

    /// Call it before serving, since it holds back stores from then on.
    pub fn start(program: PathBuf, client: &Client) -> Arc<Self> {
        let hook = Arc::new(Self::default());
        tokio::spawn(Arc::clone(&hook).follow(program, client.follow_purges()));
        hook
    }

    pub fn report(&self, metrics: &mut Metrics) {
        for (result, count) in [("ok", &self.succeeded), ("failed", &self.failed)] {
            let (name, help) =
                ("pith_proxy_on_purge_runs_total", "Runs of the --on-purge program.");
            metrics.counter(name, help, &[("result", result)], count.load(Relaxed) as f64);
        }
        let help = "Runs of the --on-purge program that have yet to succeed.";
        metrics.gauge("pith_proxy_on_purge_pending", help, &[], self.waiting.load(Relaxed) as f64);
    }

    async fn follow(self: Arc<Self>, program: PathBuf, mut purges: PurgeFollower) {
        let (mut queue, mut retry) = (Queue::default(), FIRST_RETRY);
        let too_old =
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(LONGEST_CACHED);
        while let Some(heard) = purges.try_next() {
            queue.latest = heard.generation;
            if u128::from(heard.record.as_record().id().unix_millis) > too_old.as_millis() {
                queue.add(&heard, MAX_RUNS_AT_START);
            }
        }
        loop {
            while let Some(heard) = purges.try_next() {
                queue.add(&heard, MAX_RUNS);
            }
            purges.finish(queue.finished());
            self.waiting.store(queue.len() as u64, Relaxed);
            let Some(next) = queue.new.pop_front().or_else(|| queue.failed.pop_front()) else {
                queue.add(&purges.next().await, MAX_RUNS);
                continue;
            };
            let arguments = next.arguments.join(" ");
            match run(&program, &next.arguments).await {
                Ok(()) => {
                    self.succeeded.fetch_add(1, Relaxed);
                    info!(arguments, "flushed the resolver");
                    queue.succeeded(&next);
                    retry = FIRST_RETRY;
                }
                Err(error) => {
                    self.failed.fetch_add(1, Relaxed);
                    warn!(arguments, "--on-purge failed, and will be run again: {error:#}");
                    queue.failed.push_back(next);
                    if queue.new.is_empty() {
                        if let Ok(heard) = timeout(retry, purges.next()).await {
                            queue.add(&heard, MAX_RUNS);
                        }
                        retry = LAST_RETRY.min(retry * 2);
                    }
                }
            }
        }
    }
}

impl Queue {
    fn len(&self) -> usize {
        self.new.len() + self.failed.len()
    }

    fn add(&mut self, heard: &HeardPurge, max_runs: usize) {
        let (record, generation) = (heard.record.as_record(), heard.generation);
        self.latest = generation;
        let is_all = record.targets().any(|target| target == Purge::All);
        if is_all || self.len() + record.targets().count() > max_runs {
            let generation = self.unfinished.keys().next().copied().unwrap_or(generation);
            // A horizon stands for earlier purges too, which were never yielded.
            let generation = if record.is_horizon() { Generation(1) } else { generation };
            *self = Self { latest: self.latest, ..Self::default() };
            self.push(generation, Purge::All);
        } else {
            record.targets().for_each(|target| self.push(generation, target));
        }
    }

    fn push(&mut self, generation: Generation, target: Purge<'_>) {
        let arguments = match target {
            Purge::All => vec!["all".into()],
            Purge::Name(name) => vec!["name".into(), as_argument(name)],
            Purge::Zone(zone) => vec!["zone".into(), as_argument(zone)],
        };
        self.new.push_back(Run { generation, arguments });
        *self.unfinished.entry(generation).or_default() += 1;
    }

    fn succeeded(&mut self, run: &Run) {
        match self.unfinished.get_mut(&run.generation) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.unfinished.remove(&run.generation),
        }
    }

    /// The purges up to here are done.
    fn finished(&self) -> Generation {
        self.unfinished.keys().next().map_or(self.latest, |first| Generation(first.0 - 1))
    }
}

async fn run(program: &Path, arguments: &[String]) -> anyhow::Result<()> {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let child =
        command.kill_on_drop(true).spawn().with_context(|| format!("cannot run {program:?}"))?;
    let ended = timeout(RUN_DEADLINE, child.wait_with_output()).await;
    let output = ended.with_context(|| format!("it took over {RUN_DEADLINE:?}"))??;
    let said = String::from_utf8_lossy(&output.stderr[..output.stderr.len().min(QUOTED_BYTES)]);
    ensure!(output.status.success(), "{}, and said {:?}", output.status, said.trim());
    Ok(())
}

/// Zone-file form in lower case, in which no program or script can find an option or a command.
fn as_argument(name: Name<'_>) -> String {
    let mut text = String::new();
    for suffix in name.ancestors().map(Name::as_bytes).take_while(|suffix| suffix[0] != 0) {
        for &byte in &suffix[1..=suffix[0].into()] {
            if byte.is_ascii_alphanumeric() || byte == b'_' || (byte == b'-' && !text.is_empty()) {
                text.push(byte.to_ascii_lowercase().into());
            } else {
                write!(text, "\\{byte:03}").expect("a String takes any write");
            }
        }
        text.push('.');
    }
    if text.is_empty() { ".".into() } else { text }
}

#[cfg(test)]
mod tests {
    use pith_protocol::dns::NameBuf;

    use super::*;

    #[test]
    fn a_name_is_never_an_option_or_a_command() {
        for (name, want) in [
            (".", "."),
            ("WWW.a-b._tcp.Test", "www.a-b._tcp.test."),
            ("-c.test", r"\045c.test."),
            ("+c.test", r"\043c.test."),
            (r"a\.b\032\010$x'.test", r"a\046b\032\010\036x\039.test."),
        ] {
            assert_eq!(as_argument(name.parse::<NameBuf>().unwrap().as_name()), want);
        }
    }
}
