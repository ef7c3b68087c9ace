//! Compresses names as 12-bit codes for substrings of their wire form, in the manner of FSST.
//!
//! A name's last code stands for a symbol that ends in the root label or a pointer, so no length is
//! stored. A name that would not shrink is copied after a marker byte. Another marker says that a
//! name starts as the question does, as the names of content networks often do. Codes are
//! little-endian.

use std::hint::select_unpredictable;
use std::sync::LazyLock;

use bytemuck::Zeroable;
use pith_protocol::dns::{Header, POINTER, spelled_len};

use super::bytes::{Reader, Writer};

const CODES: usize = 1 << 12;
/// No code starts with one of these bytes.
pub(super) const VERBATIM: u8 = 0xFF;
pub(super) const AS_QUESTION: u8 = 0xFE;

/// The codes after the pointers and single bytes.
pub const MAX_SYMBOLS: usize = ((AS_QUESTION as usize) << 4) - 512;
pub const MAX_SYMBOL_LEN: usize = 8;

const SLOT_BITS: u32 = 12;
/// The shortest symbol of each hash table, which is also how many bytes it hashes.
const SHORT: usize = 3;
const LONG: usize = 5;

/// All that the encoder needs of a candidate, so that each step waits for memory only once.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Slot<Word> {
    word: Word,
    /// The *choice* is a code above four bits of length. Below it is how many top bits of `word`
    /// the symbol does not fill.
    choice_and_unused: u32,
}

/// The trained symbols, one to a line, with bytes outside `!`..`~` escaped as `%XX`.
static BUILT_IN: LazyLock<Box<Symbols>> = LazyLock::new(|| {
    let lines = include_str!("symbols.txt").lines().filter(|line| !line.starts_with("# "));
    let symbols: Vec<Vec<u8>> =
        lines.map(|line| percent_encoding::percent_decode_str(line).collect()).collect();
    Symbols::new(&symbols)
});

/// A symbol table. It is public only so that the tool which trains one can try candidates.
#[derive(Zeroable)]
#[repr(C, align(64))]
pub struct Symbols {
    words: [u64; CODES],
    lengths: [u8; CODES],
    /// The choice of the best symbol of one or two bytes.
    pairs: [u16; 1 << 16],
    short: [Slot<u32>; 2 << SLOT_BITS],
    long: [Slot<u64>; 1 << SLOT_BITS],
    /// Codes below this end a name.
    first_inner: usize,
}

impl Symbols {
    pub(crate) fn built_in() -> &'static Self {
        &BUILT_IN
    }

    /// Of two symbols with the same [`slot`](Self::slot), only one is ever used.
    pub fn new(symbols: &[Vec<u8>]) -> Box<Self> {
        assert!(symbols.len() <= MAX_SYMBOLS && symbols.iter().all(|symbol| Self::takes(symbol)));
        let pointers = (0..=255).map(|offset| vec![POINTER, offset]);
        let singles = (0..=255).map(|byte| vec![byte]);
        let mut all: Vec<_> = singles.chain(pointers).chain(symbols.iter().cloned()).collect();
        let is_last = |symbol: &[u8]| matches!(symbol, [.., 0] | [POINTER, _]);
        all.sort_by_key(|symbol| !is_last(symbol));

        let mut table: Box<Self> = bytemuck::zeroed_box();
        table.first_inner = code_of(all.partition_point(|symbol| is_last(symbol)));
        let mut by_length: Vec<_> = (0..).map(code_of).zip(&all).collect();
        by_length.sort_by_key(|(_, symbol)| symbol.len());
        for (code, symbol) in by_length {
            let (word, len) = (word_of(symbol), symbol.len());
            (table.words[code], table.lengths[code]) = (word, len as u8);
            let choice = (code << 4 | len) as u16;
            let beside_choice = |unused: usize| (u32::from(choice) << 16) | (8 * unused as u32);
            let short =
                Slot { word: word as u32, choice_and_unused: beside_choice(4 - len.min(4)) };
            let long = Slot { word, choice_and_unused: beside_choice(8 - len) };
            match len {
                1 => (0..256).for_each(|next| table.pairs[next << 8 | word as usize] = choice),
                2 => table.pairs[word as usize] = choice,
                SHORT..LONG => table.short[short_slot(word)] = short,
                _ => table.long[long_slot(word)] = long,
            }
            // An unused slot must still hold a true symbol.
            if symbol == &[0xFF] {
                table.short.fill(short);
                table.long.fill(long);
            }
        }
        table
    }

    /// Whether a table can hold this symbol: it is ASCII, and only its last byte may end a name.
    pub fn takes(symbol: &[u8]) -> bool {
        (2..=MAX_SYMBOL_LEN).contains(&symbol.len())
            && symbol.is_ascii()
            && !symbol[..symbol.len() - 1].contains(&0)
    }

    /// Where the encoder looks for a symbol of two bytes or more.
    pub fn slot(symbol: &[u8]) -> usize {
        let word = word_of(symbol);
        match symbol.len() {
            ..SHORT => word as usize,
            SHORT..LONG => (1 << 16) + short_slot(word),
            _ => (2 << 16) + long_slot(word),
        }
    }

    /// The lengths of the symbols that a name's labels are cut into.
    pub fn cut(&self, mut labels: &[u8]) -> Vec<usize> {
        let next = || {
            let word = word_of(labels) | u64::MAX.unbounded_shl(8 * labels.len() as u32);
            let len = usize::from(self.best(word) & 0xF);
            labels.split_off(..len).map(|_| len)
        };
        std::iter::from_fn(next).collect()
    }

    #[inline(always)]
    pub(crate) fn unpack(&self, packed: &mut Reader<'_>, out: &mut Writer<'_>) {
        if let &[marker @ AS_QUESTION..=VERBATIM, next, ref rest @ ..] = packed.0 {
            packed.0 = rest;
            if marker == VERBATIM {
                std::hint::cold_path();
                return unpack_verbatim(next, packed, out);
            }
            out.repeat(Header::LEN, next.into());
        }
        let mut codes = Codes::new(packed);
        loop {
            // A length is one byte, so two symbols fit whatever the table says.
            let (room, mut len) = (out.room::<{ 256 + MAX_SYMBOL_LEN }>(), 0);
            let mut copy = |code: usize| {
                room[len..][..MAX_SYMBOL_LEN].copy_from_slice(&self.words[code].to_le_bytes());
                len += usize::from(self.lengths[code]);
                code < self.first_inner
            };
            let has_ended = copy(codes.first()) || copy(codes.second());
            out.at += len;
            if has_ended {
                return;
            }
        }
    }

    /// Takes a packed question name off the front of `packed`.
    pub(crate) fn split_off_question<'a>(&self, packed: &mut Reader<'a>) -> &'a [u8] {
        if let [VERBATIM, name @ ..] = packed.0 {
            return packed.slice(1 + spelled_len(name));
        }
        let mut rest = *packed;
        let mut codes = Codes::new(&mut rest);
        while codes.first() >= self.first_inner && codes.second() >= self.first_inner {}
        packed.slice(packed.0.len() - rest.0.len())
    }

    #[inline]
    pub(super) fn first_inner(&self) -> usize {
        self.first_inner
    }

    /// The choice of a long symbol that `word` starts with.
    #[inline]
    pub(super) fn best(&self, word: u64) -> u16 {
        let (short, long) = (self.short[short_slot(word)], self.long[long_slot(word)]);
        let is_short = (word as u32 ^ short.word).wrapping_shl(short.choice_and_unused) == 0;
        let is_long = (word ^ long.word).wrapping_shl(long.choice_and_unused) == 0;
        let pair = u32::from(self.pairs[word as u16 as usize]) << 16;
        let best = select_unpredictable(is_short, short.choice_and_unused, pair);
        (select_unpredictable(is_long, long.choice_and_unused, best) >> 16) as u16
    }
}

/// Reads codes, which come two to three bytes.
struct Codes<'r, 'a> {
    packed: &'r mut Reader<'a>,
    two_bytes: usize,
}

impl<'r, 'a> Codes<'r, 'a> {
    #[inline]
    fn new(packed: &'r mut Reader<'a>) -> Self {
        Self { packed, two_bytes: 0 }
    }

    #[inline]
    fn first(&mut self) -> usize {
        self.two_bytes = u16::from_le_bytes(self.packed.array()).into();
        self.two_bytes % CODES
    }

    #[inline]
    fn second(&mut self) -> usize {
        self.two_bytes >> 12 | usize::from(self.packed.u8()) << 4
    }
}

/// Copies a name whose first byte has been read.
#[inline]
fn unpack_verbatim(mut len: u8, packed: &mut Reader<'_>, out: &mut Writer<'_>) {
    while (1..POINTER).contains(&len) {
        out.u8(len);
        out.slice(packed.slice(len.into()));
        len = packed.u8();
    }
    out.u8(len);
    out.slice(packed.slice((len != 0).into()));
}

/// Leaves out the codes that would start with a marker.
fn code_of(index: usize) -> usize {
    index + index / usize::from(AS_QUESTION) * 2
}

/// A symbol's first eight bytes as a number.
fn word_of(symbol: &[u8]) -> u64 {
    symbol.iter().take(8).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Shifting the multiplier drops the bytes that are not hashed for free.
#[inline]
fn short_slot(word: u64) -> usize {
    ((word as u32).wrapping_mul(0x9E_3779 << (32 - 8 * SHORT)) >> (31 - SLOT_BITS)) as usize
}

#[inline]
fn long_slot(word: u64) -> usize {
    (word.wrapping_mul(0x9E_3779_B97F << (64 - 8 * LONG)) >> (64 - SLOT_BITS)) as usize
}
