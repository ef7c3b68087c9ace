//! Passes on the DNS messages in packets, and marks those that were captured before.
//!
//! `tcpdump -i any` shows a packet on every interface that it crosses, and a mirror port may send
//! it twice. Such a copy is no lookup, while a query that its asker sends again is one.

use std::net::SocketAddr;

use foldhash::HashMap;
use pith_protocol::dns::{Flags, Header, Question};

use crate::capture::census::hash_of;
use crate::capture::pairing::{CapturedMessage, Pairing};

/// How far apart, in nanoseconds, a packet and its copy in another place may be. Askers wait longer
/// before they try again.
const APART_ELSEWHERE: u64 = 200_000_000;
/// The same for a copy in what seems the same place. Not every capture tells interfaces apart.
const APART_IN_PLACE: u64 = 1_000_000;
/// At least this many of the latest lookups are remembered, and at most twice as many.
const REMEMBERED: usize = 28_000;

/// A sender, then a receiver.
pub type Flow = [SocketAddr; 2];

/// When and where a packet was captured.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub time: Option<u64>,
    /// A hash of its interface, its link addresses and how deeply it was wrapped.
    pub place: u64,
    /// What a sender changes when it sends the same bytes again: the IP identification, or the
    /// position in a TCP stream.
    pub serial: u32,
    pub is_snapped: bool,
}

pub struct Messages<'a> {
    pub history: &'a mut History,
    pub pairing: &'a mut Pairing,
}

/// The latest lookups, by the asker's port, the ID and the question.
#[derive(Default)]
pub struct History {
    young: HashMap<u64, Lookup>,
    old: HashMap<u64, Lookup>,
}

#[derive(Default)]
struct Lookup {
    /// The latest query, and the latest response.
    seen: [Option<Seen>; 2],
    was_response_last: bool,
    /// The conversation in which NAT sent the query on, and the one in which it came.
    translation: Option<[u64; 2]>,
}

struct Seen {
    arrival: Arrival,
    /// Hashes of the sender and the receiver.
    ends: [u64; 2],
    content: u64,
}

impl Messages<'_> {
    pub fn push(&mut self, flow: Flow, arrival: Arrival, bytes: &[u8]) {
        let header = Header::read(bytes).ok();
        let is_response = header.is_some_and(|header| header.flags.has(Flags::QR));
        let (asker, ends) = (flow[usize::from(is_response)], flow.map(hash_of));
        let question = Question::read(bytes, Header::LEN).ok();
        let lookup = self.history.lookup(hash_of((asker.port(), bytes.get(..2), question)));
        let is_copy = !lookup.admit(Seen { arrival, ends, content: hash_of(bytes) }, is_response);
        self.pairing.push(CapturedMessage {
            time: arrival.time,
            conversation: Some(lookup.conversation(ends)),
            asker: Some(asker.ip()),
            is_snapped: arrival.is_snapped,
            is_copy,
            ..CapturedMessage::new(bytes)
        });
    }
}

impl History {
    fn lookup(&mut self, key: u64) -> &mut Lookup {
        if self.young.len() == REMEMBERED {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.entry(key).or_insert_with(|| self.old.remove(&key).unwrap_or_default())
    }
}

impl Lookup {
    /// False if `new` is a copy.
    fn admit(&mut self, new: Seen, is_response: bool) -> bool {
        let last = &mut self.seen[usize::from(is_response)];
        let is_in_a_row = self.was_response_last == is_response;
        if let Some(last) = last.as_ref().filter(|last| new.is_copy_of(last, is_in_a_row)) {
            if !is_response && new.ends != last.ends {
                self.translation = Some([new.ends, last.ends].map(either_way));
            }
            return false;
        }
        (*last, self.was_response_last) = (Some(new), is_response);
        true
    }

    /// A response is first seen before NAT has changed it back, and must still find its query.
    fn conversation(&self, ends: [u64; 2]) -> u64 {
        match self.translation {
            Some([after, before]) if after == either_way(ends) => before,
            _ => either_way(ends),
        }
    }
}

fn either_way([from, to]: [u64; 2]) -> u64 {
    from.wrapping_add(to)
}

impl Seen {
    /// `is_in_a_row` says that nothing went the other way between the two.
    fn is_copy_of(&self, other: &Self, is_in_a_row: bool) -> bool {
        let apart = self.arrival.time.zip(other.arrival.time).map(|(a, b)| a.abs_diff(b));
        let is_same_serial = self.arrival.serial == other.arrival.serial;
        let is_same_packet = if self.arrival.place == other.arrival.place {
            let is_close = apart.is_some_and(|apart| apart <= APART_IN_PLACE);
            is_close && is_in_a_row && is_same_serial && self.ends == other.ends
        } else {
            // Between two interfaces, NAT may have changed one end.
            let shares_an_end = self.ends[0] == other.ends[0] || self.ends[1] == other.ends[1];
            let is_translated = shares_an_end && is_same_serial && self.arrival.serial != 0;
            apart <= Some(APART_ELSEWHERE) && (self.ends == other.ends || is_translated)
        };
        is_same_packet && self.content == other.content
    }
}
