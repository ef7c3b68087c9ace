//! Tells the store about the two kinds of entry: native answers and Redis pairs.

use std::hash::Hasher;

use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;

use crate::answer::{Audience, Head};
use crate::pack::{Reader, Symbols, Writer};
use crate::store::{Contents, Times};
use crate::{Config, DATABASES, pair};

/// Room for a name, and for the overshoot of unpacking it.
pub type NameBuffer = [u8; 288];

pub struct Bodies {
    pub symbols: &'static Symbols,
    seed: SharedSeed,
    secret: u64,
    stale_for: u32,
    name: NameBuffer,
    /// Entries that list a question's subnets, and are no answers themselves.
    pub directories: usize,
    /// Answers that also serve askers without a subnet, though they were fetched with one.
    pub for_everyone: usize,
    pub pairs: [usize; DATABASES],
}

impl Bodies {
    pub fn new(config: &Config) -> Self {
        Self {
            symbols: Symbols::built_in(),
            seed: SharedSeed::from_u64(config.secret),
            secret: config.secret,
            stale_for: config.stale_for,
            name: [0; _],
            directories: 0,
            for_everyone: 0,
            pairs: [0; _],
        }
    }

    /// The keyed hash of whatever `write` writes.
    #[inline(always)]
    pub fn hash_with(&self, write: impl FnOnce(&mut FoldHasher<'_>)) -> u64 {
        let mut hasher = FoldHasher::with_seed(self.secret, &self.seed);
        write(&mut hasher);
        hasher.finish()
    }

    /// When an answer with this deadline is no longer served even as stale.
    #[inline(always)]
    pub fn gone_at(&self, deadline: u32) -> u32 {
        deadline.saturating_add(self.stale_for)
    }

    #[inline(always)]
    fn count(&mut self, body: &[u8], change: isize) {
        let count = match pair::database_of(body) {
            Some(database) => &mut self.pairs[usize::from(database)],
            None => match Head::read(&mut Reader(body)).0.audience {
                Audience::Directory => &mut self.directories,
                Audience::Everyone => &mut self.for_everyone,
                _ => return,
            },
        };
        *count = count.strict_add_signed(change);
    }
}

impl Contents for Bodies {
    #[inline]
    fn hash(&mut self, body: &[u8]) -> u64 {
        if pair::database_of(body).is_some() {
            return self
                .hash_with(|hasher| pair::StoredKey::read(&mut Reader(body)).0.write_to(hasher));
        }
        let mut packed = Reader(body);
        let (head, _) = Head::read(&mut packed);
        let mut name = Writer::new(&mut self.name, 0);
        self.symbols.unpack(&mut packed, &mut name);
        let len = name.at;
        self.hash_with(|hasher| head.write_to(hasher, &self.name[..len]))
    }

    #[inline(always)]
    fn times(&self, body: &[u8], deadline: u32) -> Times {
        match pair::database_of(body) {
            Some(_) => Times { stale_at: pair::stale_at(body).min(deadline), gone_at: deadline },
            None => Times { stale_at: deadline, gone_at: self.gone_at(deadline) },
        }
    }

    #[inline(always)]
    fn added(&mut self, body: &[u8]) {
        self.count(body, 1);
    }

    #[inline(always)]
    fn removed(&mut self, body: &[u8]) {
        self.count(body, -1);
    }
}
