//! Compresses names as 12-bit codes for substrings of their wire form, in the manner of FSST.
//!
//! A name's last code stands for a symbol that ends in the root label or a pointer, so no length is
//! stored. A name that would not shrink is copied after a marker byte. Another marker says that a
//! name starts as the question does, as the names of content networks often do.

use std::hint::select_unpredictable;
use std::sync::LazyLock;

use bytemuck::Zeroable;
use pith_protocol::dns::{Header, POINTER};

use super::bytes::{Reader, Writer};

const CODES: usize = 1 << 12;
/// No code starts with one of these bytes.
const VERBATIM: u8 = 0xFF;
const AS_QUESTION: u8 = 0xFE;

/// The codes after the pointers and single bytes.
pub const MAX_SYMBOLS: usize = ((AS_QUESTION as usize) << 4) - 512;
pub const MAX_SYMBOL_LEN: usize = 8;

const SLOT_BITS: u32 = 12;
/// The shortest symbol of each hash table, which is also how many bytes it hashes.
const SHORT: usize = 3;
const LONG: usize = 5;

/// A name and the bytes after it, which may be anything.
pub type Window = [u8; 256 + MAX_SYMBOL_LEN];

/// All that the encoder needs of a candidate, so that each step waits for memory only once. The
/// *choice* is its code and length. `unused` counts the top bits of `word` that it does not fill.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(8))]
struct ShortSlot {
    word: u32,
    choice_and_unused: u32,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(16))]
struct LongSlot {
    word: u64,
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
pub struct Symbols {
    words: [u64; CODES],
    lengths: [u8; CODES],
    /// Codes below this end a name.
    first_inner: usize,
    /// The choice of the best symbol of one or two bytes.
    pairs: [u16; 1 << 16],
    short: [ShortSlot; 2 << SLOT_BITS],
    long: [LongSlot; 1 << SLOT_BITS],
}

impl Symbols {
    pub(crate) fn built_in() -> &'static Self {
        &BUILT_IN
    }

    /// Of two symbols with the same [`slot`](Self::slot), only one is ever used.
    pub fn new(symbols: &[Vec<u8>]) -> Box<Self> {
        assert!(symbols.len() <= MAX_SYMBOLS);
        let pointers = (0..=255).map(|offset| vec![POINTER, offset]);
        let singles = (0..=255).map(|byte| vec![byte]);
        let mut all: Vec<_> = singles.chain(pointers).chain(symbols.iter().cloned()).collect();
        let is_last = |symbol: &[u8]| matches!(symbol, [.., 0] | [POINTER, _]);
        all.sort_by_key(|symbol| !is_last(symbol));

        let mut table: Box<Self> = bytemuck::zeroed_box();
        table.first_inner = all.partition_point(|symbol| is_last(symbol));
        let mut by_length: Vec<_> = all.iter().enumerate().collect();
        by_length.sort_by_key(|(_, symbol)| symbol.len());
        for (code, symbol) in by_length {
            let (word, len) = (word_of(symbol), symbol.len());
            (table.words[code], table.lengths[code]) = (word, len as u8);
            let choice = (code << 4 | len) as u16;
            let beside_choice = |unused: usize| u32::from(choice) | (8 * unused as u32) << 16;
            let short =
                ShortSlot { word: word as u32, choice_and_unused: beside_choice(4 - len.min(4)) };
            let long = LongSlot { word, choice_and_unused: beside_choice(8 - len) };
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
            let (_, len) =
                self.best(word_of(labels) | u64::MAX.unbounded_shl(8 * labels.len() as u32));
            labels.split_off(..len).map(|_| len)
        };
        std::iter::from_fn(next).collect()
    }

    /// Packs the name of `len` bytes that `window` starts with, and returns where `out` ends. Its
    /// first `shared` bytes are those of the question.
    #[inline(never)]
    pub(crate) fn pack(
        &self,
        window: &Window,
        len: usize,
        shared: usize,
        mut out: Writer<'_>,
    ) -> usize {
        let start = out.at;
        out.prefix([AS_QUESTION, shared as u8], 2 * usize::from(shared > 0));
        let mut at = shared;
        let mut next_code = || {
            let (code, size) = self.best(u64::from_le_bytes(
                *window[at % 256..].first_chunk().expect("there is slack"),
            ));
            at += size;
            (code, (code < self.first_inner) | (at >= len))
        };
        let last = loop {
            let (first, is_done) = next_code();
            out.u16((first << 4) as u16);
            if is_done {
                break first;
            }
            let (second, is_done) = next_code();
            out.patch(out.at - 1, ((first << 12 | second) as u16).to_be_bytes());
            out.at += 1;
            if is_done {
                break second;
            }
        };
        // Odd bytes in a label can end the codes early, and a far pointer does not end them.
        if last >= self.first_inner || at != len || out.at - start > len + 1 {
            out.at = start;
            out.u8(VERBATIM);
            out.slice(&window[..len]);
        }
        out.at
    }

    #[inline(always)]
    pub(crate) fn unpack(&self, packed: &mut Reader<'_>, out: &mut Writer<'_>) {
        let mut two_bytes = usize::from(packed.u16());
        if two_bytes >> 8 >= AS_QUESTION.into() {
            if two_bytes >> 8 == VERBATIM.into() {
                std::hint::cold_path();
                return unpack_verbatim(two_bytes as u8, packed, out);
            }
            out.repeat(Header::LEN, two_bytes & 0xFF);
            two_bytes = packed.u16().into();
        }
        let mut copy = |code: usize| {
            out.prefix(self.words[code].to_le_bytes(), self.lengths[code].into());
            code < self.first_inner
        };
        while !copy(two_bytes >> 4) && !copy((two_bytes & 0xF) << 8 | usize::from(packed.u8())) {
            two_bytes = packed.u16().into();
        }
    }

    /// The code and length of a long symbol that `word` starts with.
    #[inline(always)]
    fn best(&self, word: u64) -> (usize, usize) {
        let (short, long) = (self.short[short_slot(word)], self.long[long_slot(word)]);
        let is_short = (word as u32 ^ short.word).wrapping_shl(short.choice_and_unused >> 16) == 0;
        let is_long = (word ^ long.word).wrapping_shl(long.choice_and_unused >> 16) == 0;
        let pair = self.pairs[word as u16 as usize].into();
        let choice = select_unpredictable(is_short, short.choice_and_unused, pair);
        let choice = select_unpredictable(is_long, long.choice_and_unused, choice) as usize;
        (choice >> 4 & (CODES - 1), choice & 0xF)
    }
}

/// Copies a name whose first byte has been read.
#[inline(always)]
fn unpack_verbatim(mut len: u8, packed: &mut Reader<'_>, out: &mut Writer<'_>) {
    while (1..POINTER).contains(&len) {
        out.u8(len);
        out.slice(packed.slice(len.into()));
        len = packed.u8();
    }
    out.u8(len);
    out.slice(packed.slice((len != 0).into()));
}

/// A symbol's first eight bytes as a number.
fn word_of(symbol: &[u8]) -> u64 {
    symbol.iter().take(8).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

#[inline(always)]
fn short_slot(word: u64) -> usize {
    spread(word, SHORT, SLOT_BITS + 1)
}

#[inline(always)]
fn long_slot(word: u64) -> usize {
    spread(word, LONG, SLOT_BITS)
}

/// Hashes the first `len` bytes of `word`. Shifting the multiplier drops the others for free.
#[inline(always)]
fn spread(word: u64, len: usize, bits: u32) -> usize {
    let multiplier = (0x9E37_79B9_7F4A_7C15_u64 >> (64 - 8 * len) | 1) << (64 - 8 * len);
    (word.wrapping_mul(multiplier) >> (64 - bits)) as usize
}
