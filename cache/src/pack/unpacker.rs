//! Turns runs back into records, each byte at its old offset.

use pith_protocol::dns::{CLASS_IN, Layout, Record, Section, rtype};

use super::{
    COMMON_OPTS, HAS_OWNER, HAS_TTL, MAX_RUN, QUESTION_POINTER, Reader, Symbols, Writer, control,
    kind, pointer_to,
};

/// The TTLs to write.
#[derive(Clone, Copy)]
pub struct Ttls {
    base: u32,
    pub is_fresh: bool,
}

impl Ttls {
    /// The smallest TTL is `base`, and the others exceed it by as much as when they were packed.
    #[inline]
    pub fn fresh(base: u32) -> Self {
        Self { base, is_fresh: true }
    }

    /// Every TTL is `ttl`.
    pub fn stale(ttl: u32) -> Self {
        Self { base: ttl, is_fresh: false }
    }
}

/// Appends the records to a message whose question `out` has just written. Returns how many each
/// section has, and the extra bytes that were packed after them.
#[inline]
pub fn unpack_records<'a>(
    symbols: &Symbols,
    mut packed: Reader<'a>,
    qtype: u16,
    ttls: Ttls,
    out: &mut Writer<'_>,
) -> ([u16; 3], &'a [u8]) {
    // Three counts in one register, the first section's lowest.
    let (mut counts, mut one_record) = (0_u64, 1_u64);
    let (mut class, mut owner, mut excess) = (CLASS_IN, QUESTION_POINTER, 0);
    while !packed.0.is_empty() {
        let first_byte = packed.u8();
        if first_byte >= control::EXTRA {
            match first_byte {
                control::EXTRA => break,
                control::NEXT_SECTION => one_record <<= 16,
                control::CLASS => class = packed.u16(),
                opt => {
                    out.array(COMMON_OPTS[usize::from(opt - control::OPT)]);
                    one_record = 1 << (16 * Section::Additional as u32);
                    counts += one_record;
                }
            }
            continue;
        }

        let count = usize::from(first_byte) % MAX_RUN + 1;
        counts += one_record * count as u64;
        if first_byte & HAS_OWNER == 0 {
            out.array(owner);
        } else {
            let start = out.at;
            symbols.unpack(&mut packed, out);
            owner = pointer_to(out.since(start), start);
        }
        let mut ttl = ttls.base;
        if first_byte & HAS_TTL != 0 {
            excess = Some(packed.varint()).filter(|&new| new != 0).unwrap_or(excess);
            ttl = ttl.wrapping_add(excess * u32::from(ttls.is_fresh));
        }
        let fixed = |rtype: u16| {
            (u64::from(rtype) << 48 | u64::from(class) << 32 | u64::from(ttl)).to_be_bytes()
        };

        // Each record is written with the next one's owner, and the last owner is taken back.
        let kind = first_byte >> 5;
        if kind == kind::A {
            for &address in packed.slice(4 * count).as_chunks::<4>().0 {
                out.array(fixed(rtype::A));
                out.u16(4);
                out.array(address);
                out.array(owner);
            }
        } else if kind == kind::CNAME {
            for _ in 0..count {
                out.prefix(fixed(rtype::CNAME), Record::FIXED_LEN);
                let start = out.at;
                symbols.unpack(&mut packed, out);
                out.patch(start - 2, ((out.at - start) as u16).to_be_bytes());
                owner = pointer_to(out.since(start), start);
                out.array(owner);
            }
        } else if kind == kind::AAAA {
            for &address in packed.slice(16 * count).as_chunks::<16>().0 {
                out.array(fixed(rtype::AAAA));
                out.u16(16);
                out.array(address);
                out.array(owner);
            }
        } else {
            let rtype = match kind {
                kind::SOA => rtype::SOA,
                kind::NS => rtype::NS,
                kind::ASKED => qtype,
                _ => packed.varint() as u16,
            };
            for _ in 0..count {
                out.prefix(fixed(rtype), Record::FIXED_LEN);
                let start = out.at;
                other_data(symbols, rtype, class, &mut packed, out);
                out.patch(start - 2, ((out.at - start) as u16).to_be_bytes());
                out.array(owner);
            }
        }
        out.at -= owner.len();
    }
    ([0, 16, 32].map(|shift| (counts >> shift) as u16), packed.0)
}

#[inline]
fn other_data(
    symbols: &Symbols,
    rtype: u16,
    class: u16,
    packed: &mut Reader<'_>,
    out: &mut Writer<'_>,
) {
    let layout = Layout::of(rtype, class, packed.0);
    if layout.prefix > 0 {
        out.slice(packed.slice(layout.prefix));
    }
    for _ in 0..layout.names {
        symbols.unpack(packed, out);
    }
    if rtype == rtype::SOA {
        out.u32(packed.u32());
        return (0..4).for_each(|_| out.u32(packed.varint()));
    }
    let len = layout.suffix.unwrap_or_else(|| packed.varint() as usize);
    out.slice(packed.slice(len));
}
