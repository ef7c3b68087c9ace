//! One consistent DNS, made from answers that were given at different times and places.
//!
//! A resolver follows each CNAME itself and caches each link, so every answer that leads through a
//! name must agree about it. Here the first answer to mention a name decides.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use pith_protocol::dns::{
    Builder, CLASS_IN, Edns, Flags, Message, Name, NameBuf, Parser, Question, Section, rcode, rtype,
};

use super::{Answers, Entry};

/// The TTL of every record, so that nothing expires during a measurement.
const TTL: u32 = 3600;
/// Resolvers give up on longer chains.
const LONGEST_CHAIN: usize = 8;
/// Resolvers answer for names under these themselves.
const LOCAL_ZONES: [&[u8]; 2] = [b"\x04arpa\0", b"\x09localhost\0"];

/// What each name holds, by its wire form in lower case.
#[derive(Default)]
pub struct NameSpace(HashMap<Box<[u8]>, Node>);

enum Node {
    Alias(Box<[u8]>),
    /// The type and data of each record.
    Records(Vec<(u16, Vec<u8>)>),
    Absent,
}

impl NameSpace {
    /// Also returns the answer that it gives to each of their questions, as far as every resolver
    /// would ask upstream for it and send it over UDP.
    pub fn of(answers: &Answers) -> Result<(Self, Answers)> {
        let (mut names, mut parser) = (Self::default(), Parser::new());
        let usable = || answers.iter().filter(|entry| is_ordinary(entry.key.question));
        for entry in usable() {
            names.learn(&parser.parse(entry.response)?);
        }
        let (mut consistent, mut response) = (Answers::none()?, Vec::new());
        for Entry { key, .. } in usable() {
            response.clear();
            if names.respond(0, key.question, &mut response)
                && response.len() <= Edns::SAFE_UDP_SIZE.into()
            {
                consistent.push(Entry::new(&response, false))?;
            }
        }
        ensure!(!consistent.is_empty(), "none of these questions can be asked of a resolver");
        Ok((names, consistent))
    }

    /// Appends the response. False if the name's chain does not end where a resolver would follow it.
    pub fn respond(&self, id: u16, question: Question<'_>, out: &mut Vec<u8>) -> bool {
        let node = |name: Name<'_>| name.with_lowercase(|name| self.0.get(name));
        let links = std::iter::successors(Some(question.name), |&name| match node(name)? {
            Node::Alias(target) => Name::new(target).ok(),
            _ => None,
        });
        let chain: Vec<_> = links.take(LONGEST_CHAIN + 1).collect();
        let last = chain[chain.len() - 1];
        let code =
            if let Some(Node::Absent) = node(last) { rcode::NXDOMAIN } else { rcode::NOERROR };
        let mut response = Builder::new(out, id, Flags::RESPONSE.with_rcode(code), question);
        for link in chain.windows(2) {
            response.record(Section::Answer, link[0], rtype::CNAME, TTL, link[1].as_bytes());
        }
        let records =
            if let Some(Node::Records(records)) = node(last) { &records[..] } else { &[] };
        let mut found = records.iter().filter(|(rtype, _)| *rtype == question.qtype).peekable();
        if found.peek().is_none() {
            let zone = super::resolver::zone_of(last);
            response.record(Section::Authority, zone, rtype::SOA, TTL, &soa(zone));
        }
        found.for_each(|(rtype, data)| {
            _ = response.record(Section::Answer, last, *rtype, TTL, data)
        });
        response.edns(&Edns::new(false, &[])).finish().is_ok()
            && chain.len() <= LONGEST_CHAIN
            && !chain.into_iter().any(is_local)
    }

    fn learn(&mut self, message: &Message<'_>) {
        let Question { name, qtype, .. } = message.question();
        let answers = || message.records().iter().filter(|r| r.section == Section::Answer);
        let key = |name: &NameBuf| Box::from(name.as_name().to_lowercase().as_name().as_bytes());
        let mut name = name.to_buf();
        for record in answers().filter(|record| record.rtype == rtype::CNAME) {
            let Some(target) = message.target(record).filter(|_| message.owner(record) == name)
            else {
                continue;
            };
            self.0.entry(key(&name)).or_insert_with(|| Node::Alias(key(&target)));
            name = target;
        }
        let is_absent = message.header().flags.rcode() == rcode::NXDOMAIN;
        let new = || if is_absent { Node::Absent } else { Node::Records(Vec::new()) };
        if let Node::Records(records) = self.0.entry(key(&name)).or_insert_with(new)
            && records.iter().all(|(rtype, _)| *rtype != qtype)
        {
            for record in answers().filter(|record| record.rtype == qtype) {
                let mut data = Vec::new();
                message.expand_data(record, &mut data);
                if !records.iter().any(|held| (held.0, &held.1) == (qtype, &data)) {
                    records.push((qtype, data));
                }
            }
        }
    }
}

/// Whether resolvers treat it as a plain question: one that follows aliases and is sent upstream.
fn is_ordinary(question: Question<'_>) -> bool {
    use rtype::*;
    question.qclass == CLASS_IN
        && matches!(question.qtype, A | AAAA | HTTPS | SVCB | MX | TXT | SRV | PTR | NAPTR)
}

fn is_local(name: Name<'_>) -> bool {
    name.ancestors().any(|zone| LOCAL_ZONES.iter().any(|local| zone.is_spelled_by(local)))
}

/// The resolver mix's SOA for the zone, with a MINIMUM that cuts no TTL.
fn soa(zone: Name<'_>) -> Vec<u8> {
    let mut data = super::resolver::Soa::of(zone, 0).data;
    *data.last_chunk_mut().expect("an SOA ends in its MINIMUM") = TTL.to_be_bytes();
    data
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The answer that `alias` leads to `target`, which has an address that ends in `host`.
    fn chain(alias: &str, target: &str, host: u8) -> Vec<u8> {
        let ([alias, target], mut out) =
            ([alias, target].map(|name| name.parse::<NameBuf>().unwrap()), Vec::new());
        let (alias, target) = (alias.as_name(), target.as_name());
        Builder::new(&mut out, 0, Flags::RESPONSE, Question::new(alias, rtype::A))
            .record(Section::Answer, alias, rtype::CNAME, TTL, target.as_bytes())
            .record(Section::Answer, target, rtype::A, TTL, &[192, 0, 2, host])
            .edns(&Edns::new(false, &[]))
            .finish()
            .unwrap();
        out
    }

    #[test]
    fn the_first_answer_decides_a_name_and_a_loop_is_left_out() {
        let mut answers = Answers::none().unwrap();
        for response in [
            chain("a.test", "cdn.test", 1),
            chain("b.test", "CDN.test", 2),
            chain("loop.test", "loop.test", 3),
            chain("c.test", "c.localhost", 4),
        ] {
            answers.push(Entry::new(&response, false)).unwrap();
        }
        let consistent = NameSpace::of(&answers).unwrap().1;
        let got: Vec<_> = consistent.iter().map(|entry| entry.response).collect();
        assert_eq!(got, [chain("a.test", "cdn.test", 1), chain("b.test", "cdn.test", 1)]);
    }
}
