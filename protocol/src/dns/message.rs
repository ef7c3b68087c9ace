//! A message that [`Parser`](super::Parser) has checked, so reading it cannot fail.

use std::ops::Range;

use super::{
    Builder, CLASS_IN, DnsError, Edns, Header, Layout, Name, NameBuf, POINTER, rtype, spelled_len,
    u16_at,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Question<'a> {
    pub name: Name<'a>,
    pub qtype: u16,
    pub qclass: u16,
}

impl<'a> Question<'a> {
    /// A question in class IN.
    #[inline]
    pub fn new(name: Name<'a>, qtype: u16) -> Self {
        Self { name, qtype, qclass: CLASS_IN }
    }

    /// Reads the question that starts at `at`, which is [`Header::LEN`] in a message.
    #[inline]
    pub fn read(wire: &'a [u8], at: usize) -> Result<Self, DnsError> {
        let name = Name::read(wire, at)?;
        let at = at + name.as_bytes().len();
        let fixed = wire.get(at..at + 4).ok_or(DnsError::Cut { at })?;
        Ok(Self { name, qtype: u16_at(fixed, 0), qclass: u16_at(fixed, 2) })
    }

    #[inline]
    pub fn wire_len(&self) -> usize {
        self.name.as_bytes().len() + 4
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.name.as_bytes());
        out.extend((u32::from(self.qtype) << 16 | u32::from(self.qclass)).to_be_bytes());
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Answer,
    Authority,
    Additional,
}

impl Section {
    pub const ALL: [Self; 3] = [Self::Answer, Self::Authority, Self::Additional];
}

/// One record's fixed fields, and where its parts lie in the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub section: Section,
    pub rtype: u16,
    pub class: u16,
    pub ttl: u32,
    /// Whether it is an address that differs from the record before it in nothing else.
    pub repeats: bool,
    pub(super) start: u16,
    pub(super) data_start: u16,
    pub(super) end: u16,
}

impl Record {
    /// Type, class, TTL and data length.
    pub const FIXED_LEN: usize = 10;

    /// The whole record.
    #[inline]
    pub fn span(&self) -> Range<usize> {
        self.start.into()..self.end.into()
    }

    /// The owner as it is spelled there, which may end in a pointer.
    #[inline]
    pub fn owner_span(&self) -> Range<usize> {
        self.start.into()..usize::from(self.data_start) - Self::FIXED_LEN
    }

    #[inline]
    pub fn data_span(&self) -> Range<usize> {
        self.data_start.into()..self.end.into()
    }
}

/// A well-formed message with one question.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub(super) wire: &'a [u8],
    pub(super) header: Header,
    pub(super) question: Question<'a>,
    pub(super) records: &'a [Record],
    /// An index into `records`.
    pub(super) opt: Option<u16>,
    pub(super) has_stray_pointer: bool,
}

impl<'a> Message<'a> {
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.wire
    }

    #[inline]
    pub fn header(&self) -> Header {
        self.header
    }

    #[inline]
    pub fn question(&self) -> Question<'a> {
        self.question
    }

    /// Every record in order, OPT included.
    #[inline]
    pub fn records(&self) -> &'a [Record] {
        self.records
    }

    #[inline(always)]
    pub fn edns(&self) -> Option<Edns<'a>> {
        let record = &self.records[usize::from(self.opt?)];
        Some(Edns::of(record, self.data(record)))
    }

    /// Whether a pointer leads anywhere but to a label of an earlier name. Changing a TTL, the
    /// header or the question's case could then change a name.
    #[inline]
    pub fn has_stray_pointer(&self) -> bool {
        self.has_stray_pointer
    }

    /// Whether the header, the TTLs and the OPT record can change without changing any name.
    #[inline]
    pub fn is_regular(&self) -> bool {
        !self.has_stray_pointer
            && self.opt.is_none_or(|index| usize::from(index) + 1 == self.records.len())
    }

    /// The same message in a regular shape, unless that is too long.
    #[cold]
    pub fn to_regular(&self) -> Result<Vec<u8>, DnsError> {
        let mut wire = Vec::new();
        let mut builder = Builder::new(&mut wire, self.header.id, self.header.flags, self.question);
        for record in self.records.iter().filter(|record| record.rtype != rtype::OPT) {
            builder.copy(self, record);
        }
        self.edns().inspect(|edns| _ = builder.edns(edns));
        builder.finish()?;
        Ok(wire)
    }

    /// The record's data as it stands, pointers and all.
    #[inline]
    pub fn data(&self, record: &Record) -> &'a [u8] {
        &self.wire[record.data_span()]
    }

    pub fn owner(&self, record: &Record) -> NameBuf {
        self.name_at(record.start.into())
    }

    /// The first name in the record's data, such as a CNAME's target.
    pub fn target(&self, record: &Record) -> Option<NameBuf> {
        let layout = Layout::of(record.rtype, record.class, self.data(record));
        (layout.names > 0).then(|| self.name_at(record.data_span().start + layout.prefix))
    }

    /// Appends the record's data with its names written out in full.
    pub fn expand_data(&self, record: &Record, out: &mut Vec<u8>) {
        let Range { start, end } = record.data_span();
        let layout = Layout::of(record.rtype, record.class, self.data(record));
        let mut at = start + layout.prefix;
        out.extend_from_slice(&self.wire[start..at]);
        for _ in 0..layout.names {
            out.extend_from_slice(self.name_at(at).as_name().as_bytes());
            at += spelled_len(&self.wire[at..]);
        }
        out.extend_from_slice(&self.wire[at..end]);
    }

    fn name_at(&self, at: usize) -> NameBuf {
        let mut name = NameBuf::empty();
        follow_name(self.wire, at, |label| name.push(label)).expect("the parser checked it");
        name
    }
}

/// Visits each label of the name at `start`, length byte and root included, through its pointers.
pub(super) fn follow_name(
    wire: &[u8],
    start: usize,
    mut visit: impl FnMut(&[u8]),
) -> Result<(), DnsError> {
    let (mut at, mut piece_start, mut len, mut hops) = (start, start, 0, 0);
    loop {
        match *wire.get(at).ok_or(DnsError::Cut { at })? {
            size @ 0..64 => {
                let label = wire.get(at..=at + usize::from(size)).ok_or(DnsError::Cut { at })?;
                len += label.len();
                if len > Name::MAX_LEN {
                    return Err(DnsError::NameTooLong { at: start });
                }
                visit(label);
                if size == 0 {
                    return Ok(());
                }
                at += label.len();
            }
            POINTER.. => {
                let target = pointer_target(wire, at)?;
                hops += 1;
                if target >= piece_start || hops > MAX_HOPS {
                    return Err(DnsError::BadPointer { at });
                }
                (at, piece_start) = (target, target);
            }
            _ => return Err(DnsError::BadLabel { at }),
        }
    }
}

/// A name has at most 128 labels, so more pointers than this only waste a reader's time.
const MAX_HOPS: usize = 128;

#[inline]
pub(super) fn pointer_target(wire: &[u8], at: usize) -> Result<usize, DnsError> {
    let pointer = wire.get(at..at + 2).ok_or(DnsError::Cut { at })?;
    Ok(usize::from(u16_at(pointer, 0) & 0x3FFF))
}
