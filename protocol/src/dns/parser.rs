//! Checks a message in one pass, and notes where its records lie.

use super::layout::after_string;
use super::message::{follow_name, pointer_target};
use super::{
    DnsError, Edns, Header, Layout, MAX_MESSAGE, Message, Name, POINTER, Question, Record, Section,
    rtype, u16_at,
};

/// A pointer has 14 bits.
const REACHABLE: usize = 1 << 14;

/// Parses messages. Keep one and reuse it: it allocates only for a message larger than any before.
#[derive(Debug, Default)]
pub struct Parser {
    records: Vec<Record>,
    /// One bit for each offset at which a label of an already checked name starts.
    labels: Vec<u64>,
    /// Bytes of labels so far. A regular name is made of these, each at most once.
    spelled: usize,
    has_stray_pointer: bool,
}

impl Parser {
    pub fn new() -> Self {
        Self::default()
    }

    /// Parses all of `wire` as one message.
    #[inline]
    pub fn parse<'a>(&'a mut self, wire: &'a [u8]) -> Result<Message<'a>, DnsError> {
        if wire.len() > MAX_MESSAGE {
            return Err(DnsError::TooLong { len: wire.len() });
        }
        let message = self.parse_prefix(wire)?;
        match wire.len() - message.wire.len() {
            0 => Ok(message),
            count => Err(DnsError::TrailingBytes { count }),
        }
    }

    /// Parses the message that `wire` starts with, whatever follows it.
    #[inline]
    pub fn parse_prefix<'a>(&'a mut self, wire: &'a [u8]) -> Result<Message<'a>, DnsError> {
        let wire = &wire[..wire.len().min(MAX_MESSAGE)];
        let header = Header::read(wire)?;
        if header.questions != 1 {
            return Err(DnsError::QuestionCount { count: header.questions });
        }
        self.reset(wire.len());
        let question = Question::read(wire, Header::LEN)?;
        let mut at = self.name(wire, Header::LEN)? + 4;
        let mut edns = None;
        for (section, count) in Section::ALL.into_iter().zip(header.records) {
            for _ in 0..count {
                let record = self.record(wire, at, section)?;
                if record.rtype == rtype::OPT {
                    let fits = section == Section::Additional && wire[at] == 0 && edns.is_none();
                    edns = Edns::of(&record, &wire[record.data_span()]).filter(|_| fits);
                    edns.ok_or(DnsError::BadOpt { at })?;
                }
                at = record.end.into();
                self.records.push(record);
            }
        }
        let Self { records, has_stray_pointer, .. } = self;
        let has_stray_pointer = *has_stray_pointer;
        Ok(Message { wire: &wire[..at], header, question, records, edns, has_stray_pointer })
    }

    #[inline]
    fn reset(&mut self, len: usize) {
        self.records.clear();
        self.labels.clear();
        // Most messages take the first branch, which needs no call to memset.
        match len {
            ..=256 => self.labels.extend([0; 4]),
            _ => self.labels.resize(len.min(REACHABLE).div_ceil(64), 0),
        }
        self.spelled = 0;
        self.has_stray_pointer = false;
    }

    #[inline]
    fn record(&mut self, wire: &[u8], start: usize, section: Section) -> Result<Record, DnsError> {
        let at = self.name(wire, start)?;
        let data_start = at + Record::FIXED_LEN;
        let fixed = wire.get(at..data_start).ok_or(DnsError::Cut { at })?;
        let (rtype, class) = (u16_at(fixed, 0), u16_at(fixed, 2));
        let ttl = u32::from_be_bytes([fixed[4], fixed[5], fixed[6], fixed[7]]);
        let end = data_start + usize::from(u16_at(fixed, 8));
        let data = wire.get(data_start..end).ok_or(DnsError::Cut { at: data_start })?;

        let layout = Layout::of(rtype, class, data);
        let mut at = data_start + layout.prefix;
        for _ in 0..layout.names {
            at = self.name(&wire[..end], at)?;
        }
        while rtype == rtype::TXT && at < end {
            at = after_string(wire, at);
        }
        if at > end || layout.suffix.is_some_and(|suffix| at + suffix != end) {
            return Err(DnsError::BadData { at: data_start, rtype });
        }
        let (start, data_start, end) = (start as u16, data_start as u16, end as u16);
        Ok(Record { section, rtype, class, ttl, start, data_start, end })
    }

    /// Checks the name at `start`, and returns where it ends.
    #[inline(always)]
    fn name(&mut self, wire: &[u8], start: usize) -> Result<usize, DnsError> {
        let mut at = start;
        let end = loop {
            let size = *wire.get(at).ok_or(DnsError::Cut { at: start })?;
            if size >= POINTER {
                let target = pointer_target(wire, at)?;
                let is_label =
                    self.labels.get(target / 64).is_some_and(|w| w >> (target % 64) & 1 != 0);
                self.has_stray_pointer |= target >= start || !is_label;
                break at + 2;
            }
            if size >= 64 {
                return Err(DnsError::BadLabel { at });
            }
            // The root of an OPT record is no target, since that record is dropped.
            if let Some(word) = self.labels.get_mut(at / 64) {
                *word |= u64::from(size != 0) << (at % 64);
            }
            at += 1 + usize::from(size);
            if size == 0 {
                break at;
            }
        };
        self.spelled += at - start;
        if self.has_stray_pointer || self.spelled > Name::MAX_LEN {
            follow_name(wire, start, |_| {})?;
        }
        Ok(end)
    }
}
