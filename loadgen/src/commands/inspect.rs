//! `inspect`: what a capture holds.

use std::path::PathBuf;

use anyhow::Result;

use super::flags::Ports;
use crate::capture::{Capture, Census};
use crate::progress;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A pcap, pcapng, dnstap, query list or message file, compressed or not. - is standard input
    file: PathBuf,
    #[command(flatten)]
    ports: Ports,
}

pub fn run(arguments: Arguments) -> Result<Census> {
    let mut capture = Capture::open(&arguments.file, &arguments.ports.port)?;
    while capture.next_exchange()?.is_some() {
        progress::show_count(capture.census().lookups, "lookups read");
    }
    Ok(capture.census().clone())
}
