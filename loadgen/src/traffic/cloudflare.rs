//! The mix of Cloudflare's cache benchmark: 56% A, 25% AAAA and 19% TXT, of 1 to 4 records.
//!
//! The rest is assumed: names of 24 bytes on average, TXT data of 64 to 224 printable bytes, and
//! TTLs long enough to outlast a benchmark.

use pith_protocol::dns::{Builder, Flags, Question, Section, rtype};
use rand::RngExt;

use super::Rng;
use super::names::{Spelling, shuffle, significant};

const TTLS: [u32; 6] = [600, 900, 1800, 3600, 14_400, 86_400];

pub(super) fn write(number: u64, seed: u64, out: &mut Vec<u8>) {
    let rng = &mut super::draws(number, seed);
    let mut spelling = Spelling::new();
    if number >> 32 != 0 {
        spelling.words(significant(&(number >> 32).to_le_bytes()));
    }
    let shuffled = shuffle(number, 32, seed);
    let name = spelling.words(&shuffled.to_le_bytes()[2..4]).zone(shuffled as u16).name();

    let qtype = match rng.random_range(0..100) {
        0..56 => rtype::A,
        56..81 => rtype::AAAA,
        _ => rtype::TXT,
    };
    let ttl = TTLS[rng.random_range(0..TTLS.len())];
    let mut builder = Builder::new(out, 0, Flags::RESPONSE, Question::new(name, qtype));
    let mut buffer = [0; 256];
    for _ in 0..rng.random_range(1..=4) {
        let data = match qtype {
            rtype::A => random_bytes(rng, &mut buffer[..4]),
            rtype::AAAA => random_bytes(rng, &mut buffer[..16]),
            _ => random_text(rng.random_range(64..=224), rng, &mut buffer),
        };
        builder.record(Section::Answer, name, qtype, ttl, data);
    }
    builder.finish().expect("four records fit");
}

fn random_bytes<'a>(rng: &mut Rng, buffer: &'a mut [u8]) -> &'a [u8] {
    rng.fill(buffer);
    buffer
}

/// A character string of `len` printable bytes.
pub(super) fn random_text<'a>(len: u8, rng: &mut Rng, buffer: &'a mut [u8]) -> &'a [u8] {
    let string = &mut buffer[..=usize::from(len)];
    rng.fill(string);
    for byte in string.iter_mut() {
        *byte = b' ' + ((u16::from(*byte) * 95) >> 8) as u8;
    }
    string[0] = len;
    string
}
