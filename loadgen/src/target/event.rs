//! Kills, freezes or adds a node while the load goes on.

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use super::{Control, Server, Target};
use crate::driver::Endpoint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    /// The last node is killed
    Kill,
    /// The last node stops, with its connections still open
    Freeze,
    /// One more node starts, with an empty cache
    Add,
}

impl Event {
    pub fn past_tense(self) -> &'static str {
        match self {
            Self::Kill => "killed",
            Self::Freeze => "frozen",
            Self::Add => "added",
        }
    }
}

impl Server {
    /// It waits for nothing, since that would stall the generator and show as latency.
    pub(super) fn undergo(&mut self, event: Event) -> Result<()> {
        if event == Event::Add {
            let joiner = self.joiner.as_mut().context("no node was prepared")?;
            self.processes.push(joiner.start()?);
            return Ok(());
        }
        self.controls.pop();
        let node = self.processes.pop().context("the nodes are not the generator's own")?;
        self.cpu_of_the_lost += node.cpu_time()?;
        node.signal(if event == Event::Kill { Signal::SIGKILL } else { Signal::SIGSTOP })?;
        self.lost.push(node);
        Ok(())
    }

    /// Has the counters include a node that has been added.
    pub(super) fn greet_joiner(&mut self) -> Result<()> {
        if let Some((joiner, process)) = self.joiner.take().zip(self.processes.last_mut()) {
            process.first_line()?;
            self.controls.push(Control::connect(Target::Pith, &Endpoint::native(joiner.address))?);
        }
        Ok(())
    }
}
