//! Spells numbers as word-like names.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use pith_protocol::dns::Name;
use rand::RngExt;

use super::Rng;

/// One word for each byte. None starts another, so a run of them can be read in only one way.
static WORDS: LazyLock<[&str; 256]> = LazyLock::new(|| {
    let words: Vec<_> = include_str!("words.txt").split_whitespace().collect();
    words.try_into().expect("the list has 256 words")
});

const TOP_LEVEL: [&str; 16] = [
    "com", "com", "com", "com", "com", "com", "com", "com", "com", "net", "net", "org", "org",
    "io", "de", "uk",
];

/// A syllable is one of each. A run of syllables can be read in only one way.
const CONSONANTS: &[u8; 16] = b"bcdfghklmnprstvw";
const VOWELS: [&str; 8] = ["a", "e", "i", "o", "u", "y", "ar", "en"];

/// A name being written, from its first label to its last.
pub(super) struct Spelling {
    bytes: [u8; Name::MAX_LEN],
    len: usize,
}

impl Spelling {
    pub fn new() -> Self {
        Self { bytes: [0; Name::MAX_LEN], len: 0 }
    }

    pub fn label(&mut self, text: &str) -> &mut Self {
        self.joined([text.as_bytes()])
    }

    /// One label, with a word for each byte.
    pub fn words(&mut self, bytes: &[u8]) -> &mut Self {
        self.joined(bytes.iter().map(|&byte| WORDS[usize::from(byte)].as_bytes()))
    }

    /// One label: the last `count` digits of `number`, in a base of at most 36.
    pub fn digits(&mut self, number: u64, base: u64, count: u32) -> &mut Self {
        let digit = |place| (number / base.pow(place) % base) as usize;
        let alphabet = b"0123456789abcdefghijklmnopqrstuvwxyz";
        self.joined((0..count).rev().map(digit).map(|digit| &alphabet[digit..=digit]))
    }

    /// One label of random letters and digits, as machines name their hosts.
    pub fn token(&mut self, lengths: RangeInclusive<u32>, rng: &mut Rng) -> &mut Self {
        let alphabet = b"0123456789abcdef0123456789-eprst";
        let letters = (0..rng.random_range(lengths)).map(|place| {
            let at = rng.random_range(0..if place == 0 { 16 } else { alphabet.len() });
            &alphabet[at..=at]
        });
        self.joined(letters)
    }

    /// All labels of `name`, in lower case.
    pub fn labels_of(&mut self, name: Name<'_>) -> &mut Self {
        let labels = &name.as_bytes()[..name.as_bytes().len() - 1];
        let room = &mut self.bytes[self.len..][..labels.len()];
        room.copy_from_slice(labels);
        room.make_ascii_lowercase();
        self.len += labels.len();
        self
    }

    /// The two labels of a domain that no other `number` has: a word and two or more syllables.
    pub fn domain(&mut self, number: u64, seed: u64) -> &mut Self {
        const SHUFFLED_BITS: u32 = 22;
        let code = number >> SHUFFLED_BITS << SHUFFLED_BITS | shuffle(number, SHUFFLED_BITS, seed);
        let count = (u64::BITS - (code >> 8).leading_zeros()).div_ceil(7).max(2);
        let syllables = (0..count).map(|place| (code >> (8 + 7 * place)) as usize);
        let syllables = syllables.flat_map(|bits| {
            [&CONSONANTS[bits % 16..][..1], VOWELS[bits / 16 % VOWELS.len()].as_bytes()]
        });
        self.joined([WORDS[usize::from(code as u8)].as_bytes()].into_iter().chain(syllables))
            .label(TOP_LEVEL[shuffle(code, 32, 0) as usize % TOP_LEVEL.len()])
    }

    /// The two labels of one of 65,536 zones.
    pub fn zone(&mut self, zone: u16) -> &mut Self {
        let [first, second] = zone.to_be_bytes();
        self.words(&[first, second]).label(TOP_LEVEL[usize::from(first ^ second) % TOP_LEVEL.len()])
    }

    pub fn name(&self) -> Name<'_> {
        Name::new(&self.bytes[..=self.len]).expect("labels are short and not empty")
    }

    fn joined<'a>(&mut self, parts: impl IntoIterator<Item = &'a [u8]>) -> &mut Self {
        let start = self.len;
        self.len += 1;
        for part in parts {
            self.bytes[self.len..][..part.len()].copy_from_slice(part);
            self.len += part.len();
        }
        self.bytes[start] = (self.len - start - 1) as u8;
        self
    }
}

/// A seeded permutation of the numbers of `bits` bits. Higher bits of `number` are ignored.
pub(super) fn shuffle(number: u64, bits: u32, seed: u64) -> u64 {
    let mask = u64::MAX >> (64 - bits);
    (0..3).fold(number, |number, _| {
        let product = number.wrapping_add(seed).wrapping_mul(0xBF58_476D_1CE4_E5B9) & mask;
        product ^ product >> (bits / 2)
    })
}

/// The bytes of `number` up to its highest that is not zero.
pub(super) fn significant(number: &[u8; 8]) -> &[u8] {
    &number[..8 - u64::from_le_bytes(*number).leading_zeros() as usize / 8]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_word_starts_another() {
        for (at, word) in WORDS.iter().enumerate() {
            let clash = WORDS.iter().enumerate().find(|&(i, w)| i != at && w.starts_with(word));
            assert_eq!(clash, None, "{word}");
        }
    }
}
