//! Streams the DNS traffic of a file: pcap, pcapng, dnstap, a query list or a message file.
//!
//! [`input`] supplies the bytes, one of the [`formats`] finds the DNS messages in them, and
//! [`pairing`] joins queries with responses. Memory stays bounded whatever the file's size. A file
//! that is cut short gives what it has, with a warning.

mod busiest;
mod census;
mod compression;
mod formats;
mod input;
mod packets;
mod pairing;

use std::path::Path;

use anyhow::{Context, Result};

pub use busiest::{Busiest, Ranked};
pub use census::Census;
pub(crate) use census::hash_of;
pub use pairing::Exchange;

use self::formats::{Format, Step};
use self::input::Input;
use self::pairing::Pairing;
use crate::traffic::unix_seconds;

pub struct Capture {
    input: Input,
    format: Box<dyn Format>,
    pairing: Pairing,
    has_ended: bool,
    /// How many seconds before the reading the first lookup was made, once that is known.
    age: Option<u32>,
}

impl Capture {
    /// In a packet capture, traffic to or from `ports` is taken for DNS.
    pub fn open(path: &Path, ports: &[u16]) -> Result<Self> {
        let (name, format, input) = formats::open(path, ports)?;
        let pairing = Pairing::new(Census::new(path.display().to_string(), name));
        Ok(Self { input, format, pairing, has_ended: false, age: None })
    }

    /// The next question with its answer, in the order of asking. A file without any is an error.
    ///
    /// Signatures expire as if the capture began now, since a cache refuses those that are over.
    pub fn next_exchange(&mut self) -> Result<Option<Exchange>> {
        let Some((mut exchange, _)) = self.next_lookups(1)? else {
            return self.census().ensure_lookups().map(|()| None);
        };
        let age_of = |time| unix_seconds().wrapping_sub((time / 1_000_000_000) as u32);
        self.age = self.age.or(exchange.time.map(age_of));
        exchange.prepare_response(self.age.unwrap_or(0));
        Ok(Some(exchange))
    }

    /// Reads the whole file, and only counts. A file without any DNS is an error.
    pub fn survey(mut self, mut on_progress: impl FnMut(&Census)) -> Result<(Census, Busiest)> {
        let mut busiest = Busiest::default();
        while let Some((exchange, times)) = self.next_lookups(u64::MAX)? {
            busiest.count(exchange.entry(0).key.question.name, exchange.asker, times);
            on_progress(self.census());
        }
        self.census().ensure_dns()?;
        Ok((self.pairing.census, busiest))
    }

    /// Of all that has been read so far.
    pub fn census(&self) -> &Census {
        &self.pairing.census
    }

    /// The next exchange and how many times in a row it was made, up to `limit`.
    fn next_lookups(&mut self, limit: u64) -> Result<Option<(Exchange, u64)>> {
        loop {
            let next = self.pairing.pop(self.has_ended, limit);
            if next.is_some() || self.has_ended {
                return Ok(next);
            }
            self.step().with_context(|| format!("cannot read {}", self.census().file))?;
        }
    }

    fn step(&mut self) -> Result<()> {
        let problem = match self.format.step(self.input.bytes(), &mut self.pairing) {
            Step::Took(len) => {
                self.input.consume(len);
                return Ok(());
            }
            Step::NeedsMore if self.input.bytes().len() < Input::MAX_RECORD => {
                if self.input.read_more()? {
                    return Ok(());
                }
                // What a decompressor left unfinished may be half of a name.
                let fault = self.input.fault();
                let rest = if fault.is_some() { &[] } else { self.input.bytes() };
                let is_whole = self.format.finish(rest, &mut self.pairing);
                fault.or((!is_whole).then_some("is cut short"))
            }
            Step::NeedsMore | Step::Damaged => {
                self.format.finish(&[], &mut self.pairing);
                Some("is damaged")
            }
        };
        let offset = self.input.offset();
        let warning = problem.map(|problem| {
            format!("the file {problem} at byte {offset}; what came before was read")
        });
        self.pairing.census.warnings.extend(warning);
        self.has_ended = true;
        Ok(())
    }
}
