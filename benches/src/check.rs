//! Holds a cache's answers to the responses that were stored.

use anyhow::{Context, Result, ensure};
use pith_loadgen::layouts::records;
use pith_loadgen::traffic::Entry;
use pith_protocol::dns::{Parser, Record, rtype};

/// No cache here cuts a TTL to less than this.
const NEVER_CLAMPED: u32 = 3600;

#[derive(Default)]
pub struct Checker {
    parsers: [Parser; 2],
    data: [Vec<u8>; 2],
}

impl Checker {
    /// Fails unless `hit` has the entry's records in their order, `age` seconds older.
    pub fn check(&mut self, entry: Entry<'_>, hit: &[u8], age: u32) -> Result<()> {
        let name = entry.key.question.name;
        self.compare(entry.response, hit, age).with_context(|| format!("wrong answer for {name}"))
    }

    fn compare(&mut self, stored: &[u8], hit: &[u8], age: u32) -> Result<()> {
        let ([first, second], [want_data, got_data]) = (&mut self.parsers, &mut self.data);
        let (stored, hit) = (first.parse(stored)?, second.parse(hit)?);
        ensure!(hit.question() == stored.question(), "the question differs");
        ensure!(hit.header().flags.rcode() == stored.header().flags.rcode(), "the code differs");
        ensure!(records(&hit).count() == records(&stored).count(), "the record count differs");
        // An SOA or a signature may cut the TTL of any record.
        let is_cut = records(&stored).any(|r| matches!(r.rtype, rtype::SOA | rtype::RRSIG));
        for (want, got) in records(&stored).zip(records(&hit)) {
            let kind = |record: &Record| (record.section, record.rtype, record.class);
            ensure!(kind(got) == kind(want), "a type differs");
            ensure!(hit.owner(got) == stored.owner(want), "an owner differs");
            want_data.clear();
            got_data.clear();
            stored.expand_data(want, want_data);
            hit.expand_data(got, got_data);
            // A name that points into the question follows its letter case.
            let has_name = stored.target(want).is_some();
            let is_same =
                got_data == want_data || (has_name && got_data.eq_ignore_ascii_case(want_data));
            ensure!(is_same, "data differs");
            let least = if is_cut { 0 } else { want.ttl.min(NEVER_CLAMPED) };
            ensure!((least..=want.ttl).contains(&got.ttl.saturating_add(age)), "a TTL is not aged");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use pith_protocol::Key;
    use pith_protocol::dns::Name;

    use super::*;
    use crate::workload::{OPAQUE, write_answer};

    #[test]
    fn only_the_same_data_with_an_aged_ttl_passes() {
        let (key, mut response, mut hit) = (Key::new(Name::ROOT, OPAQUE), Vec::new(), Vec::new());
        write_answer(&key, 300, b"a", &mut response);
        for (ttl, data, want) in
            [(290, b"a", true), (291, b"a", false), (289, b"a", false), (290, b"A", false)]
        {
            write_answer(&key, ttl, data, &mut hit);
            let result = Checker::default().check(Entry { key, response: &response }, &hit, 10);
            assert_eq!(result.is_ok(), want, "TTL {ttl}, {data:?}");
        }
    }
}
