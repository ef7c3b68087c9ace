//! Makes answers that say when they were fetched, and knows from the outside which may be served.

use std::time::Duration;

use pith_protocol::dns::{Flags, NameBuf, Parser, Section, rtype};
use pith_protocol::{Key, PurgeBuf};
use pith_tests::messages::{name, response};
use tokio::time::Instant;

pub const ZONES: [&str; 2] = ["a.test", "b.test"];

/// A bit for each purge.
pub type PurgeSet = u64;

#[derive(Default)]
pub struct Oracle {
    fetches: Vec<Fetch>,
    purges: Vec<PurgeBuf>,
    /// Answers that came from the tier.
    pub served: u64,
    /// Those of them that a purge, known to their client, would have covered if they were older.
    pub served_after_a_purge: u64,
}

struct Fetch {
    began_at: Instant,
    ended_at: Instant,
    ttl: Duration,
    /// How many purges came before it.
    purges_before: usize,
}

pub fn any_name() -> NameBuf {
    name(&format!("n{}.{}", fastrand::u8(..3), ZONES[fastrand::usize(..ZONES.len())]))
}

impl Oracle {
    pub fn add_purge(&mut self, purge: PurgeBuf) -> PurgeSet {
        self.purges.push(purge);
        1 << (self.purges.len() - 1)
    }

    /// What a resolution gives that starts now and takes `delay`. Its address is its number. Each
    /// `n0` is an alias into the first zone.
    pub fn fetch(&mut self, key: &Key<'_>, delay: Duration) -> (Vec<u8>, u32) {
        let (ttl, number) = ([2, 4, 7, 300, 300][fastrand::usize(..5)], self.fetches.len() as u32);
        self.fetches.push(Fetch {
            began_at: Instant::now(),
            ended_at: Instant::now() + delay,
            ttl: Duration::from_secs(ttl.into()),
            purges_before: self.purges.len(),
        });
        let (mut owner, target) = (key.question.name, name("target.a.test"));
        let wire = response(key, Flags::RESPONSE, |builder| {
            if owner.as_bytes().starts_with(b"\x02n0") {
                builder.record(
                    Section::Answer,
                    owner,
                    rtype::CNAME,
                    ttl,
                    target.as_name().as_bytes(),
                );
                owner = target.as_name();
            }
            builder.record(Section::Answer, owner, rtype::A, ttl, &number.to_be_bytes());
        });
        (wire, ttl)
    }

    /// Judges an answer from the tier, to a call made at `asked_at` by a client that knew of `known`.
    pub fn check(&mut self, wire: &[u8], is_stale: bool, asked_at: Instant, known: PurgeSet) {
        let mut parser = Parser::new();
        let message = parser.parse(wire).unwrap();
        let address = message.records().iter().find(|record| record.rtype == rtype::A).unwrap();
        let fetch =
            &self.fetches[u32::from_be_bytes(message.data(address).try_into().unwrap()) as usize];
        let age = asked_at.saturating_duration_since(fetch.ended_at);
        assert!(
            is_stale || age < fetch.ttl,
            "served {age:?} after a fetch with TTL {:?}",
            fetch.ttl
        );

        let covering = |&(index, purge): &(usize, &PurgeBuf)| {
            known >> index & 1 != 0 && purge.as_purge().covers(&message)
        };
        let latest = self.purges.iter().enumerate().rfind(covering);
        if let Some((index, purge)) = latest {
            let age = fetch.began_at.elapsed();
            assert!(index < fetch.purges_before, "served after {purge:?}, though {age:?} old");
        }
        self.served += 1;
        self.served_after_a_purge += u64::from(latest.is_some());
    }
}
