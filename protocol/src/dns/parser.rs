//! Checks a message in one pass, and notes where its records lie.

use super::layout::after_string;
use super::message::{follow_name, pointer_target};
use super::{
    CLASS_IN, DnsError, Edns, Header, Layout, MAX_MESSAGE, Message, Name, POINTER, Question,
    Record, Section, rtype, u16_at,
};

/// Parses messages. Keep one and reuse it: it allocates only for a message larger than any before.
#[derive(Debug, Default)]
pub struct Parser {
    records: Vec<Record>,
    /// For each offset, the stamp of the last message in which a label started there.
    labels: Vec<u8>,
    stamp: u8,
}

/// What is known of the names so far.
struct Names<'a> {
    /// As long as the message.
    labels: &'a mut [u8],
    stamp: u8,
    /// Bytes of labels so far. A regular name is made of these, each at most once.
    spelled: usize,
}

/// More than `spelled` can count to. It marks a message in which every name must be followed.
const STRAY: usize = 1 << 20;

impl Parser {
    pub fn new() -> Self {
        Self::default()
    }

    /// Parses all of `wire` as one message.
    #[inline(always)]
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
    #[inline(always)]
    pub fn parse_prefix<'a>(&'a mut self, wire: &'a [u8]) -> Result<Message<'a>, DnsError> {
        let wire = &wire[..wire.len().min(MAX_MESSAGE)];
        let header = Header::read(wire)?;
        let Outline { name_end, end, opt, has_stray_pointer } = self.outline(wire)?;
        if has_stray_pointer && usize::from(end) < wire.len() {
            // Such a pointer may have led to a label that runs on into what follows the message.
            self.outline(&wire[..end.into()])?;
        }
        let (name, fixed) =
            (Name::trusted(&wire[Header::LEN..name_end.into()]), &wire[name_end.into()..][..4]);
        let question = Question { name, qtype: u16_at(fixed, 0), qclass: u16_at(fixed, 2) };
        Ok(Message {
            wire: &wire[..end.into()],
            header,
            question,
            records: &self.records,
            opt,
            has_stray_pointer,
        })
    }

    fn outline(&mut self, wire: &[u8]) -> Result<Outline, DnsError> {
        let header = Header::read(wire)?;
        if header.questions != 1 {
            return Err(DnsError::QuestionCount { count: header.questions });
        }
        self.stamp = self.stamp.wrapping_add(1);
        if self.stamp == 0 || self.labels.len() < wire.len() {
            self.labels.clear();
            self.labels.resize(wire.len().next_power_of_two().max(512), 0);
            self.stamp = 1;
        }
        let mut names =
            Names { labels: &mut self.labels[..wire.len()], stamp: self.stamp, spelled: 0 };
        let name_end = names.check(wire, Header::LEN)?;
        if names.spelled >= STRAY {
            return Err(DnsError::BadLabel { at: name_end - 2 });
        }
        let mut at = name_end + 4;
        if at > wire.len() {
            return Err(DnsError::Cut { at: name_end });
        }

        self.records.clear();
        let mut opt = None;
        for (section, mut left) in Section::ALL.into_iter().zip(header.records) {
            while left > 0 {
                let mut record = names.record(wire, at, section)?;
                if record.rtype == rtype::OPT {
                    let is_whole = Edns::of(&record, &wire[record.data_span()]).is_whole();
                    if section != Section::Additional || wire[at] != 0 || opt.is_some() || !is_whole
                    {
                        return Err(DnsError::BadOpt { at });
                    }
                    opt = Some(self.records.len() as u16);
                }
                loop {
                    self.records.push(record);
                    (at, left) = (record.end.into(), left - 1);
                    match repeat_of(&record, wire) {
                        Some(next) if left > 0 => record = next,
                        _ => break,
                    }
                }
            }
        }
        Ok(Outline {
            name_end: name_end as u16,
            end: at as u16,
            opt,
            has_stray_pointer: names.spelled >= STRAY,
        })
    }
}

/// The next record, if it is one more address after the same pointer and fixed fields.
#[inline(always)]
fn repeat_of(record: &Record, wire: &[u8]) -> Option<Record> {
    const HEAD: usize = 2 + Record::FIXED_LEN;
    let (this, size) = (record.span(), record.end - record.start);
    let next = wire.get(this.end..this.end + this.len())?;
    let is_address =
        matches!(record.rtype, rtype::A | rtype::AAAA) & (record.owner_span().len() == 2);
    (is_address && next[..HEAD] == wire[this.start..][..HEAD]).then(|| Record {
        repeats: true,
        start: record.end,
        data_start: record.data_start + size,
        end: record.end + size,
        ..*record
    })
}

struct Outline {
    name_end: u16,
    end: u16,
    opt: Option<u16>,
    has_stray_pointer: bool,
}

impl Names<'_> {
    #[inline(always)]
    fn record(&mut self, wire: &[u8], start: usize, section: Section) -> Result<Record, DnsError> {
        let at = self.check(wire, start)?;
        let data_start = at + Record::FIXED_LEN;
        let fixed = wire.get(at..data_start).ok_or(DnsError::Cut { at })?;
        let (rtype, class, len) = (u16_at(fixed, 0), u16_at(fixed, 2), u16_at(fixed, 8));
        let ttl = u32::from_be_bytes([fixed[4], fixed[5], fixed[6], fixed[7]]);
        let end = data_start + usize::from(len);
        let wire = wire.get(..end).ok_or(DnsError::Cut { at: data_start })?;

        // The commonest types go first, because a jump by type is hard to predict.
        let is_address = ((rtype, len) == (rtype::A, 4)) | ((rtype, len) == (rtype::AAAA, 16));
        let fits = (is_address & (class == CLASS_IN))
            || match rtype {
                rtype::CNAME => self.check(wire, data_start)? == end,
                _ => self.check_data(wire, data_start, rtype, class)?,
            };
        if !fits {
            return Err(DnsError::BadData { at: data_start, rtype });
        }
        let (start, data_start, end) = (start as u16, data_start as u16, end as u16);
        Ok(Record { section, rtype, class, ttl, repeats: false, start, data_start, end })
    }

    /// Whether the data from `start` to the end of `wire` has the shape of its type.
    #[inline(always)]
    fn check_data(
        &mut self,
        wire: &[u8],
        start: usize,
        rtype: u16,
        class: u16,
    ) -> Result<bool, DnsError> {
        let layout = Layout::of(rtype, class, &wire[start..]);
        let mut at = start + layout.prefix;
        for _ in 0..layout.names {
            at = self.check(wire, at)?;
        }
        while rtype == rtype::TXT && at < wire.len() {
            at = after_string(wire, at);
        }
        Ok(layout.suffix.map_or(at <= wire.len(), |suffix| at + suffix == wire.len()))
    }

    /// Checks the name at `start`, and returns where it ends.
    #[inline(always)]
    fn check(&mut self, wire: &[u8], start: usize) -> Result<usize, DnsError> {
        let size_at = |at: usize| wire.get(at).copied().ok_or(DnsError::Cut { at: start });
        let (mut at, mut size) = (start, size_at(start)?);
        // A root label is no target, since that of an OPT record is dropped.
        while let 1..64 = size {
            self.labels[at] = self.stamp;
            at += 1 + usize::from(size);
            size = size_at(at)?;
        }
        self.spelled += at - start;
        if size >= POINTER {
            let target = pointer_target(wire, at)?;
            if target >= start || self.labels[target] != self.stamp {
                self.spelled |= STRAY;
            }
        } else if size != 0 {
            return Err(DnsError::BadLabel { at });
        }
        if self.spelled >= Name::MAX_LEN {
            follow_name(wire, start, |_| {})?;
        }
        Ok(at + 1 + usize::from(size != 0))
    }
}
