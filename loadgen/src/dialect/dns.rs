//! DNS itself, as a stub resolver speaks it. Each message follows its 2-byte length.

use anyhow::Result;
use pith_protocol::dns::{Edns, Flags, Header};
use pith_protocol::message_file;

use super::meaning::Digester;
use super::{Dialect, Hit, Outcome};
use crate::traffic::Entry;

pub struct Dns {
    /// False only for the floor, which sends each query back.
    is_checked: bool,
    digester: Digester,
}

impl Dns {
    pub fn new(is_checked: bool) -> Self {
        Self { is_checked, digester: Digester::default() }
    }
}

impl Clone for Dns {
    fn clone(&self) -> Self {
        Self::new(self.is_checked)
    }
}

impl Dialect for Dns {
    fn get(&mut self, place: u32, entry: &Entry<'_>, out: &mut Vec<u8>) {
        let question = entry.key.question;
        let header =
            Header { id: place as u16, flags: Flags::RD, questions: 1, records: [0, 0, 1] };
        out.extend(((Header::LEN + question.wire_len() + Edns::BARE_LEN) as u16).to_be_bytes());
        out.extend(header.to_bytes());
        question.write(out);
        Edns::new(false, &[]).write(out);
    }

    fn put(&mut self, _: u32, _: &Entry<'_>, _: &mut Vec<u8>) {
        unreachable!("a DNS server fetches its own answers, so no script stores any")
    }

    /// Every reply counts as a hit. The upstream counts the misses.
    fn reply<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<(Option<u32>, Outcome<'a>)>> {
        let Some(value) = message_file::split(input) else { return Ok(None) };
        Ok(Some((Some(Header::read(value)?.id.into()), Outcome::Hit(Hit { value, stale: false }))))
    }

    fn is_right(&mut self, entry: &Entry<'_>, hit: Hit<'_>) -> bool {
        let mut digest = |response| self.digester.answer_digest(&entry.key, response);
        !self.is_checked
            || digest(entry.response).zip(digest(hit.value)).is_some_and(|(want, got)| {
                got.hash == want.hash && got.longest_ttl <= want.longest_ttl
            })
    }
}

#[cfg(test)]
mod tests {
    use pith_protocol::dns::{Builder, Name, Question, Section, rcode, rtype};

    use super::*;

    fn response(flags: Flags, qtype: u16, ttl: u32, hosts: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        let mut builder = Builder::new(&mut out, 0, flags, Question::new(Name::ROOT, qtype));
        for &host in hosts {
            builder.record(Section::Answer, Name::ROOT, rtype::A, ttl, &[192, 0, 2, host]);
        }
        builder.finish().unwrap();
        out
    }

    #[test]
    fn a_reply_may_only_reorder_its_records_and_age_them() {
        let (plain, stored) = (Flags::RESPONSE, response(Flags::RESPONSE, rtype::A, 300, &[1, 2]));
        for (reply, want) in [
            (response(plain, rtype::A, 299, &[2, 1]), true),
            (response(plain, rtype::A, 301, &[1, 2]), false),
            (response(plain, rtype::A, 300, &[1, 3]), false),
            (response(plain, rtype::A, 300, &[1]), false),
            (response(plain, rtype::AAAA, 300, &[1, 2]), false),
            (response(plain | Flags::TC, rtype::A, 300, &[1, 2]), false),
            (response(plain.with_rcode(rcode::SERVFAIL), rtype::A, 300, &[1, 2]), false),
        ] {
            let hit = Hit { value: &reply, stale: false };
            assert_eq!(
                Dns::new(true).is_right(&Entry::new(&stored, false), hit),
                want,
                "{reply:?}"
            );
        }
    }
}
