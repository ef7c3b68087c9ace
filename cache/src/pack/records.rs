//! Turns a parsed message's question and records into runs.

use pith_protocol::dns::{CLASS_IN, Message, Name, POINTER, Record, Section, rtype};

use super::name_source::NameSource;
use super::{
    COMMON_OPTS, HAS_OWNER, HAS_SHORT_OWNER, HAS_TTL, KIND, KIND_SHIFT, MAX_RUN, QUESTION_POINTER,
    Reader, Writer, control, kind, pointer_to,
};

/// An entry that is being written.
pub struct Draft<'a> {
    pub out: Writer<'a>,
    pub(super) source: &'a mut NameSource,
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

impl Run {
    #[inline]
    fn lengthen(&mut self, out: &mut Writer<'_>) {
        self.first_byte += 1;
        self.room -= 1;
        out.patch(self.at, [self.first_byte]);
    }

    /// Adds the address of two `HALF`s that `wire` ends with, unless it must start a new run. Its
    /// record differs from the one before it in nothing else.
    #[inline(always)]
    fn add_address<const HALF: usize>(
        &mut self,
        wire: &[u8],
        is_asked: bool,
        out: &mut Writer<'_>,
    ) -> bool {
        let record_len = QUESTION_POINTER.len() + Record::FIXED_LEN + 2 * HALF;
        let half = |from_end: usize| {
            *wire[wire.len() - from_end..].first_chunk::<HALF>().expect("it is whole")
        };
        let is_neighbour = half(2 * HALF) == half(2 * HALF + record_len);
        if is_neighbour && is_asked && self.room == MAX_RUN - 1 {
            self.first_byte = self.first_byte & !KIND | kind::NEIGHBOURS << KIND_SHIFT;
        }
        let is_run_of_neighbours = self.has_neighbours();
        if is_run_of_neighbours && !is_neighbour {
            return false;
        }
        self.lengthen(out);
        out.prefix(half(2 * HALF), if is_run_of_neighbours { 0 } else { HALF });
        out.array(half(HALF));
        true
    }

    #[inline]
    fn has_neighbours(&self) -> bool {
        self.first_byte >> KIND_SHIFT == kind::NEIGHBOURS
    }
}

impl Draft<'_> {
    /// Turns the question's name to lower case. Call it before [`message`](Self::message).
    #[inline]
    pub fn lowercase_question(&mut self, name: Name<'_>) {
        self.source.lowercase_question(name);
    }

    /// Packs the question's name, then some of the records from the first on, then `extra`.
    /// `excess` gives a record's TTL less the base that unpacking will add.
    #[inline]
    pub fn message(
        &mut self,
        message: &Message<'_>,
        records: &[Record],
        excess: impl Fn(&Record) -> u32,
        extra: &[u8],
    ) {
        let Self { out, source } = self;
        let (wire, question) = (message.as_bytes(), message.question());
        source.question(message, out);

        let (mut section, mut class, mut expected_owner) =
            (Section::Answer, CLASS_IN, QUESTION_POINTER);
        let (mut run, mut last_excess) = (Run::default(), 0);
        for record in records {
            if record.repeats && run.room > 0 && record.class == CLASS_IN {
                let (end, is_asked) = (record.span().end, record.rtype == question.qtype);
                let has_joined = match record.rtype {
                    rtype::A => run.add_address::<2>(&wire[..end], is_asked, out),
                    _ => run.add_address::<8>(&wire[..end], is_asked, out),
                };
                if has_joined {
                    continue;
                }
            }
            if source.names.make_room(out) {
                run.room = 0;
            }
            let kind = kind_of(record, question.qtype);
            if kind == kind::SOA {
                (section, run.room) = (Section::Authority, 0);
            }
            if (record.section, record.class) != (section, class) {
                run.room = 0;
                if let Some(index) = COMMON_OPTS.iter().position(|opt| *opt == wire[record.span()])
                {
                    out.u8(control::OPT + index as u8);
                    section = Section::Additional;
                    continue;
                }
                (section as u8..record.section as u8).for_each(|_| out.u8(control::NEXT_SECTION));
                if record.class != class {
                    out.u8(control::CLASS);
                    out.u16(record.class);
                }
                (section, class) = (record.section, record.class);
            }

            let (owner, excess) = (&wire[record.owner_span()], excess(record));
            let has_owner = owner != expected_owner;
            if (run.room > 0)
                & !run.has_neighbours()
                & !has_owner
                & (run.rtype == record.rtype)
                & (run.excess == excess)
            {
                run.lengthen(out);
            } else {
                let has_short_owner = kind == kind::SOA && has_owner && owner[0] == POINTER;
                let first_byte = kind << KIND_SHIFT
                    | (u8::from(has_short_owner) * HAS_SHORT_OWNER)
                    | (u8::from(has_owner) * HAS_OWNER)
                    | (u8::from(excess != 0) * HAS_TTL);
                run =
                    Run { at: out.at, first_byte, rtype: record.rtype, excess, room: MAX_RUN - 1 };
                out.u8(first_byte);
                if has_owner {
                    match has_short_owner {
                        true => out.u8(owner[1]),
                        false => source.name(owner, record.span().start, None, out),
                    }
                    expected_owner = pointer_to(owner, record.span().start);
                }
                if excess != 0 {
                    out.varint(if std::mem::replace(&mut last_excess, excess) == excess {
                        0
                    } else {
                        excess
                    });
                }
                if kind == kind::OTHER {
                    out.varint(record.rtype.into());
                }
            }

            let data = Reader(message.data(record));
            if kind <= kind::AAAA {
                address(data, out);
            } else if kind == kind::CNAME {
                source.target(data.0, record.data_span().start, out);
                expected_owner = pointer_to(data.0, record.data_span().start);
            } else if kind == kind::SOA {
                out.lend(|out| source.soa_data(data, expected_owner[1], out));
            } else {
                out.lend(|out| source.other_data(record, data, out));
            }
        }
        if !extra.is_empty() {
            out.u8(control::EXTRA);
            out.slice(extra);
        }
    }
}

#[inline]
fn address(mut data: Reader<'_>, out: &mut Writer<'_>) {
    if data.0.len() == 4 { out.array::<4>(data.array()) } else { out.array::<16>(data.array()) }
}

#[inline]
fn kind_of(record: &Record, qtype: u16) -> u8 {
    const AUTHORITY_SOA: (Section, u16, u16) = (Section::Authority, rtype::SOA, CLASS_IN);
    const SMALL_TYPES: [u8; 64] = {
        let mut kinds = [kind::OTHER; _];
        kinds[rtype::A as usize] = kind::A;
        kinds[rtype::AAAA as usize] = kind::AAAA;
        kinds[rtype::CNAME as usize] = kind::CNAME;
        kinds
    };
    match SMALL_TYPES.get(usize::from(record.rtype)) {
        Some(&kind) if kind != kind::OTHER && record.class == CLASS_IN => kind,
        _ if (record.section, record.rtype, record.class) == AUTHORITY_SOA => kind::SOA,
        _ if record.rtype == qtype => kind::ASKED,
        _ => kind::OTHER,
    }
}
