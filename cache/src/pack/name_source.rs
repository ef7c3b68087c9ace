//! Finds the names in a message that is being packed, and marks those that entries could share.

use pith_protocol::dns::{Header, Layout, Message, Name, Record, spelled_len};

use super::names::{Destination, MAX_SHARED_NAMES, Names, Window, common_prefix};
use super::{Reader, Writer, soa};
use crate::piece::Piece;

/// Names are read a [`Window`] at a time, which may reach past the message's end. So this much of
/// its start is copied to where there is slack. A name from further on is copied by itself.
const COPIED: usize = 1024;

pub struct NameSource {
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
    pub fn question(&mut self, message: &Message<'_>, out: &mut Writer<'_>) {
        let name = message.question().name.as_bytes();
        debug_assert_eq!(self.front[..Header::LEN], message.as_bytes()[..Header::LEN]);
        self.question_len = name.len();
        let spelled = window(&self.front, Header::LEN);
        let to = self.destination(Some(Piece::Names));
        out.lend(|out| self.names.add(to, spelled, name.len(), 0, out));
    }

    #[inline]
    pub fn lowercase_question(&mut self, name: Name<'_>) {
        if name.may_have_uppercase() {
            self.front[Header::LEN..][..name.as_bytes().len()].make_ascii_lowercase();
        }
    }

    /// Packs the CNAME target that the message spells at `at`.
    #[inline]
    pub fn target(&mut self, name: &[u8], at: usize, out: &mut Writer<'_>) {
        let piece = (self.shareable_targets > 0).then_some(Piece::Names);
        self.shareable_targets = self.shareable_targets.saturating_sub(1);
        self.name(name, at, piece, out);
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
    pub fn soa_data(&mut self, mut data: Reader<'_>, zone_at: u8, mut out: Writer<'_>) -> usize {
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
    pub fn other_data(
        &mut self,
        record: &Record,
        mut data: Reader<'_>,
        mut out: Writer<'_>,
    ) -> usize {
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
    pub fn name(&mut self, name: &[u8], at: usize, piece: Option<Piece>, out: &mut Writer<'_>) {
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
fn window(bytes: &[u8], at: usize) -> &Window {
    bytes[at..].first_chunk().expect("there is slack")
}
