//! Scripts that draw their requests from entries held in memory.

use super::{Action, Op, Script};
use crate::traffic::{Answers, Entry, Lookups, Model};

/// How many entries are drawn, and fetched from memory, at a time.
const LOOKAHEAD: usize = 64;
/// How many computed entries are kept.
const KEPT: usize = 1024;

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
#[derive(Clone)]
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
    /// It takes one in this many numbers of a series, and leaves the others to other threads.
    stride: u64,
    /// How many more numbers it may draw.
    draws_left: u64,
    is_put_next: bool,
    ahead: Vec<u64>,
    taken: usize,
    computed: Computed,
}

/// The latest entries that a model has computed. A miss needs its entry again for the put.
#[derive(Default)]
struct Computed(Vec<ComputedEntry>);

#[derive(Clone, Default)]
struct ComputedEntry {
    number: Option<u64>,
    dnssec_ok: bool,
    response: Vec<u8>,
}

impl<'a> Pool<'a> {
    pub fn len(&self) -> u64 {
        self.answers.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.answers.is_empty()
    }

    pub fn script(self, action: Action, order: Order) -> Synthetic<'a> {
        let (ahead, computed) = Default::default();
        Synthetic {
            pool: self,
            action,
            order,
            fresh: None,
            stride: 1,
            draws_left: u64::MAX,
            is_put_next: false,
            ahead,
            taken: 0,
            computed,
        }
    }

    /// Stores each held entry.
    pub fn fill(self) -> Synthetic<'a> {
        self.script(Action::Put, Order::Series(0..self.len()))
    }
}

impl Computed {
    fn entry(&mut self, model: Model, number: u64) -> Entry<'_> {
        self.0.resize(KEPT, ComputedEntry::default());
        let kept = &mut self.0[number as usize % KEPT];
        if kept.number.replace(number) != Some(number) {
            kept.dnssec_ok = model.entry(number, &mut kept.response).key.dnssec_ok;
        }
        Entry::new(&kept.response, kept.dnssec_ok)
    }
}

impl Synthetic<'_> {
    /// Scripts for `count` threads that together do what this one does.
    pub fn split(&self, count: u64) -> Vec<Self> {
        let share = |share| {
            let order = match &self.order {
                Order::Series(range) => Order::Series(range.start + share..range.end),
                Order::Drawn { lookups, first } => {
                    Order::Drawn { lookups: lookups.share(share, count), first: *first }
                }
            };
            let fresh = self.fresh.map(|fresh| fresh + share);
            let draws_left = self.draws_left / count;
            Self { fresh, stride: count, draws_left, ..self.pool.script(self.action, order) }
        };
        (0..count).map(share).collect()
    }

    pub fn with_action(self, action: Action) -> Self {
        Self { action, ..self }
    }

    /// Ends endless draws after this many.
    pub fn limited_to(self, draws_left: u64) -> Self {
        Self { draws_left, ..self }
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
            Order::Series(range) => {
                self.ahead.extend(range.clone().step_by(self.stride as usize).take(LOOKAHEAD));
                range.start += self.ahead.len() as u64 * self.stride;
            }
            Order::Drawn { lookups, first } => {
                let count = self.draws_left.min(LOOKAHEAD as u64);
                self.draws_left -= count;
                self.ahead.extend((0..count).map(|_| *first + lookups.draw()));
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
                *fresh += self.stride;
                return Some(Op { action: Action::Put, number: *fresh - self.stride, due: 0 });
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
        let (Pool { answers, model, namespace }, held) = (self.pool, self.pool.len());
        let (mut entry, lap) = match model {
            _ if number < held => (answers.get(number as usize), 0),
            Some(model) => (self.computed.entry(model, number), 0),
            None => (answers.get((number % held) as usize), number / held),
        };
        entry.key.namespace = namespace.wrapping_add(lap as u32);
        entry
    }
}
