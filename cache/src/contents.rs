//! Tells the store about the two kinds of entry: native answers and Redis pairs.

use std::hash::Hasher;

use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;

use crate::answer::{Audience, Head};
use crate::pack::{self, Buffer, Reader, Symbols, Writer};
use crate::store::{Contents, Times};
use crate::{Config, DATABASES, pair};

pub struct Bodies {
    pub symbols: &'static Symbols,
    seed: SharedSeed,
    secret: u64,
    stale_for: u32,
    name: Box<Buffer>,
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
            name: pack::buffer(),
            directories: 0,
            for_everyone: 0,
            pairs: [0; _],
        }
    }

    /// Keyed by the secret.
    #[inline(always)]
    pub fn hasher(&self) -> FoldHasher<'_> {
        FoldHasher::with_seed(self.secret, &self.seed)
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
                Audience::DIRECTORY => &mut self.directories,
                Audience::EVERYONE => &mut self.for_everyone,
                _ => return,
            },
        };
        *count = count.strict_add_signed(change);
    }
}

impl Contents for Bodies {
    #[inline]
    fn hash(&mut self, body: &[u8]) -> u64 {
        let (mut hasher, mut packed) =
            (FoldHasher::with_seed(self.secret, &self.seed), Reader(body));
        if pair::database_of(body).is_some() {
            pair::StoredKey::read(&mut packed).0.write_to(&mut hasher);
        } else {
            let ((head, _), mut name) = (Head::read(&mut packed), Writer::new(&mut self.name, 0));
            self.symbols.unpack(&mut packed, &mut name);
            head.write_to(&mut hasher, name.finish());
        }
        hasher.finish()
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
