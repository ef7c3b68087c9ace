//! Turns a parsed message's question and records into runs.

use pith_protocol::dns::{
    CLASS_IN, Header, Layout, Message, Name, POINTER, Record, Section, rtype, spelled_len,
};

use super::names::{Destination, MAX_SHARED_NAMES, Names, Window, common_prefix};
use super::{
    COMMON_OPTS, HAS_OWNER, HAS_SHORT_OWNER, HAS_TTL, KIND, KIND_SHIFT, MAX_RUN, QUESTION_POINTER,
    Reader, Writer, control, kind, pointer_to, soa,
};
use crate::piece::Piece;

/// Names are read a [`Window`] at a time, which may reach past the message's end. So this much of
/// its start is copied to where there is slack. A name from further on is copied by itself.
const COPIED: usize = 1024;

/// An entry that is being written.
pub struct Draft<'a> {
    pub out: Writer<'a>,
    pub(super) source: &'a mut NameSource,
}

/// Hands the names of the message that is being packed to the name compressor.
pub(super) struct NameSource {
    pub names: Names,
    /// The index of the entry that is being written.
    entry: u8,
    /// How many more of its CNAME targets may be shared. None after an SOA, which ends the chain.
    shareable_targets: usize,
    has_soa: bool,
    /// The start of the message, with its question as it will be unpacked.
    front: [u8; COPIED + size_of::<Window>()],
    question_len: usize,
    /// A name from further on, or one whose pointer has been changed.
    far: Window,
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
        if name.may_have_uppercase() {
            self.source.front[Header::LEN..][..name.as_bytes().len()].make_ascii_lowercase();
        }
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
                let piece = (source.shareable_targets > 0).then_some(Piece::Names);
                source.shareable_targets = source.shareable_targets.saturating_sub(1);
                source.name(data.0, record.data_span().start, piece, out);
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

impl NameSource {
    pub fn new() -> Self {
        Self {
            names: Names::new(),
            entry: 0,
            shareable_targets: 0,
            has_soa: false,
            front: [0; _],
            question_len: 0,
            far: [0; _],
        }
    }

    #[inline]
    pub fn start_entry(&mut self, entry: usize) {
        let spliced = &mut self.names.entries[entry];
        spliced.spans.clear();
        (spliced.growth, spliced.lacks_a_span) = (0, false);
        (self.entry, self.shareable_targets, self.has_soa) =
            (entry as u8, MAX_SHARED_NAMES - 1, false);
    }

    #[inline]
    pub fn load(&mut self, wire: &[u8]) {
        let copied = wire.len().min(self.front.len());
        self.front[..copied].copy_from_slice(&wire[..copied]);
    }

    #[inline(always)]
    fn question(&mut self, message: &Message<'_>, out: &mut Writer<'_>) {
        let name = message.question().name.as_bytes();
        debug_assert_eq!(self.front[..Header::LEN], message.as_bytes()[..Header::LEN]);
        self.question_len = name.len();
        let spelled = window(&self.front, Header::LEN);
        let to = self.destination(Some(Piece::Names));
        out.lend(|out| self.names.add(to, spelled, name.len(), 0, out));
    }

    #[inline]
    fn destination(&self, piece: Option<Piece>) -> Destination {
        Destination { entry: self.entry, piece, lead: 0 }
    }

    /// Packs a copy of a name, with its pointer moved by `shift`.
    #[inline(never)]
    fn copied_name(&mut self, to: Destination, name: &[u8], shift: u8, out: Writer<'_>) -> usize {
        self.far[..name.len()].copy_from_slice(name);
        soa::shift_pointer(&mut self.far, shift);
        self.names.add(to, &self.far, name.len(), 0, out)
    }

    /// `zone_at` is where the record's owner is spelled.
    #[inline(never)]
    fn soa_data(&mut self, mut data: Reader<'_>, zone_at: u8, mut out: Writer<'_>) -> usize {
        let (server, start) = (data.slice(spelled_len(data.0)), out.at);
        let mailbox = data.slice(data.0.len() - soa::NUMBERS_LEN);
        soa::pack_numbers(data, &mut out);
        let to = self.destination((!self.has_soa).then_some(Piece::Soa));
        (self.has_soa, self.shareable_targets) = (true, 0);
        let with_numbers = Destination { lead: (out.at - start) as u8, ..to };
        out.lend(|out| self.copied_name(with_numbers, server, zone_at.wrapping_neg(), out));
        self.copied_name(to, mailbox, zone_at.wrapping_neg(), out)
    }

    #[inline(never)]
    fn other_data(&mut self, record: &Record, mut data: Reader<'_>, mut out: Writer<'_>) -> usize {
        let layout = Layout::of(record.rtype, record.class, data.0);
        if layout.prefix > 0 {
            out.slice(data.slice(layout.prefix));
        }
        for _ in 0..layout.names {
            let at = record.data_span().end - data.0.len();
            self.name(data.slice(spelled_len(data.0)), at, None, &mut out);
        }
        if layout.suffix.is_none() {
            out.varint(data.0.len() as u32);
        }
        out.slice(data.0);
        out.at
    }

    /// Packs the name that the message spells at `at`.
    #[inline]
    fn name(&mut self, name: &[u8], at: usize, piece: Option<Piece>, out: &mut Writer<'_>) {
        let to = self.destination(piece);
        if at > COPIED {
            return out.lend(|out| self.copied_name(to, name, 0, out));
        }
        let (spelled, question) = (window(&self.front, at), window(&self.front, Header::LEN));
        let most = (self.question_len - 1).min(name.len().saturating_sub(2));
        let repeated = common_prefix(spelled, question).min(most);
        out.lend(|out| self.names.add(to, spelled, name.len(), repeated, out));
    }
}

#[inline]
fn address(mut data: Reader<'_>, out: &mut Writer<'_>) {
    if data.0.len() == 4 { out.array::<4>(data.array()) } else { out.array::<16>(data.array()) }
}

#[inline]
fn window(bytes: &[u8], at: usize) -> &Window {
    bytes[at..].first_chunk().expect("there is slack")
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
