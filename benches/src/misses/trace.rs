//! A series of lookups, made once and played to every cache.

use std::collections::HashMap;

use anyhow::Result;
use pith_loadgen::layouts::lifetime;
use pith_loadgen::traffic::{Entry, Lookups, Mix, Model, Popularity};
use pith_protocol::dns::{Header, Parser, Question};
use pith_protocol::{Key, message_file};

use crate::workload::{SEED, STORED_AT};

/// Owns what a [`Trace`] borrows.
#[derive(Default)]
pub struct Recording {
    /// A message file of each entry that is asked for.
    responses: Vec<u8>,
    lookups: Vec<Lookup>,
}

struct Lookup {
    id: u32,
    now: u32,
    is_counted: bool,
}

pub struct Trace<'a> {
    /// By id, each with its lifetime.
    pub entries: Vec<(Entry<'a>, u32)>,
    lookups: &'a [Lookup],
}

impl Recording {
    /// `lookups` and `rate` leave out the flood, which comes on top of them.
    pub fn generate(
        entries: usize,
        popularity: Popularity,
        lookups: usize,
        rate: usize,
    ) -> Result<Self> {
        let (model, mut numbers) =
            (Model::new(Mix::Resolver, SEED), Lookups::new(entries, popularity, SEED)?);
        let (mut traffic, mut scratch, mut ordinary) = (Self::default(), Vec::new(), 0);
        let mut ids = HashMap::<_, _, foldhash::fast::RandomState>::default();
        while ordinary < lookups {
            let (number, next) = (numbers.draw(), ids.len() as u32);
            let id = *ids.entry(number).or_insert_with(|| {
                message_file::write(
                    model.entry(number, &mut scratch).response,
                    &mut traffic.responses,
                );
                next
            });
            let (now, is_ordinary) = (STORED_AT + (ordinary / rate) as u32, number < Model::FLOOD);
            traffic.lookups.push(Lookup {
                id,
                now,
                is_counted: is_ordinary && ordinary >= lookups / 2,
            });
            ordinary += usize::from(is_ordinary);
        }
        Ok(traffic)
    }

    pub fn trace(&self) -> Result<Trace<'_>> {
        let mut parser = Parser::new();
        let entries = message_file::messages(&self.responses).map(|response| {
            let message = parser.parse(response)?;
            let question = Question::read(response, Header::LEN)?;
            let key = Key { dnssec_ok: Key::of(&message, 0)?.dnssec_ok, ..question.into() };
            Ok((Entry { key, response }, lifetime(&message)))
        });
        Ok(Trace { entries: entries.collect::<Result<_>>()?, lookups: &self.lookups })
    }
}

impl Trace<'_> {
    /// Gives `is_hit` each lookup's id and second, and returns the misses in a thousand.
    pub fn play(&self, mut is_hit: impl FnMut(usize, u32) -> Result<bool>) -> Result<f64> {
        let (mut counted, mut misses) = (0, 0);
        for &Lookup { id, now, is_counted } in self.lookups {
            let is_miss = !is_hit(id as usize, now)?;
            counted += u32::from(is_counted);
            misses += u32::from(is_counted && is_miss);
        }
        Ok(1000.0 * f64::from(misses) / f64::from(counted))
    }
}
