//! Compares the records of two messages, whatever their compression and the case of their names.

use hickory_proto::op::Message as Judged;
use pith_protocol::dns::{Layout, Message, Name, Parser, Record, Section, rtype};

/// A record without its TTL, with its names in full and in lower case.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Content {
    section: u8,
    owner: Vec<u8>,
    rtype: u16,
    class: u16,
    data: Vec<u8>,
}

impl Content {
    pub fn of(message: &Message<'_>, record: &Record) -> Self {
        let &Record { section, rtype, class, .. } = record;
        let mut data = Vec::new();
        message.expand_data(record, &mut data);
        let Layout { prefix: mut at, names, .. } = Layout::of(rtype, class, &data);
        for _ in 0..names {
            let len = Name::read(&data, at).unwrap().as_bytes().len();
            data[at..at + len].make_ascii_lowercase();
            at += len;
        }
        let owner = message.owner(record).as_name().as_bytes().to_ascii_lowercase();
        Self { section: section as u8, owner, rtype, class, data }
    }

    pub fn is_in(&self, section: Section) -> bool {
        self.section == section as u8
    }
}

pub fn without_opt<'a>(message: &Message<'a>) -> impl Iterator<Item = &'a Record> + use<'a> {
    message.records().iter().filter(|record| record.rtype != rtype::OPT)
}

pub fn contents(message: &Message<'_>) -> Vec<Content> {
    without_opt(message).map(|record| Content::of(message, record)).collect()
}

/// Hickory's reading of a message that pith has parsed, where it has one that can be compared.
pub fn judged(wire: &[u8]) -> Option<Judged> {
    // Hickory leaves the names in these types unread, so a rewritten pointer would be a change.
    let has_unread_name = |record: &Record| {
        matches!(record.rtype, 3 | 4 | 7..=9 | 14 | 17 | 18 | 21 | 24 | 26 | 30 | 36 | 39 | 46 | 47)
    };
    let mut parser = Parser::new();
    let message = parser.parse(wire).unwrap();
    // It reads records by laxer rules in an update.
    let is_comparable =
        message.header().flags.opcode() == 0 && !message.records().iter().any(has_unread_name);
    is_comparable.then(|| Judged::from_vec(wire).ok())?
}
