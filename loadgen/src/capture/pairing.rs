//! Pairs each query with its response, in a bounded window.

use std::collections::VecDeque;
use std::net::IpAddr;

use foldhash::HashMap;
use pith_protocol::dns::{Flags, Header, Parser, Question};
use pith_protocol::{Key, Subnet};

use super::census::{Census, Reason, hash_of};
use crate::traffic::{self, Entry, signatures};

/// How long after a query, in nanoseconds, its response may come.
const MAX_DELAY: u64 = 5_000_000_000;
/// How many bytes the window may hold.
const MAX_HELD: usize = 64 << 20;
/// What an exchange in the window costs beside its message.
const OVERHEAD: usize = size_of::<Slot>() + 48;
/// For how many queries a late or second response is remembered to be due.
const MAX_LATE: usize = 100_000;
const COPY: &str = "copy of a packet, as from a second interface";
const NOTIFY: u8 = 4;
const UPDATE: u8 = 5;

/// The reason for skipping a message whose end was not captured.
pub const SNAPPED: &str = "packet cut by the snapshot length";

/// One DNS message, as a format's reader found it.
pub struct CapturedMessage<'a> {
    pub bytes: &'a [u8],
    /// In nanoseconds since 1970.
    pub time: Option<u64>,
    /// The same for a query and its response. `None` if no response can follow.
    pub conversation: Option<u64>,
    pub asker: Option<IpAddr>,
    /// How many lookups it stands for. Only a list's line may stand for more than one.
    pub times: u64,
    /// Whether its end was not captured.
    pub is_snapped: bool,
    /// Whether the same packet was captured before, as on another interface.
    pub is_copy: bool,
}

impl<'a> CapturedMessage<'a> {
    /// A message of which nothing else is known.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            time: None,
            conversation: None,
            asker: None,
            times: 1,
            is_snapped: false,
            is_copy: false,
        }
    }
}

/// A question, and its answer.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// When it was asked, in nanoseconds since 1970, if the file says.
    pub time: Option<u64>,
    pub(super) asker: Option<IpAddr>,
    /// The query, until its response is known.
    message: Vec<u8>,
    dnssec_ok: bool,
    subnet: Option<Subnet>,
    is_answered: bool,
}

impl Exchange {
    pub fn entry(&self, namespace: u32) -> Entry<'_> {
        let Entry { key, response } = Entry::new(&self.message, self.dnssec_ok);
        Entry { key: Key { namespace, subnet: self.subnet, ..key }, response }
    }

    /// Invents a response if none was captured, and moves the expiry of its signatures as if the
    /// capture were made `seconds` later. Without a time there is no telling how long they had
    /// left, so they are made to last.
    pub(super) fn prepare_response(&mut self, seconds: u32) {
        if !self.is_answered {
            let mut response = Vec::with_capacity(256);
            traffic::synthesize(&self.entry(0).key, &mut response);
            self.message = response;
        }
        let has_clock = self.time.is_some() && self.is_answered;
        signatures::move_expiries(&mut self.message, |expiry| match has_clock {
            true => expiry.wrapping_add(seconds),
            false => signatures::lasting(expiry),
        });
    }
}

struct Slot {
    exchange: Exchange,
    /// How many times it is still to be handed out.
    times: u64,
    /// What a response must match, if one can come.
    awaits: Option<u64>,
    /// The place of an earlier copy of this query, which the same response answers.
    earlier: Option<u64>,
}

pub struct Pairing {
    pub census: Census,
    parser: Parser,
    window: VecDeque<Slot>,
    /// The place, among all exchanges, of the window's first.
    first: u64,
    /// The place of the latest query that awaits each response.
    awaiting: HashMap<u64, u64>,
    /// How many responses may still come that are no lookups, since their queries were counted.
    late: HashMap<u64, u32>,
    held: usize,
    latest: Option<u64>,
}

impl Pairing {
    pub fn new(census: Census) -> Self {
        let (parser, window, awaiting, late) = Default::default();
        Self { census, parser, window, first: 0, awaiting, late, held: 0, latest: None }
    }

    pub fn skip(&mut self, reason: impl Into<Reason>) {
        *self.census.skipped.entry(reason.into()).or_default() += 1;
    }

    pub fn push(&mut self, captured: CapturedMessage<'_>) {
        let CapturedMessage { bytes, time, conversation, asker, times, is_snapped, is_copy } =
            captured;
        let lookup = self.parser.parse_prefix(bytes).ok().and_then(|message| {
            let key = Key::of(&message, 0).ok()?;
            (message.header().flags.opcode() == 0).then_some((message, key))
        });
        let Some((message, key)) = lookup else {
            return if is_copy { self.skip(COPY) } else { self.skip_message(bytes, is_snapped) };
        };
        self.census.count_message(&message, time, times);
        if is_copy {
            return self.skip(COPY);
        }
        self.latest = time.or(self.latest);
        let (Header { id, flags, .. }, Key { dnssec_ok, subnet, .. }) = (message.header(), key);
        let (message, is_answered) = (message.as_bytes().to_vec(), flags.has(Flags::QR));
        let exchange = Exchange { time, asker, message, dnssec_ok, subnet, is_answered };
        let awaits = conversation.map(|conversation| hash_of((conversation, id, key.question)));
        let place = self.first + self.window.len() as u64;
        let earlier = awaits.and_then(|awaits| match is_answered {
            true => self.awaiting.remove(&awaits),
            false => self.awaiting.insert(awaits, place),
        });
        if is_answered && let Some(query) = earlier {
            return self.answer(query, &exchange);
        }
        if is_answered && let Some(late @ 1..) = awaits.and_then(|key| self.late.get_mut(&key)) {
            return *late -= 1;
        }
        self.held += OVERHEAD + exchange.message.len();
        self.window.push_back(Slot { exchange, times, awaits, earlier });
    }

    /// The oldest exchange, if it has its response or can wait no longer, and how many times it was
    /// made. Those beyond `limit` are left for the next call.
    pub fn pop(&mut self, has_ended: bool, limit: u64) -> Option<(Exchange, u64)> {
        let slot = self.window.front_mut()?;
        let delay = self.latest.zip(slot.exchange.time).map(|(now, asked)| now.abs_diff(asked));
        let is_overdue = has_ended || delay > Some(MAX_DELAY) || self.held > MAX_HELD;
        if !slot.exchange.is_answered && slot.awaits.is_some() && !is_overdue {
            return None;
        }
        let times = slot.times.min(limit);
        slot.times -= times;
        let exchange = if slot.times > 0 { slot.exchange.clone() } else { self.remove_first()? };
        self.census.count_lookup(&exchange.entry(0).key, exchange.is_answered, times);
        Some((exchange, times))
    }

    fn remove_first(&mut self) -> Option<Exchange> {
        let Slot { exchange, awaits, .. } = self.window.pop_front()?;
        self.held -= OVERHEAD + exchange.message.len();
        if let Some(awaits) = awaits.filter(|_| !exchange.is_answered) {
            self.expect_late(awaits);
            if self.awaiting.get(&awaits) == Some(&self.first) {
                self.awaiting.remove(&awaits);
            }
        }
        self.first += 1;
        Some(exchange)
    }

    fn answer(&mut self, query: u64, response: &Exchange) {
        let mut next = Some(query);
        while let Some(at) = next.and_then(|place| place.checked_sub(self.first)) {
            let slot = &mut self.window[at as usize];
            self.held = self.held + response.message.len() - slot.exchange.message.len();
            // An answer that echoes no subnet still belongs to the one that it was fetched for.
            let (time, subnet) = (slot.exchange.time, slot.exchange.subnet.or(response.subnet));
            slot.exchange = Exchange { time, subnet, ..response.clone() };
            next = slot.earlier.filter(|_| self.held <= MAX_HELD);
            // A query that was sent twice may be answered twice.
            if let Some(awaits) = slot.awaits.filter(|_| at + self.first != query) {
                self.expect_late(awaits);
            }
        }
    }

    fn expect_late(&mut self, awaits: u64) {
        if self.late.len() == MAX_LATE {
            self.late.clear();
        }
        let late = self.late.entry(awaits).or_default();
        *late = late.saturating_add(1);
    }

    /// Counts a message that is neither a lookup nor the response to one.
    fn skip_message(&mut self, bytes: &[u8], is_snapped: bool) {
        let malformed = if is_snapped { SNAPPED } else { "malformed DNS message" };
        let has_question = Question::read(bytes, Header::LEN).is_ok();
        let header =
            Header::read(bytes).ok().filter(|header| header.questions == 0 || has_question);
        let Some(Header { flags, questions, .. }) = header else { return self.skip(malformed) };
        // An update's records may be empty where a lookup's may not, so they are not checked.
        let reason = match (flags.opcode(), questions) {
            (UPDATE, 0 | 1) if flags.has(Flags::QR) => "response to a dynamic update",
            (UPDATE, 1) => {
                self.census.updates += 1;
                "dynamic update"
            }
            (NOTIFY, 0 | 1) => "NOTIFY, or its response",
            (0, 0) => "DNS message without a question",
            (0, 2..=16) => "DNS message with several questions",
            (1 | 2 | 6, 0 | 1) => "DNS message with another opcode, such as STATUS",
            _ => return self.skip(malformed),
        };
        self.census.has_other_dns = true;
        self.skip(reason);
    }
}
