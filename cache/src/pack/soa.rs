//! Packs the data of an SOA record so that it is the same in every answer from its zone.
//!
//! ```text
//! +--------+-------------+--------+---------+
//! | serial | four timers | server | mailbox |
//! +--------+-------------+--------+---------+
//! ```
//!
//! The two names often end in a pointer, whose target depends on the length of the question. So a
//! pointer is stored as its distance from the zone's own name.

use pith_protocol::dns::POINTER;

use super::{Reader, Symbols, Writer};

/// The serial and the timers.
pub const NUMBERS_LEN: usize = 20;

/// Timers are nearly always a multiple of this. Any other has a 0 before it.
const ROUND: u32 = 100;

pub fn pack_numbers(mut numbers: Reader<'_>, out: &mut Writer<'_>) {
    out.u32(numbers.u32());
    for timer in [(); 4].map(|()| numbers.u32()) {
        let is_round = timer > 0 && timer.is_multiple_of(ROUND);
        out.prefix([0], (!is_round).into());
        out.varint(if is_round { timer / ROUND } else { timer });
    }
}

/// Returns where the data ends. `zone_at` is where the record's owner is spelled.
#[inline(never)]
pub fn unpack(symbols: &Symbols, from: &mut Reader<'_>, zone_at: u8, mut out: Writer<'_>) -> usize {
    let mut packed = *from;
    let mut numbers = [packed.array::<4>(); 5];
    for timer in &mut numbers[1..] {
        let rounds = packed.varint();
        *timer = if rounds == 0 { packed.varint() } else { rounds * ROUND }.to_be_bytes();
    }
    for _ in 0..2 {
        let start = out.at;
        symbols.unpack(&mut packed, &mut out);
        shift_pointer(out.since_mut(start), zone_at);
    }
    out.array::<NUMBERS_LEN>(bytemuck::cast(numbers));
    *from = packed;
    out.at
}

/// Adds `distance` to the name's pointer, if it ends in one that leads to the first 256 bytes.
#[inline]
pub fn shift_pointer(name: &mut [u8], distance: u8) {
    let mut at = 0;
    while let len @ 1..POINTER = name[at] {
        at += 1 + usize::from(len);
    }
    if name[at] == POINTER {
        name[at + 1] = name[at + 1].wrapping_add(distance);
    }
}
