//! Reads the settings again on SIGHUP, and logs what changed.

use anyhow::Context;
use clap::Parser;
use pith_settings::flags::{self, Given, Parsed};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{JoinHandle, spawn_blocking};
use tracing::{info, warn};

use crate::flags::START;

/// The SIGHUPs of a daemon that [`run`](crate::flags::run) started with options of type `T`.
///
/// Take new options from [`next`](Self::next), apply all of them or none, and tell
/// [`finish`](Self::finish) which it was.
pub struct Reloads<T> {
    hangup: Signal,
    /// The flags whose settings the daemon can change in service.
    live: &'static [&'static str],
    in_effect: Given,
    latest: Given,
    /// On another thread, since a host name in the settings may be slow to look up.
    reading: Option<JoinHandle<anyhow::Result<Parsed<T>>>>,
}

impl<T: Parser + Send + 'static> Reloads<T> {
    /// `live` names the settings that need no restart, such as `"tls-cert"`. Needs a tokio runtime.
    pub fn catch(live: &'static [&'static str]) -> anyhow::Result<Self> {
        let (_, given) = START.get().context("the daemon has no settings to read again")?;
        let hangup = signal(SignalKind::hangup())?;
        Ok(Self { hangup, live, in_effect: given.clone(), latest: given.clone(), reading: None })
    }

    /// The options after the next SIGHUP that finds them valid. Cancelling it loses no signal.
    pub async fn next(&mut self) -> T {
        loop {
            let Some(reading) = &mut self.reading else {
                self.hangup.recv().await;
                self.reading = Some(spawn_blocking(|| flags::parse(&START.wait().0)));
                continue;
            };
            let read = reading.await.unwrap_or_else(|panic| Err(panic.into()));
            self.reading = None;
            match read {
                Ok(Parsed { options, given }) => {
                    self.latest = given;
                    return options;
                }
                Err(error) => self.finish(Err(error)),
            }
        }
    }

    /// The flags whose settings in the latest options are not those in effect.
    pub fn changed(&self) -> Vec<String> {
        self.in_effect.changes(&self.latest)
    }

    /// Logs what came of the latest options. A change that needs a restart is logged each time.
    pub fn finish(&mut self, applied: anyhow::Result<()>) {
        if let Err(error) = applied {
            return warn!(error = flags::one_line(&error), "cannot reload, so nothing has changed");
        }
        let (live, fixed): (Vec<_>, Vec<_>) =
            self.changed().into_iter().partition(|long| self.live.contains(&long.as_str()));
        live.iter().for_each(|long| self.in_effect.adopt(&self.latest, long));
        info!(changed = live.join(","), "reloaded the settings and the files that they name");
        if !fixed.is_empty() {
            warn!(settings = fixed.join(","), "these changes need a restart");
        }
    }
}
