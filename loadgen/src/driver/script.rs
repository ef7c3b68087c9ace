//! What the driver sends, and in what order.

use crate::dialect::Hit;
use crate::traffic::{Answers, Entry, Lookups, Model};

/// How many entries are drawn, and fetched from memory, at a time.
const LOOKAHEAD: usize = 64;

/// A whole word, so that an [`Op`] is copied in the same pieces as it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Action {
    Get,
    Put,
    /// A get, then a put if it misses, as a resolver does.
    Resolve,
}

#[derive(Clone, Copy, Debug)]
pub struct Op {
    pub action: Action,
    /// Names the entry to the script.
    pub number: u64,
    /// When it should be sent, in nanoseconds from the start.
    pub due: u64,
}

pub trait Script {
    fn next_op(&mut self) -> Option<Op>;

    fn entry(&mut self, number: u64) -> Entry<'_>;

    /// The entry will be asked for shortly.
    fn prefetch(&self, _number: u64) {}

    /// The entry is about to be sent in a put.
    fn storing(&mut self, _number: u64) {}

    /// Whether `hit` is right, for a script in which a key may have more than one answer.
    fn judge(&mut self, _number: u64, _hit: Hit<'_>) -> Option<bool> {
        None
    }

    /// The op is over, so its entry will not be asked for again.
    fn retire(&mut self, _number: u64) {}
}

/// The entries of a workload, by any number.
#[derive(Clone, Copy)]
pub struct Pool<'a> {
    pub answers: &'a Answers,
    /// Computes the entries past those held. Without it they are the held ones again, in a new
    /// namespace on each lap, which costs the generator less.
    pub model: Option<Model>,
    pub namespace: u32,
}

/// Which entries a [`Synthetic`] script takes.
pub enum Order {
    /// Each number of a range, once.
    Series(std::ops::Range<u64>),
    /// Endless draws, counted from entry `first`.
    Drawn { lookups: Lookups, first: u64 },
}

/// One action on a pool's entries, and perhaps a put of a new entry after each.
pub struct Synthetic<'a> {
    pool: Pool<'a>,
    action: Action,
    order: Order,
    /// The next new entry.
    fresh: Option<u64>,
    is_put_next: bool,
    ahead: Vec<u64>,
    taken: usize,
    scratch: Vec<u8>,
}

impl<'a> Pool<'a> {
    pub fn len(&self) -> u64 {
        self.answers.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.answers.is_empty()
    }

    pub fn script(self, action: Action, order: Order) -> Synthetic<'a> {
        let (ahead, scratch) = Default::default();
        Synthetic {
            pool: self,
            action,
            order,
            fresh: None,
            is_put_next: false,
            ahead,
            taken: 0,
            scratch,
        }
    }

    /// Stores each held entry.
    pub fn fill(self) -> Synthetic<'a> {
        self.script(Action::Put, Order::Series(0..self.len()))
    }

    #[inline(always)]
    pub fn entry<'b>(&self, number: u64, scratch: &'b mut Vec<u8>) -> Entry<'b>
    where
        'a: 'b,
    {
        let (mut entry, lap) = match self.model {
            _ if number < self.len() => (self.answers.get(number as usize), 0),
            Some(model) => (model.entry(number, scratch), 0),
            None => (self.answers.get((number % self.len()) as usize), number / self.len()),
        };
        entry.key.namespace = self.namespace.wrapping_add(lap as u32);
        entry
    }
}

impl Synthetic<'_> {
    pub fn with_action(self, action: Action) -> Self {
        Self { action, ..self }
    }

    /// Makes every other op a put of a new entry, counting from `first`.
    pub fn with_puts_from(self, first: u64) -> Self {
        Self { fresh: Some(first), ..self }
    }

    /// A number past those of all the new entries that have been put.
    pub fn next_new(&self) -> u64 {
        match &self.order {
            Order::Series(range) => range.start,
            Order::Drawn { .. } => self.fresh.unwrap_or(0),
        }
    }

    fn look_ahead(&mut self) {
        self.ahead.clear();
        self.taken = 0;
        match &mut self.order {
            Order::Series(range) => self.ahead.extend(range.take(LOOKAHEAD)),
            Order::Drawn { lookups, first } => {
                self.ahead.extend((0..LOOKAHEAD).map(|_| *first + lookups.draw()));
                self.pool.answers.prefetch(&self.ahead);
            }
        }
    }
}

impl Script for Synthetic<'_> {
    #[inline(always)]
    fn next_op(&mut self) -> Option<Op> {
        if let Some(fresh) = &mut self.fresh {
            self.is_put_next ^= true;
            if self.is_put_next {
                *fresh += 1;
                return Some(Op { action: Action::Put, number: *fresh - 1, due: 0 });
            }
        }
        if self.taken == self.ahead.len() {
            self.look_ahead();
        }
        let number = *self.ahead.get(self.taken)?;
        self.taken += 1;
        Some(Op { action: self.action, number, due: 0 })
    }

    /// A CPU drops some of the look-ahead's burst of prefetches, so each is made again alone.
    #[inline(always)]
    fn prefetch(&self, number: u64) {
        self.pool.answers.prefetch(&[number]);
    }

    #[inline(always)]
    fn entry(&mut self, number: u64) -> Entry<'_> {
        self.pool.entry(number, &mut self.scratch)
    }
}
