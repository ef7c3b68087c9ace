//! Turns a parsed message's question and records into runs.

use pith_protocol::dns::{CLASS_IN, Header, Layout, Message, Record, Section, rtype, spelled_len};

use super::names::{Names, Window, common_prefix};
use super::{
    COMMON_OPTS, HAS_OWNER, HAS_TTL, MAX_RUN, QUESTION_POINTER, Reader, Writer, control, kind,
    pointer_to,
};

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
    pub entry: usize,
    /// The start of the message, with its question as it will be unpacked.
    front: [u8; COPIED + size_of::<Window>()],
    question_len: usize,
    /// A name from further on.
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
}

impl Draft<'_> {
    /// Packs `name` for the question, from which it may differ in letter case, then some of the
    /// records from the first on, then `extra`. `excess` gives a record's TTL less the base that
    /// unpacking will add.
    #[inline]
    pub fn message(
        &mut self,
        message: &Message<'_>,
        name: &[u8],
        records: &[Record],
        excess: impl Fn(&Record) -> u32,
        extra: &[u8],
    ) {
        let Self { out, source } = self;
        let (wire, question) = (message.as_bytes(), message.question());
        source.question(message, name, out);

        let (mut section, mut class, mut expected_owner) =
            (Section::Answer, CLASS_IN, QUESTION_POINTER);
        let (mut run, mut last_excess) = (Run::default(), 0);
        for record in records {
            if record.repeats && run.room > 0 && record.class == CLASS_IN {
                run.lengthen(out);
                address(Reader(message.data(record)), out);
                continue;
            }
            if source.names.make_room(out) {
                run.room = 0;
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
            let kind = kind_of(record, question.qtype);
            if (run.room > 0) & !has_owner & (run.rtype == record.rtype) & (run.excess == excess) {
                run.lengthen(out);
            } else {
                let first_byte = kind << 5
                    | (u8::from(has_owner) * HAS_OWNER)
                    | (u8::from(excess != 0) * HAS_TTL);
                run =
                    Run { at: out.at, first_byte, rtype: record.rtype, excess, room: MAX_RUN - 1 };
                out.u8(first_byte);
                if has_owner {
                    source.name(owner, record.span().start, out);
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
                source.name(data.0, record.data_span().start, out);
                expected_owner = pointer_to(data.0, record.data_span().start);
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
        Self { names: Names::new(), entry: 0, front: [0; _], question_len: 0, far: [0; _] }
    }

    #[inline]
    pub fn load(&mut self, wire: &[u8]) {
        let copied = wire.len().min(self.front.len());
        self.front[..copied].copy_from_slice(&wire[..copied]);
    }

    #[inline]
    fn question(&mut self, message: &Message<'_>, name: &[u8], out: &mut Writer<'_>) {
        if !std::ptr::eq(name, message.question().name.as_bytes()) {
            self.front[Header::LEN..][..name.len()].copy_from_slice(name);
        }
        debug_assert_eq!(self.front[..Header::LEN], message.as_bytes()[..Header::LEN]);
        self.question_len = name.len();
        let spelled = window(&self.front, Header::LEN);
        out.lend(|out| self.names.add(self.entry, spelled, name.len(), 0, out));
    }

    fn lone_name(&mut self, name: &[u8], out: &mut Writer<'_>) {
        self.far[..name.len()].copy_from_slice(name);
        out.lend(|out| self.names.add(self.entry, &self.far, name.len(), 0, out));
    }

    #[inline(never)]
    fn other_data(&mut self, record: &Record, mut data: Reader<'_>, mut out: Writer<'_>) -> usize {
        let layout = Layout::of(record.rtype, record.class, data.0);
        if layout.prefix > 0 {
            out.slice(data.slice(layout.prefix));
        }
        for _ in 0..layout.names {
            let at = record.data_span().end - data.0.len();
            self.name(data.slice(spelled_len(data.0)), at, &mut out);
        }
        if record.rtype == rtype::SOA {
            // The serial is large, but the four timers seldom are.
            out.u32(data.u32());
            (0..4).for_each(|_| out.varint(data.u32()));
            return out.at;
        }
        if layout.suffix.is_none() {
            out.varint(data.0.len() as u32);
        }
        out.slice(data.0);
        out.at
    }

    /// Packs the name that the message spells at `at`.
    #[inline]
    fn name(&mut self, name: &[u8], at: usize, out: &mut Writer<'_>) {
        if at > COPIED {
            return out.lend(|mut out| {
                self.lone_name(name, &mut out);
                out.at
            });
        }
        let (spelled, question) = (window(&self.front, at), window(&self.front, Header::LEN));
        let most = (self.question_len - 1).min(name.len().saturating_sub(2));
        let shared = common_prefix(spelled, question).min(most);
        out.lend(|out| self.names.add(self.entry, spelled, name.len(), shared, out));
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
    const SMALL_TYPES: [u8; 64] = {
        let mut kinds = [kind::OTHER; _];
        kinds[rtype::A as usize] = kind::A;
        kinds[rtype::AAAA as usize] = kind::AAAA;
        kinds[rtype::CNAME as usize] = kind::CNAME;
        kinds[rtype::SOA as usize] = kind::SOA;
        kinds[rtype::NS as usize] = kind::NS;
        kinds
    };
    match SMALL_TYPES.get(usize::from(record.rtype)) {
        Some(&kind) if kind != kind::OTHER && record.class == CLASS_IN => kind,
        _ if record.rtype == qtype => kind::ASKED,
        _ => kind::OTHER,
    }
}
