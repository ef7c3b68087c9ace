//! Turns a parsed message's records into runs.

use pith_protocol::dns::{CLASS_IN, Layout, Message, POINTER, Record, Section, rtype, spelled_len};

use super::{
    COMMON_OPTS, HAS_OWNER, HAS_TTL, MAX_RUN, QUESTION_POINTER, Reader, Symbols, Writer, control,
    kind, pointer_to,
};

pub struct Packer {
    symbols: &'static Symbols,
    scratch: [u8; 288],
}

/// The run that the next record may join.
#[derive(Default)]
struct Run {
    at: usize,
    first_byte: u8,
    rtype: u16,
    excess: u32,
    room: usize,
}

impl Packer {
    pub fn new() -> Self {
        Self { symbols: Symbols::built_in(), scratch: [0; 288] }
    }

    /// Packs a name that has no pointer.
    #[inline(always)]
    pub fn whole_name(&mut self, name: &[u8], out: &mut Writer<'_>) {
        self.name(name, false, out);
    }

    /// Packs some of the message's records, from the first on, and then `extra`. `excess` gives
    /// each record's TTL less the base that unpacking will add.
    #[inline(always)]
    pub fn records(
        &mut self,
        message: &Message<'_>,
        records: &[Record],
        excess: impl Fn(&Record) -> u32,
        extra: &[u8],
        out: &mut Writer<'_>,
    ) {
        let (wire, qtype) = (message.as_bytes(), message.question().qtype);
        let (mut section, mut class, mut expected_owner) =
            (Section::Answer, CLASS_IN, QUESTION_POINTER);
        let mut run = Run::default();
        for record in records {
            if record.rtype == rtype::OPT
                && let Some(index) = COMMON_OPTS.iter().position(|opt| *opt == wire[record.span()])
            {
                out.u8(control::OPT + index as u8);
                (section, run.room) = (Section::Additional, 0);
                continue;
            }
            if (record.section, record.class) != (section, class) {
                (section as u8..record.section as u8).for_each(|_| out.u8(control::NEXT_SECTION));
                if record.class != class {
                    out.u8(control::CLASS);
                    out.u16(record.class);
                }
                (section, class, run.room) = (record.section, record.class, 0);
            }

            let (owner, excess) = (&wire[record.owner_span()], excess(record));
            let has_owner = owner != expected_owner;
            let kind = kind_of(record, qtype);
            if (run.room > 0) & !has_owner & (run.rtype == record.rtype) & (run.excess == excess) {
                run.first_byte += 1;
                run.room -= 1;
                out.patch(run.at, [run.first_byte]);
            } else {
                let first_byte = kind << 5
                    | (u8::from(has_owner) * HAS_OWNER)
                    | (u8::from(excess != 0) * HAS_TTL);
                run =
                    Run { at: out.at, first_byte, rtype: record.rtype, excess, room: MAX_RUN - 1 };
                out.u8(first_byte);
                if has_owner {
                    self.spelled_name(owner, out);
                    expected_owner = pointer_to(owner, record.span().start);
                }
                if excess != 0 {
                    out.varint(excess);
                }
                if kind == kind::OTHER {
                    out.varint(record.rtype.into());
                }
            }

            let mut data = Reader(message.data(record));
            match kind {
                kind::A => out.array::<4>(data.array()),
                kind::AAAA => out.array::<16>(data.array()),
                kind::CNAME => {
                    self.spelled_name(data.0, out);
                    expected_owner = pointer_to(data.0, record.data_span().start);
                }
                _ => self.other_data(record, data, out),
            }
        }
        if !extra.is_empty() {
            out.u8(control::EXTRA);
            out.slice(extra);
        }
    }

    #[inline(always)]
    fn other_data(&mut self, record: &Record, mut data: Reader<'_>, out: &mut Writer<'_>) {
        let layout = Layout::of(record.rtype, record.class, data.0);
        if layout.prefix > 0 {
            out.slice(data.slice(layout.prefix));
        }
        for _ in 0..layout.names {
            self.spelled_name(data.slice(spelled_len(data.0)), out);
        }
        if record.rtype == rtype::SOA {
            // The serial is large, but the four timers seldom are.
            out.u32(data.u32());
            return (0..4).for_each(|_| out.varint(data.u32()));
        }
        if layout.suffix.is_none() {
            out.varint(data.0.len() as u32);
        }
        out.slice(data.0);
    }

    #[inline(always)]
    fn spelled_name(&mut self, name: &[u8], out: &mut Writer<'_>) {
        let ends_in_pointer = match *name {
            // Either a pointer to a multiple of 256, or a label that ends in such a byte.
            [.., POINTER..=0xFF, 0] => walk_to_pointer(name),
            [.., last] => last != 0,
            [] => unreachable!("a name has at least its root"),
        };
        self.name(name, ends_in_pointer, out);
    }

    /// One copy of the encoder's loop serves every caller.
    #[inline(never)]
    fn name(&mut self, name: &[u8], ends_in_pointer: bool, out: &mut Writer<'_>) {
        self.symbols.pack(name, ends_in_pointer, &mut self.scratch, out);
    }
}

#[cold]
fn walk_to_pointer(mut name: &[u8]) -> bool {
    while let len @ 1..POINTER = name[0] {
        name = &name[1 + usize::from(len)..];
    }
    name[0] != 0
}

#[inline(always)]
fn kind_of(record: &Record, qtype: u16) -> u8 {
    match record.rtype {
        rtype::A if record.class == CLASS_IN => kind::A,
        rtype::AAAA if record.class == CLASS_IN => kind::AAAA,
        rtype::CNAME => kind::CNAME,
        rtype::SOA => kind::SOA,
        rtype::RRSIG => kind::RRSIG,
        rtype if rtype == qtype => kind::ASKED,
        _ => kind::OTHER,
    }
}
