//! Counts samples by name and by registered domain, in bounded memory.

use datasketches::frequencies::{ErrorType, FrequentItemsSketch};
use pith_client::Samples;
use pith_protocol::dns::Name;
use pith_protocol::{Event, Sample};

use super::domains;

/// A count is then too low by at most 0.1% of its total.
const SKETCH_SLOTS: usize = 4096;

/// Of names in wire form and lower case.
type Sketch = FrequentItemsSketch<Vec<u8>>;

#[derive(Default)]
pub struct Tally {
    pub lookups: Measure,
    pub misses: Measure,
    pub negative: Measure,
    /// Whether a node dropped samples before they were fetched.
    pub has_gap: bool,
}

/// The counts of one kind of event.
pub struct Measure {
    pub total: u64,
    names: Sketch,
    domains: Sketch,
    /// The most events that a node has let one sample stand for.
    coarsest: u32,
}

pub struct Row {
    pub name: String,
    pub count: u64,
    /// Of the measure's total, from 0 to 1.
    pub share: f64,
}

impl Tally {
    pub fn add_all(&mut self, samples: &Samples) {
        self.has_gap |= samples.has_gap;
        samples.iter().for_each(|sample| self.add(sample));
    }

    fn add(&mut self, Sample { event, weight, name }: Sample<'_>) {
        let name = name.map(Name::to_lowercase);
        let name = name.as_ref().map(|name| name.as_name());
        let domains = name.map(domains::registered).unwrap_or_default();
        let Self { lookups, misses, negative, .. } = self;
        // A fill sums the weights of its misses, so its own says nothing of the sampling.
        let (measures, coarseness): (&mut [&mut Measure], _) = match event {
            Event::Hit => (&mut [lookups], weight),
            Event::NegativeHit => (&mut [lookups, negative], weight),
            Event::Miss => (&mut [lookups, misses], weight),
            Event::MissNamed => (&mut [lookups, misses], 1),
            Event::NegativeFill => (&mut [negative], misses.coarsest.min(weight)),
        };
        let weight = u64::from(weight);
        for measure in measures {
            measure.total += if event == Event::MissNamed { 0 } else { weight };
            measure.coarsest = measure.coarsest.max(coarseness);
            name.inspect(|name| measure.names.update_with_weight_ref(name.as_bytes(), weight));
            for domain in &domains {
                measure.domains.update_with_weight_ref(domain.as_bytes(), weight);
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.lookups.merge(&other.lookups);
        self.misses.merge(&other.misses);
        self.negative.merge(&other.negative);
        self.has_gap |= other.has_gap;
    }

    /// Whether a node was too busy to sample every lookup.
    pub fn is_sampled(&self) -> bool {
        self.lookups.coarsest > 1
    }
}

impl Measure {
    /// The busiest first.
    pub fn names(&self) -> Vec<Row> {
        self.rows(&self.names)
    }

    /// The busiest first.
    pub fn domains(&self) -> Vec<Row> {
        self.rows(&self.domains)
    }

    /// How many of the events have no name.
    pub fn unnamed(&self) -> u64 {
        self.total.saturating_sub(self.names.total_weight())
    }

    fn rows(&self, sketch: &Sketch) -> Vec<Row> {
        // One heavy sample does not show that its name was asked for more than once.
        let noise = if self.coarsest > 1 { self.coarsest.into() } else { 0 };
        let frequent = sketch.frequent_items_with_threshold(ErrorType::NoFalsePositives, noise);
        let mut rows = Vec::from_iter(frequent.iter().map(|row| Row {
            name: Name::new(row.item()).expect("only names are counted").to_string(),
            count: row.lower_bound(),
            share: row.lower_bound() as f64 / self.total.max(row.lower_bound()) as f64,
        }));
        rows.sort_by(|a, b| b.count.cmp(&a.count).then_with(|| a.name.cmp(&b.name)));
        rows
    }

    fn merge(&mut self, other: &Self) {
        self.total += other.total;
        self.names.merge(&other.names);
        self.domains.merge(&other.domains);
        self.coarsest = self.coarsest.max(other.coarsest);
    }
}

impl Default for Measure {
    fn default() -> Self {
        let sketch = || Sketch::new(SKETCH_SLOTS).expect("the size is a power of two");
        Self { total: 0, names: sketch(), domains: sketch(), coarsest: 1 }
    }
}

#[cfg(test)]
mod tests {
    use pith_protocol::dns::NameBuf;

    use super::*;

    fn add(tally: &mut Tally, event: Event, weight: u32, name: &str) {
        let name = name.parse::<NameBuf>().unwrap();
        tally.add(Sample { event, weight, name: Some(name.as_name()) });
    }

    #[test]
    fn one_percent_stands_out_among_more_domains_than_are_remembered() {
        let mut tally = Tally::default();
        for number in 0..30_000 {
            let domain = if number % 100 == 0 { "Flood".into() } else { number.to_string() };
            add(&mut tally, Event::Miss, 1, &format!("n{number}.{domain}.test"));
        }
        let first = &tally.misses.domains()[0];
        assert_eq!(first.name, "flood.test.");
        assert!((270..=300).contains(&first.count), "{}", first.count);
        assert!(tally.misses.domains.num_retained() <= SKETCH_SLOTS);
    }

    #[test]
    fn a_name_needs_more_than_one_heavy_sample() {
        let mut tally = Tally::default();
        for name in ["twice.test", "once.test", "twice.test"] {
            add(&mut tally, Event::Hit, 64, name);
        }
        let names = Vec::from_iter(tally.lookups.names().into_iter().map(|row| row.name));
        assert_eq!((names, tally.is_sampled()), (vec!["twice.test.".into()], true));
    }
}
