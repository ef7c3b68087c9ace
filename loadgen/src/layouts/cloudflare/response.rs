//! Writes an entry out as a response.
//!
//! It compresses only owners that repeat the question or the name before, so that no layout pays
//! for a search among suffixes.

use std::ops::{Deref, Range};

use pith_protocol::dns::{Edns, Flags, Header, POINTER, Question, Record, option, rtype};

pub const TO_QUESTION: [u8; 2] = [POINTER, Header::LEN as u8];

pub struct Response<'a> {
    out: &'a mut Vec<u8>,
    queried: &'a [u8],
    age: u32,
    /// The last owner or CNAME target that was written in full.
    recent: Range<usize>,
}

impl<'a> Response<'a> {
    #[inline]
    pub fn new(question: Question<'a>, age: u32, out: &'a mut Vec<u8>) -> Self {
        out.clear();
        out.extend([0; Header::LEN]);
        question.write(out);
        Self { out, queried: question.name.as_bytes(), age, recent: 0..0 }
    }

    /// An `owner` of `None` is the queried name.
    #[inline]
    pub fn record(
        &mut self,
        owner: Option<&[u8]>,
        kind: (u16, u16),
        ttl: u32,
        data: impl FnOnce(&mut Vec<u8>),
    ) {
        let start = self.owner(owner);
        write_fields(kind, ttl - self.age, data, self.out);
        self.note_target(start);
    }

    /// Adds a record whose fields after the owner are already in wire form.
    #[inline]
    pub fn copy(&mut self, owner: Option<&[u8]>, fields: &[u8]) {
        let start = self.owner(owner);
        self.out.extend_from_slice(fields);
        let ttl = u32::from_be_bytes([fields[4], fields[5], fields[6], fields[7]]) - self.age;
        self.out[start + 4..start + 8].copy_from_slice(&ttl.to_be_bytes());
        self.note_target(start);
    }

    #[inline]
    pub fn finish(
        self,
        flags: Flags,
        mut records: [u16; 3],
        dnssec_ok: bool,
        errors: &[impl Deref<Target = [u8]>],
    ) {
        if dnssec_ok || !errors.is_empty() {
            let mut options = Vec::new();
            errors
                .iter()
                .for_each(|error| option::write(option::EXTENDED_ERROR, error, &mut options));
            Edns::new(dnssec_ok, &options).write(self.out);
            records[2] += 1;
        }
        let header = Header { id: 0, flags: flags.with(Flags::AA, false), questions: 1, records };
        self.out[..Header::LEN].copy_from_slice(&header.to_bytes());
    }

    /// Returns where the owner ends.
    #[inline]
    fn owner(&mut self, owner: Option<&[u8]>) -> usize {
        match owner.filter(|&owner| owner != self.queried) {
            None => self.out.extend(TO_QUESTION),
            Some(owner)
                if self.recent.start < 1 << 14 && *owner == self.out[self.recent.clone()] =>
            {
                self.out.extend((u16::from(POINTER) << 8 | self.recent.start as u16).to_be_bytes());
            }
            Some(owner) => {
                self.recent = self.out.len()..self.out.len() + owner.len();
                self.out.extend_from_slice(owner);
            }
        }
        self.out.len()
    }

    #[inline]
    fn note_target(&mut self, fields: usize) {
        if self.out[fields..fields + 2] == rtype::CNAME.to_be_bytes() {
            self.recent = fields + Record::FIXED_LEN..self.out.len();
        }
    }
}

/// Appends all of a record but its owner.
#[inline]
pub fn write_fields(
    (rtype, class): (u16, u16),
    ttl: u32,
    data: impl FnOnce(&mut Vec<u8>),
    out: &mut Vec<u8>,
) {
    out.extend((u64::from(rtype) << 48 | u64::from(class) << 32 | u64::from(ttl)).to_be_bytes());
    out.extend([0, 0]);
    let start = out.len();
    data(out);
    let len = (out.len() - start) as u16;
    out[start - 2..start].copy_from_slice(&len.to_be_bytes());
}
