//! Finds a message's records without looking inside them.
//!
//! The protocol's parser refuses a record whose data has the wrong shape, as a cache must. A relay
//! must pass such a record on, so the sidecar reads messages this way.

use std::ops::Range;

use pith_protocol::dns::{ClientSubnet, Edns, Header, POINTER, Record, option, rtype};

/// The parts of a message. Anything after its OPT record is left out.
#[derive(Clone, Copy, Debug)]
pub struct Outline<'a> {
    pub wire: &'a [u8],
    /// Its count of additional records stops before OPT.
    pub header: Header,
    pub questions_end: usize,
    /// Where each section ends. The last ends where OPT starts.
    pub ends: [usize; 3],
    pub edns: Option<Edns<'a>>,
}

/// Where one record lies in its message.
#[derive(Clone, Copy, Debug)]
pub struct Located {
    pub rtype: u16,
    pub class: u16,
    pub ttl: u32,
    pub start: usize,
    owner_end: usize,
    pub end: usize,
}

impl<'a> Outline<'a> {
    /// `None` if the message is cut short, or has an owner that is no name.
    #[inline]
    pub fn read(wire: &'a [u8]) -> Option<Self> {
        let mut header = Header::read(wire).ok()?;
        let mut at = Header::LEN;
        for _ in 0..header.questions {
            at = after_name(wire, at)? + 4;
        }
        let (questions_end, mut ends, mut edns) = (at, [0; 3], None);
        for (section, count) in header.records.iter_mut().enumerate() {
            for index in 0..*count {
                let record = Located::read(wire, at)?;
                if section == 2 && record.rtype == rtype::OPT {
                    (edns, *count) = (Some(record.as_edns(wire)), index);
                    break;
                }
                at = record.end;
            }
            ends[section] = at;
        }
        (at <= wire.len()).then_some(Self { wire, header, questions_end, ends, edns })
    }

    /// Every record but OPT.
    pub fn records(&self) -> impl Iterator<Item = Located> + use<'a> {
        self.between(self.questions_end, self.ends[2])
    }

    #[inline]
    pub fn answers(&self) -> impl Iterator<Item = Located> + use<'a> {
        self.between(self.questions_end, self.ends[0])
    }

    pub fn authorities(&self) -> impl Iterator<Item = Located> + use<'a> {
        self.between(self.ends[0], self.ends[1])
    }

    /// The response code's bits above the header's four.
    #[inline]
    pub fn extended_rcode(&self) -> u8 {
        self.edns.map_or(0, |edns| edns.extended_rcode)
    }

    /// A copy whose OPT record has this DO bit and subnet, and keeps only its extended errors.
    pub fn with_opt(&self, dnssec_ok: bool, subnet: Option<ClientSubnet>) -> Vec<u8> {
        let (mut header, mut options) = (self.header, Vec::new());
        header.records[2] += 1;
        subnet.inspect(|subnet| subnet.write(&mut options));
        self.write_extended_errors(&mut options);
        let mut wire = [&header.to_bytes(), &self.wire[Header::LEN..self.ends[2]]].concat();
        let extended_rcode = self.extended_rcode();
        Edns { extended_rcode, ..Edns::new(dnssec_ok, &options) }.write(&mut wire);
        wire
    }

    /// Appends the OPT record's extended errors, as options.
    #[inline]
    pub fn write_extended_errors(&self, options: &mut Vec<u8>) {
        for (code, value) in self.edns.iter().flat_map(Edns::iter) {
            if code == option::EXTENDED_ERROR {
                option::write(code, value, options);
            }
        }
    }

    #[inline]
    fn between(&self, mut at: usize, end: usize) -> impl Iterator<Item = Located> + use<'a> {
        let wire = &self.wire[..end];
        std::iter::from_fn(move || Located::read(wire, at).inspect(|record| at = record.end))
    }
}

impl Located {
    #[inline]
    fn read(wire: &[u8], start: usize) -> Option<Self> {
        let owner_end = after_name(wire, start)?;
        let fixed: &[u8; Record::FIXED_LEN] = wire.get(owner_end..)?.first_chunk()?;
        let word = |at: usize| u16::from_be_bytes([fixed[at], fixed[at + 1]]);
        let ttl = u32::from(word(4)) << 16 | u32::from(word(6));
        let end = owner_end + Record::FIXED_LEN + usize::from(word(8));
        let record = Self { rtype: word(0), class: word(2), ttl, start, owner_end, end };
        (end <= wire.len()).then_some(record)
    }

    /// The owner as it is spelled there, which may end in a pointer.
    #[inline]
    pub fn owner_span(&self) -> Range<usize> {
        self.start..self.owner_end
    }

    pub fn ttl_span(&self) -> Range<usize> {
        self.owner_end + 4..self.owner_end + 8
    }

    #[inline]
    pub fn data_span(&self) -> Range<usize> {
        self.owner_end + Record::FIXED_LEN..self.end
    }

    #[inline]
    fn as_edns<'a>(&self, wire: &'a [u8]) -> Edns<'a> {
        let [extended_rcode, version, flags, _] = self.ttl.to_be_bytes();
        let (dnssec_ok, options) = (flags & 0x80 != 0, &wire[self.data_span()]);
        Edns { udp_size: self.class, extended_rcode, version, dnssec_ok, options }
    }
}

#[inline]
fn after_name(wire: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match *wire.get(at)? {
            0 => return Some(at + 1),
            len @ 1..64 => at += 1 + usize::from(len),
            POINTER.. => return Some(at + 2),
            _ => return None,
        }
    }
}
