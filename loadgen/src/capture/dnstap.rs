//! dnstap: protocol buffers in a Frame Streams file (<https://dnstap.info>).

use prost::Message as _;

use super::exchanges::hash_of;
use super::{Format, Pairing, Sighting, Step};

pub(super) struct Dnstap;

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

impl Format for Dnstap {
    fn step(&mut self, bytes: &[u8], out: &mut Pairing) -> Step {
        match frame(bytes) {
            // A length of zero escapes a control frame.
            Some([]) => {
                frame(&bytes[4..]).map_or(Step::NeedsMore, |control| Step::Took(8 + control.len()))
            }
            Some(data) => {
                match Envelope::decode(data) {
                    Ok(Envelope { event: Some(event) }) => event.report(out),
                    _ => out.skip("malformed dnstap frame"),
                }
                Step::Took(4 + data.len())
            }
            None => Step::NeedsMore,
        }
    }
}

fn frame(bytes: &[u8]) -> Option<&[u8]> {
    let (len, rest) = bytes.split_first_chunk()?;
    rest.get(..u32::from_be_bytes(*len) as usize)
}

impl Event {
    fn report(&self, out: &mut Pairing) {
        let (message, seconds, nanos) = match self.kind % 2 {
            1 => (&self.query, self.query_seconds, self.query_nanos),
            _ => (&self.response, self.response_seconds, self.response_nanos),
        };
        if message.is_empty() {
            return out.skip("dnstap frame without a DNS message");
        }
        let time = seconds
            .map(|seconds| seconds.saturating_mul(1_000_000_000).saturating_add(nanos.into()));
        let conversation = hash_of((self.kind.div_ceil(2), &self.query_address, self.query_port));
        out.push(Sighting { time, conversation: Some(conversation), message });
    }
}
