//! Pairs each query with its response, in a bounded window.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use pith_protocol::dns::{Flags, Parser};
use pith_protocol::{Key, Subnet};

use super::{Census, Sighting};
use crate::traffic::{self, Entry, signatures};

/// How long after a query, in nanoseconds, its response may come.
const MAX_DELAY: u64 = 5_000_000_000;
/// How many bytes the window may hold.
const MAX_HELD: usize = 64 << 20;
/// What an exchange in the window costs beside its message.
const OVERHEAD: usize = 160;

/// A question, and its answer.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// When it was asked, in nanoseconds since 1970, if the file says.
    pub time: Option<u64>,
    /// The query, until its response is known.
    message: Vec<u8>,
    dnssec_ok: bool,
    subnet: Option<Subnet>,
    is_synthesized: bool,
}

impl Exchange {
    pub fn entry(&self, namespace: u32) -> Entry<'_> {
        let Entry { key, response } = Entry::new(&self.message, self.dnssec_ok);
        Entry { key: Key { namespace, subnet: self.subnet, ..key }, response }
    }

    /// Moves its signatures' expiry as if the capture were made `seconds` later. Without a time
    /// there is no telling how long they had left, so they are made to last.
    pub fn postpone_signatures(&mut self, seconds: u32) {
        let has_clock = self.time.is_some() && !self.is_synthesized;
        signatures::move_expiries(&mut self.message, |expiry| match has_clock {
            true => expiry.wrapping_add(seconds),
            false => signatures::lasting(expiry),
        });
    }
}

struct Slot {
    exchange: Exchange,
    is_answered: bool,
    /// What a response must match, if one can come.
    awaits: Option<u64>,
    /// The place of an earlier copy of this query, which the same response answers.
    earlier: Option<u64>,
}

pub(super) struct Pairing {
    pub census: Census,
    parser: Parser,
    window: VecDeque<Slot>,
    /// The place, among all exchanges, of the window's first.
    first: u64,
    /// The place of the latest query that awaits each response.
    awaiting: HashMap<u64, u64>,
    held: usize,
    latest: Option<u64>,
}

pub(crate) fn hash_of(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

impl Pairing {
    pub fn new(census: Census) -> Self {
        let (parser, window, awaiting) = Default::default();
        Self { census, parser, window, first: 0, awaiting, held: 0, latest: None }
    }

    pub fn skip(&mut self, reason: &'static str) {
        *self.census.skipped.entry(reason).or_default() += 1;
    }

    pub fn push(&mut self, Sighting { time, conversation, message }: Sighting<'_>) {
        let parsed = self.parser.parse_prefix(message).ok();
        let Some((message, key)) =
            parsed.and_then(|message| Some((message, Key::of(&message, 0).ok()?)))
        else {
            return self.skip("malformed DNS message, or not one question");
        };
        let header = message.header();
        if header.flags.opcode() != 0 {
            return self.skip("DNS message that is not a lookup, such as an update");
        }
        self.census.count_message(&message, time);
        self.latest = time.or(self.latest);
        let Key { dnssec_ok, subnet, .. } = key;
        let message = message.as_bytes().to_vec();
        let exchange = Exchange { time, message, dnssec_ok, subnet, is_synthesized: false };
        let awaits =
            conversation.map(|conversation| hash_of((conversation, header.id, key.question)));
        let is_answered = header.flags.has(Flags::QR);
        let place = self.first + self.window.len() as u64;
        let earlier = awaits.and_then(|awaits| match is_answered {
            true => self.awaiting.remove(&awaits),
            false => self.awaiting.insert(awaits, place),
        });
        if is_answered && let Some(query) = earlier {
            return self.answer(query, &exchange);
        }
        self.held += OVERHEAD + exchange.message.len();
        self.window.push_back(Slot { exchange, is_answered, awaits, earlier });
    }

    /// The oldest exchange, if it has its response or can wait no longer.
    pub fn pop(&mut self, has_ended: bool) -> Option<Exchange> {
        let is_overdue = |slot: &Slot| {
            let delay = self.latest.zip(slot.exchange.time).map(|(now, asked)| now.abs_diff(asked));
            has_ended || slot.awaits.is_none() || delay > Some(MAX_DELAY) || self.held > MAX_HELD
        };
        self.window.front().filter(|slot| slot.is_answered || is_overdue(slot))?;
        let Slot { mut exchange, is_answered, awaits, .. } = self.window.pop_front()?;
        self.held -= OVERHEAD + exchange.message.len();
        if !is_answered {
            if let Some(awaits) =
                awaits.filter(|awaits| self.awaiting.get(awaits) == Some(&self.first))
            {
                self.awaiting.remove(&awaits);
            }
            let mut response = Vec::with_capacity(256);
            traffic::synthesize(&exchange.entry(0).key, &mut response);
            (exchange.message, exchange.is_synthesized) = (response, true);
        }
        self.first += 1;
        self.census.count_lookup(&exchange.entry(0).key, is_answered);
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
            slot.is_answered = true;
            next = slot.earlier.filter(|_| self.held <= MAX_HELD);
        }
    }
}
