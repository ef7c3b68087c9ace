//! dnstap: protocol buffers in a Frame Streams file (<https://dnstap.info>).

use std::io;
use std::net::IpAddr;

use prost::Message as _;

use super::format::{Format, Step};
use crate::capture::census::hash_of;
use crate::capture::input::Input;
use crate::capture::pairing::{CapturedMessage, Pairing};

const CLIENT_QUERY: u32 = 5;
const CLIENT_RESPONSE: u32 = 6;
const UPDATE_QUERY: u32 = 13;
const UPDATE_RESPONSE: u32 = 14;

/// A resolver logs one miss twice, as its client's query and as its own. So when a file has client
/// messages, only they are lookups.
pub struct Dnstap {
    has_clients: bool,
}

#[derive(prost::Message)]
struct Envelope {
    #[prost(message, optional, tag = "14")]
    event: Option<Event>,
}

#[derive(prost::Message)]
struct Event {
    /// Odd for a query, and one more for its response.
    #[prost(uint32, tag = "1")]
    kind: u32,
    #[prost(bytes = "vec", tag = "4")]
    query_address: Vec<u8>,
    #[prost(uint32, tag = "6")]
    query_port: u32,
    #[prost(uint64, optional, tag = "8")]
    query_seconds: Option<u64>,
    #[prost(fixed32, tag = "9")]
    query_nanos: u32,
    #[prost(bytes = "vec", tag = "10")]
    query: Vec<u8>,
    #[prost(uint64, optional, tag = "12")]
    response_seconds: Option<u64>,
    #[prost(fixed32, tag = "13")]
    response_nanos: u32,
    #[prost(bytes = "vec", tag = "14")]
    response: Vec<u8>,
}

impl Dnstap {
    /// Looks ahead for a client message, as far as `input` can without losing any bytes.
    pub fn peeking(input: &mut Input) -> io::Result<Self> {
        while find_client(input.bytes()).is_err() {
            if input.bytes().len() >= Input::MAX_RECORD || !input.read_more()? {
                return Ok(Self { has_clients: false });
            }
        }
        Ok(Self { has_clients: true })
    }

    /// Looks for a client message in all of `copy`, a second reading of the file.
    pub fn scanning(mut copy: Input) -> io::Result<Self> {
        while let Err(searched) = find_client(copy.bytes()) {
            copy.consume(searched);
            if copy.bytes().len() >= Input::MAX_RECORD || !copy.read_more()? {
                return Ok(Self { has_clients: false });
            }
        }
        Ok(Self { has_clients: true })
    }

    fn read(&mut self, event: &Event, out: &mut Pairing) {
        if event.is_client() && !std::mem::replace(&mut self.has_clients, true) {
            let warning = "client messages start late in the pipe, so the others before them count as lookups; give a file instead";
            out.census.warnings.push(warning.into());
        }
        let is_update = matches!(event.kind, UPDATE_QUERY | UPDATE_RESPONSE);
        if self.has_clients && !event.is_client() && !is_update {
            return out.skip("dnstap message that is not a client's");
        }
        let (bytes, seconds, nanos) = match event.kind % 2 {
            1 => (&event.query, event.query_seconds, event.query_nanos),
            _ => (&event.response, event.response_seconds, event.response_nanos),
        };
        if bytes.is_empty() {
            return out.skip("dnstap frame without a DNS message");
        }
        let time = seconds
            .map(|seconds| seconds.saturating_mul(1_000_000_000).saturating_add(nanos.into()));
        let conversation =
            Some(hash_of((event.kind.div_ceil(2), &event.query_address, event.query_port)));
        let asker = event.asker();
        out.push(CapturedMessage { time, conversation, asker, ..CapturedMessage::new(bytes) });
    }
}

impl Format for Dnstap {
    fn step(&mut self, bytes: &[u8], out: &mut Pairing) -> Step {
        let Some((data, len)) = next_frame(bytes) else { return Step::NeedsMore };
        match data.map(Event::of) {
            Some(Some(event)) => self.read(&event, out),
            Some(None) => out.skip("malformed dnstap frame"),
            None => {}
        }
        Step::Took(len)
    }
}

/// If there is no client message, the error tells how many bytes were whole frames.
fn find_client(bytes: &[u8]) -> Result<(), usize> {
    let mut searched = 0;
    loop {
        let (data, len) = next_frame(&bytes[searched..]).ok_or(searched)?;
        if data.and_then(Event::of).is_some_and(|event| event.is_client()) {
            return Ok(());
        }
        searched += len;
    }
}

/// The first frame's data, unless it is a control frame, and its whole length.
fn next_frame(bytes: &[u8]) -> Option<(Option<&[u8]>, usize)> {
    match after_length(bytes)? {
        // A length of zero escapes a control frame.
        [] => Some((None, 8 + after_length(&bytes[4..])?.len())),
        data => Some((Some(data), 4 + data.len())),
    }
}

fn after_length(bytes: &[u8]) -> Option<&[u8]> {
    let (len, rest) = bytes.split_first_chunk()?;
    rest.get(..u32::from_be_bytes(*len) as usize)
}

impl Event {
    fn of(frame: &[u8]) -> Option<Self> {
        Envelope::decode(frame).ok()?.event
    }

    fn is_client(&self) -> bool {
        matches!(self.kind, CLIENT_QUERY | CLIENT_RESPONSE)
    }

    fn asker(&self) -> Option<IpAddr> {
        let address = &self.query_address[..];
        let v6 = <[u8; 16]>::try_from(address).map(|address| IpAddr::from(address).to_canonical());
        v6.or(<[u8; 4]>::try_from(address).map(IpAddr::from)).ok()
    }
}
