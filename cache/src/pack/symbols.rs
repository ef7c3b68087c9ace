//! Compresses names as 12-bit codes for substrings of their wire form, in the manner of FSST.
//!
//! A name's last code stands for a symbol that ends in the root label or a pointer, so no length is
//! stored. A name that would not shrink is copied after a marker byte.

use std::hint::select_unpredictable;
use std::sync::LazyLock;

use pith_protocol::dns::{POINTER, spelled_len};

use super::bytes::{Reader, Writer};

const CODES: usize = 1 << 12;
/// Codes that start with this byte are left unused.
const VERBATIM: u8 = 0xFF;
/// Follows a name while it is matched. No trained symbol holds it.
const PAD: u8 = 0xFF;

/// The codes after the pointers and single bytes.
pub const MAX_SYMBOLS: usize = ((VERBATIM as usize) << 4) - 512;
pub const MAX_SYMBOL_LEN: usize = 15;

/// A symbol up to this long lies in its hash slot, so matching it takes one load.
const SHORT_LEN: usize = 6;
const SLOT_BITS: u32 = 13;

/// The trained symbols, one to a line, with bytes outside `!`..`~` escaped as `%XX`.
static BUILT_IN: LazyLock<Symbols> = LazyLock::new(|| {
    let lines = include_str!("symbols.txt").lines().filter(|line| !line.starts_with("# "));
    let symbols: Vec<Vec<u8>> =
        lines.map(|line| percent_encoding::percent_decode_str(line).collect()).collect();
    Symbols::new(&symbols)
});

/// A symbol table. It is public only so that the tool which trains one can try candidates.
pub struct Symbols {
    /// Each code's bytes, with their count in the last place.
    text: Box<[[u8; 16]; CODES]>,
    /// Codes below this end a name: the 256 near pointers come first.
    first_inner: usize,
    /// Code and length of the best symbol of one or two bytes, by those two bytes.
    pairs: Box<[u16; 1 << 16]>,
    /// Length, code and bytes of symbols of three bytes, and of longer short ones by their first four.
    short: Box<[u64; 1 << SLOT_BITS]>,
    /// Codes of the long symbols, by their first seven bytes.
    long: Box<[u16; 2 << SLOT_BITS]>,
}

impl Symbols {
    pub(crate) fn built_in() -> &'static Self {
        &BUILT_IN
    }

    /// Of two symbols with the same [`slot`](Self::slot), only one is ever used.
    pub fn new(symbols: &[Vec<u8>]) -> Self {
        assert!(symbols.len() <= MAX_SYMBOLS);
        let singles = (0..=255).map(|byte| vec![byte]);
        let (last, inner): (Vec<_>, Vec<_>) =
            singles.chain(symbols.iter().cloned()).partition(|symbol| symbol.ends_with(&[0]));
        let mut table = Self {
            text: bytemuck::zeroed_box(),
            first_inner: 256 + last.len(),
            pairs: bytemuck::zeroed_box(),
            short: bytemuck::zeroed_box(),
            long: bytemuck::zeroed_box(),
        };
        let pointers = (0..=255).map(|offset| vec![POINTER, offset]);
        let all: Vec<Vec<u8>> = pointers.chain(last).chain(inner).collect();
        let mut by_length: Vec<_> = all.iter().enumerate().collect();
        by_length.sort_by_key(|(_, symbol)| symbol.len());
        for (code, symbol) in by_length {
            table.text[code][..symbol.len()].copy_from_slice(symbol);
            table.text[code][MAX_SYMBOL_LEN] = symbol.len() as u8;
            let (word, choice) = (word_of(symbol), (code << 4 | symbol.len()) as u16);
            let inline = word | u64::from(choice) << 48;
            match symbol.len() {
                _ if code < 256 => {}
                1 => {
                    (0..256).for_each(|next| table.pairs[next << 8 | word as usize] = choice);
                    // An unused slot must still hold a true symbol.
                    if symbol[0] == PAD {
                        table.short.fill(inline);
                    }
                }
                2 => table.pairs[word as usize] = choice,
                3..=SHORT_LEN => table.short[Self::slot(symbol) - (1 << 16)] = inline,
                _ => table.long[long_slot(word)] = code as u16,
            }
        }
        table
    }

    /// Where the encoder looks for a symbol of two bytes or more.
    pub fn slot(symbol: &[u8]) -> usize {
        let word = word_of(symbol);
        match symbol.len() {
            ..=2 => word as usize,
            3..=SHORT_LEN => (1 << 16) + short_slot(word, symbol.len().min(4)),
            _ => (2 << 16) + long_slot(word),
        }
    }

    /// The lengths of the symbols that a name's labels are cut into.
    pub fn cut(&self, mut labels: &[u8]) -> Vec<usize> {
        let next = || {
            let mut window = [PAD; 16];
            let len = labels.len().min(16);
            window[..len].copy_from_slice(&labels[..len]);
            let (_, len) = self.best(&window);
            labels.split_off(..len).map(|_| len)
        };
        std::iter::from_fn(next).collect()
    }

    /// Packs a name as a message spells it. `scratch` is any memory.
    #[inline(always)]
    pub(crate) fn pack(
        &self,
        name: &[u8],
        ends_in_pointer: bool,
        scratch: &mut [u8; 288],
        out: &mut Writer<'_>,
    ) {
        let start = out.at;
        let labels = &name[..name.len() - 2 * usize::from(ends_in_pointer)];
        scratch[..labels.len()].copy_from_slice(labels);
        scratch[labels.len()..][..16].fill(PAD);

        let (mut at, mut count, mut last_codes, mut recent) = (0, 0, 0, 0);
        let mut emit = |code: usize| {
            recent = recent << 12 | code;
            let aligned = recent << (4 * (!count & 1));
            out.patch(start + count * 3 / 2, (aligned as u16).to_be_bytes());
            count += 1;
            last_codes += usize::from(code < self.first_inner);
        };
        while at < labels.len() {
            let (code, len) = self.best(scratch[at & 0xFF..][..16].try_into().expect("16 bytes"));
            emit(code);
            at += len;
        }
        if ends_in_pointer && name[labels.len()] == POINTER {
            emit(name[labels.len() + 1].into());
        }
        out.at += (count * 3).div_ceil(2);

        // A zero inside a label would end the name early, and a far pointer has no code.
        let is_far = ends_in_pointer && name[labels.len()] != POINTER;
        if last_codes != 1 || is_far || out.at - start > name.len() + 1 {
            out.at = start;
            out.u8(VERBATIM);
            out.slice(name);
        }
    }

    #[inline(always)]
    pub(crate) fn unpack(&self, packed: &mut Reader<'_>, out: &mut Writer<'_>) {
        if packed.0[0] == VERBATIM {
            std::hint::cold_path();
            packed.u8();
            return out.slice(packed.slice(spelled_len(packed.0)));
        }
        let mut copy = |code: usize| {
            let text = self.text[code];
            out.prefix(text, text[MAX_SYMBOL_LEN].into());
            code < self.first_inner
        };
        loop {
            let two_bytes = usize::from(packed.u16());
            if copy(two_bytes >> 4) || copy((two_bytes & 0xF) << 8 | usize::from(packed.u8())) {
                return;
            }
        }
    }

    /// The code and length of a long symbol that `window` starts with.
    #[inline(always)]
    fn best(&self, window: &[u8; 16]) -> (usize, usize) {
        let word = u64::from_le_bytes(*window.first_chunk().expect("8 of 16 bytes"));
        let code = usize::from(self.long[long_slot(word)]) % CODES;
        let text = self.text[code];
        let common =
            (u128::from_le_bytes(text) ^ u128::from_le_bytes(*window)).trailing_zeros() / 8;
        if (code != 0) & (common >= text[MAX_SYMBOL_LEN].into()) {
            return (code, text[MAX_SYMBOL_LEN].into());
        }
        let mut choice = u64::from(self.pairs[word as u16 as usize]);
        for key_len in [3, 4] {
            let slot = self.short[short_slot(word, key_len)];
            let matches = (word ^ slot).trailing_zeros() / 8 >= (slot >> 48) as u32 & 0xF;
            choice = select_unpredictable(matches, slot >> 48, choice);
        }
        (choice as usize >> 4, choice as usize & 0xF)
    }
}

/// A symbol's first eight bytes as a number.
fn word_of(symbol: &[u8]) -> u64 {
    symbol.iter().take(8).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

#[inline(always)]
fn short_slot(word: u64, key_len: usize) -> usize {
    spread(word, key_len, SLOT_BITS)
}

#[inline(always)]
fn long_slot(word: u64) -> usize {
    spread(word, SHORT_LEN + 1, SLOT_BITS + 1)
}

/// Hashes the first `len` bytes of `word`. Shifting the multiplier drops the others for free.
#[inline(always)]
fn spread(word: u64, len: usize, bits: u32) -> usize {
    let multiplier = (0x9E37_79B9_7F4A_7C15_u64 >> (64 - 8 * len) | 1) << (64 - 8 * len);
    (word.wrapping_mul(multiplier) >> (64 - bits)) as usize
}
