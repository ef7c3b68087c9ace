//! The parts of an entry that other entries often repeat, and that the store can keep once for all.

/// The packer marks these in a body, and the store decides whether to share them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece {
    /// The question's name and its CNAME targets, which are the same for A, AAAA and HTTPS.
    Names,
    /// The data of a negative answer's SOA record, which is the same throughout a zone.
    Soa,
}

impl Piece {
    pub const ALL: [Self; 2] = [Self::Names, Self::Soa];
}

/// Some of a piece's bytes. The piece is all its spans, in order.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub piece: Piece,
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline]
    pub fn range(&self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// A newly packed entry, with all its bytes in place.
#[derive(Clone, Copy)]
pub struct Body<'a> {
    pub bytes: &'a [u8],
    /// In the order of their offsets in `bytes`.
    pub spans: &'a [Span],
}

impl<'a> Body<'a> {
    /// A body with nothing to share.
    pub fn plain(bytes: &'a [u8]) -> Self {
        Self { bytes, spans: &[] }
    }
}
