//! Writes messages, compressing names as resolvers do.

use super::layout::is_compressible;
use super::{
    CLASS_IN, DnsError, Edns, Flags, Header, Layout, MAX_MESSAGE, Message, Name, POINTER, Question,
    Record, Section,
};

/// How many suffixes are remembered as targets, which keeps the search for one short.
const MAX_TARGETS: usize = 64;

/// Appends one message to a buffer. Records must be added in the order of their sections.
pub struct Builder<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    header: Header,
    /// The offset and full length of each name that a pointer may lead to.
    targets: [(u16, u8); MAX_TARGETS],
    target_count: usize,
}

impl<'a> Builder<'a> {
    pub fn new(out: &'a mut Vec<u8>, id: u16, flags: Flags, question: Question<'_>) -> Self {
        let header = Header { id, flags, questions: 1, records: [0; 3] };
        let start = out.len();
        out.extend(header.to_bytes());
        let mut builder =
            Self { out, start, header, targets: [(0, 0); MAX_TARGETS], target_count: 0 };
        builder.name(question.name);
        builder.out.extend(question.qtype.to_be_bytes());
        builder.out.extend(question.qclass.to_be_bytes());
        builder
    }

    /// Adds a record of class IN. Names in `data` are written out in full.
    pub fn record(
        &mut self,
        section: Section,
        owner: Name<'_>,
        rtype: u16,
        ttl: u32,
        data: &[u8],
    ) -> &mut Self {
        self.record_in_class(section, owner, (rtype, CLASS_IN), ttl, data)
    }

    /// Adds a record of another message.
    pub fn copy(&mut self, message: &Message<'_>, record: &Record) -> &mut Self {
        let mut data = Vec::new();
        message.expand_data(record, &mut data);
        let (owner, kind) = (message.owner(record), (record.rtype, record.class));
        self.record_in_class(record.section, owner.as_name(), kind, record.ttl, &data)
    }

    pub fn edns(&mut self, edns: &Edns<'_>) -> &mut Self {
        self.count(Section::Additional);
        edns.write(self.out);
        self
    }

    /// Completes the header. A message that has grown too long is taken out of the buffer again.
    pub fn finish(&mut self) -> Result<(), DnsError> {
        let len = self.out.len() - self.start;
        if len > MAX_MESSAGE {
            self.out.truncate(self.start);
            return Err(DnsError::TooLong { len });
        }
        self.out[self.start..][..Header::LEN].copy_from_slice(&self.header.to_bytes());
        Ok(())
    }

    /// As [`record`](Self::record), with a type and a class.
    pub fn record_in_class(
        &mut self,
        section: Section,
        owner: Name<'_>,
        (rtype, class): (u16, u16),
        ttl: u32,
        data: &[u8],
    ) -> &mut Self {
        self.count(section);
        self.name(owner);
        self.out.extend(rtype.to_be_bytes());
        self.out.extend(class.to_be_bytes());
        self.out.extend(ttl.to_be_bytes());
        self.out.extend([0, 0]);
        let data_start = self.out.len();

        let mut at = 0;
        if is_compressible(rtype) {
            let layout = Layout::of(rtype, class, data);
            at = layout.prefix.min(data.len());
            self.out.extend_from_slice(&data[..at]);
            for _ in 0..layout.names {
                let Ok(name) = Name::read(data, at) else { break };
                self.name(name);
                at += name.as_bytes().len();
            }
        }
        self.out.extend_from_slice(&data[at..]);
        let len = (self.out.len() - data_start) as u16;
        self.out[data_start - 2..data_start].copy_from_slice(&len.to_be_bytes());
        self
    }

    fn count(&mut self, section: Section) {
        // A count can only saturate in a message that `finish` refuses.
        let count = &mut self.header.records[section as usize];
        *count = count.saturating_add(1);
    }

    fn name(&mut self, name: Name<'_>) {
        let earlier = self.target_count;
        for suffix in name.ancestors().map(Name::as_bytes).take_while(|suffix| suffix[0] != 0) {
            let known = self.targets[..earlier].iter().find(|&&(at, len)| {
                usize::from(len) == suffix.len() && self.spells(at.into(), suffix)
            });
            if let Some(&(at, _)) = known {
                return self.out.extend((u16::from(POINTER) << 8 | at).to_be_bytes());
            }
            let at = self.out.len() - self.start;
            if at < 1 << 14 && self.target_count < MAX_TARGETS {
                self.targets[self.target_count] = (at as u16, suffix.len() as u8);
                self.target_count += 1;
            }
            self.out.extend_from_slice(&suffix[..=usize::from(suffix[0])]);
        }
        self.out.push(0);
    }

    /// Whether the name written at `at` is exactly `name`, letter case included.
    fn spells(&self, at: usize, name: &[u8]) -> bool {
        let mut rest = Some(name);
        let followed = super::message::follow_name(&self.out[self.start..], at, |label| {
            rest = rest.and_then(|rest| rest.strip_prefix(label));
        });
        followed.is_ok() && rest.is_some()
    }
}
