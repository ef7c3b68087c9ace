//! Streams the DNS traffic of a file: pcap, pcapng, dnstap, a query list or a message file.
//!
//! The format is told from the content, and any of them may be gzipped. Memory stays bounded
//! whatever the file's size. A file that is cut short gives what it has, with a warning.

mod census;
mod dnstap;
mod exchanges;
mod input;
mod packets;
mod pcap;
mod query_list;
mod recent;
mod tcp;

use std::path::Path;

use anyhow::{Context, Result, bail};
use pith_protocol::message_file;

pub use census::Census;
pub use exchanges::Exchange;
pub(crate) use exchanges::hash_of;

use self::exchanges::Pairing;
use self::input::Input;
use crate::traffic::unix_seconds;

/// How many messages at the start of a file are searched for one that looks like DNS.
const SNIFFED_MESSAGES: usize = 16;

/// One DNS message, as a format's reader found it.
struct Sighting<'a> {
    /// In nanoseconds since 1970.
    time: Option<u64>,
    /// The same for a query and its response. `None` if no response can follow.
    conversation: Option<u64>,
    message: &'a [u8],
}

/// What a reader made of the bytes that it was shown.
enum Step {
    /// It has dealt with a record of this length.
    Took(usize),
    /// The next record is not all there.
    NeedsMore,
    /// The next record makes no sense, so none after it can be found.
    Damaged,
}

/// One file format.
trait Format: Send {
    fn step(&mut self, bytes: &[u8], out: &mut Pairing) -> Step;

    /// The file has ended. True if `rest`, the bytes that no step took, could be used.
    fn finish(&mut self, rest: &[u8], _out: &mut Pairing) -> bool {
        rest.is_empty()
    }
}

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
        let file = path.display().to_string();
        let mut input = Input::open(path).with_context(|| format!("cannot read {file}"))?;
        let is_dns = |message: &[u8]| message.get(4..6) == Some(&[0, 1]);
        let (name, format): (_, Box<dyn Format>) = match input.bytes() {
            [] => bail!("{file} is empty"),
            [0x0A, 0x0D, 0x0D, 0x0A, ..] => ("pcapng", Box::new(pcap::Pcapng::new(ports))),
            [0xA1, 0xB2, 0xC3, 0xD4, ..]
            | [0xD4, 0xC3, 0xB2, 0xA1, ..]
            | [0xA1, 0xB2, 0x3C, 0x4D, ..]
            | [0x4D, 0x3C, 0xB2, 0xA1, ..] => ("pcap", Box::new(pcap::Pcap::new(ports))),
            [0, 0, 0, 0, _, _, _, _, 0, 0, 0, 2, ..] => ("dnstap", Box::new(dnstap::Dnstap)),
            [0xFD, b'7', b'z', b'X', b'Z', ..]
            | [0x28, 0xB5, 0x2F, 0xFD, ..]
            | [b'P', b'K', 3, 4, ..] => {
                bail!("{file} is compressed, but not with gzip; unpack it first")
            }
            bytes if message_file::messages(bytes).take(SNIFFED_MESSAGES).any(is_dns) => {
                ("message file", Box::new(MessageFile))
            }
            _ => {
                input = input.into_text();
                ("query list", Box::new(query_list::QueryList::default()))
            }
        };
        let pairing = Pairing::new(Census::new(file, name));
        Ok(Self { input, format, pairing, has_ended: false, age: None })
    }

    /// The next question with its answer, in the order of asking. A file without any is an error.
    ///
    /// Signatures expire as if the capture began now, since a cache refuses those that are over.
    pub fn next_exchange(&mut self) -> Result<Option<Exchange>> {
        loop {
            if let Some(mut exchange) = self.pairing.pop(self.has_ended) {
                let age_of = |time| unix_seconds().wrapping_sub((time / 1_000_000_000) as u32);
                self.age = self.age.or(exchange.time.map(age_of));
                exchange.postpone_signatures(self.age.unwrap_or(0));
                return Ok(Some(exchange));
            }
            if self.has_ended {
                return self.census().ensure_some().map(|()| None);
            }
            self.step().with_context(|| format!("cannot read {}", self.census().file))?;
        }
    }

    /// Of all that has been read so far.
    pub fn census(&self) -> &Census {
        &self.pairing.census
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
                let is_whole = self.format.finish(self.input.bytes(), &mut self.pairing);
                (!is_whole || self.input.is_cut()).then_some("is cut short")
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

struct MessageFile;

impl Format for MessageFile {
    fn step(&mut self, mut bytes: &[u8], out: &mut Pairing) -> Step {
        let Some(message) = message_file::split(&mut bytes) else { return Step::NeedsMore };
        out.push(Sighting { time: None, conversation: Some(0), message });
        Step::Took(2 + message.len())
    }
}
