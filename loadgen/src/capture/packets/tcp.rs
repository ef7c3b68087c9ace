//! Puts TCP segments in order and cuts the stream into DNS messages.

use etherparse::TcpSlice;
use pith_protocol::dns::Header;
use pith_protocol::message_file;

use super::messages::{Arrival, Flow, Messages};
use super::recent::Recent;

/// After this many later segments, a missing one is taken to be lost.
const MAX_EARLY: usize = 32;
const INCOMPLETE: &str = "TCP data that is not a whole message";

pub(super) struct Streams(Recent<Flow, Stream>);

/// One direction of a connection.
struct Stream {
    /// The sequence number of its first byte.
    first: u32,
    /// The sequence number of the byte that `unread` lacks.
    next: u32,
    unread: Vec<u8>,
    /// Segments that came before an earlier one.
    early: Vec<(u32, Vec<u8>)>,
    /// Of the latest segment.
    arrival: Arrival,
}

impl Streams {
    pub fn new() -> Self {
        Self(Recent::new())
    }

    pub fn push(
        &mut self,
        flow: Flow,
        arrival: Arrival,
        tcp: &TcpSlice<'_>,
        out: &mut Messages<'_>,
    ) {
        if tcp.payload().is_empty() && !tcp.syn() {
            return;
        }
        let start = tcp.sequence_number().wrapping_add(tcp.syn().into());
        let fresh =
            || Stream { first: start, next: start, unread: Vec::new(), early: Vec::new(), arrival };
        let mut stream = self.0.remove(&flow).unwrap_or_else(fresh);
        // A second copy of the SYN starts nothing new.
        if tcp.syn() && start != stream.first {
            std::mem::replace(&mut stream, fresh()).close(flow, out);
        }
        stream.arrival = arrival;
        if stream.lead(start) > 0 {
            stream.early.push((start, tcp.payload().to_vec()));
        } else {
            stream.append(start, tcp.payload(), flow, out);
        }
        stream.catch_up(MAX_EARLY, flow, out);
        let held =
            stream.unread.len() + stream.early.iter().map(|(_, data)| data.len()).sum::<usize>();
        self.0
            .insert(flow, stream, held)
            .into_iter()
            .for_each(|(flow, stream)| stream.close(flow, out));
    }

    pub fn finish(&mut self, out: &mut Messages<'_>) {
        self.0.drain().for_each(|(flow, stream)| stream.close(flow, out));
    }
}

impl Stream {
    /// How far past the next byte a segment starts. Sequence numbers wrap.
    fn lead(&self, start: u32) -> i32 {
        start.wrapping_sub(self.next) as i32
    }

    /// Adds what is new in a segment that leaves no gap.
    fn append(&mut self, start: u32, data: &[u8], flow: Flow, out: &mut Messages<'_>) {
        let Some(new) =
            data.get(self.lead(start).unsigned_abs() as usize..).filter(|new| !new.is_empty())
        else {
            if !data.is_empty() {
                out.pairing.skip("TCP retransmission");
            }
            return;
        };
        self.next = self.next.wrapping_add(new.len() as u32);
        self.unread.extend_from_slice(new);
        let mut rest = &self.unread[..];
        while starts_a_message(rest) {
            let Some(message) = message_file::split(&mut rest) else {
                self.unread = rest.to_vec();
                return;
            };
            let serial = self.next.wrapping_sub(rest.len() as u32);
            out.push(flow, Arrival { serial, ..self.arrival }, message);
        }
        // The capture began, or resumed, inside a message. A later segment may start one.
        self.discard(out);
    }

    /// Takes in the early segments that now fit, and gives up on gaps until `patience` are left.
    fn catch_up(&mut self, patience: usize, flow: Flow, out: &mut Messages<'_>) {
        while let Some(first) = (0..self.early.len()).min_by_key(|&at| self.lead(self.early[at].0))
        {
            let start = self.early[first].0;
            if self.lead(start) > 0 {
                if self.early.len() <= patience {
                    return;
                }
                out.pairing.skip("gap in a TCP stream");
                self.unread.clear();
                self.next = start;
            }
            let (_, data) = self.early.swap_remove(first);
            self.append(start, &data, flow, out);
        }
    }

    fn close(mut self, flow: Flow, out: &mut Messages<'_>) {
        self.catch_up(0, flow, out);
        self.discard(out);
    }

    fn discard(&mut self, out: &mut Messages<'_>) {
        if !std::mem::take(&mut self.unread).is_empty() {
            out.pairing.skip(INCOMPLETE);
        }
    }
}

/// Whether `bytes` could be a length and a header with at most one question, as far as they go.
fn starts_a_message(bytes: &[u8]) -> bool {
    match *bytes {
        [0, len, ..] if usize::from(len) < Header::LEN => false,
        [_, _, _, _, _, _, high, low, ..] => high == 0 && low <= 1,
        _ => true,
    }
}
