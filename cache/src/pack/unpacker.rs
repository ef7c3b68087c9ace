//! Turns runs back into records, each byte at its old offset.

use pith_protocol::dns::{CLASS_IN, Layout, Section, rtype};

use super::{
    COMMON_OPTS, HAS_OWNER, HAS_TTL, MAX_RUN, QUESTION_POINTER, Reader, Symbols, Writer, control,
    kind, pointer_to,
};

/// The TTLs to write.
#[derive(Clone, Copy)]
pub struct Ttls {
    pub base: u32,
    /// Whether each record's excess is added, or all get the base.
    pub add_excess: bool,
}

/// Appends the records to a message whose question `out` has just written. Returns how many each
/// section has, and the extra bytes that were packed after them.
#[inline(always)]
pub fn unpack_records<'a>(
    symbols: &Symbols,
    mut packed: Reader<'a>,
    qtype: u16,
    ttls: Ttls,
    out: &mut Writer<'_>,
) -> ([u16; 3], &'a [u8]) {
    // Three counts in one register, the first section's lowest.
    let (mut counts, mut one_record) = (0_u64, 1_u64);
    let (mut class, mut owner) = (CLASS_IN, QUESTION_POINTER);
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

        let mut left = usize::from(first_byte) % MAX_RUN;
        counts += one_record * (left as u64 + 1);
        if first_byte & HAS_OWNER == 0 {
            out.array(owner);
        } else {
            let start = out.at;
            symbols.unpack(&mut packed, out);
            owner = pointer_to(out.since(start), start);
        }
        let excess = if first_byte & HAS_TTL == 0 { 0 } else { packed.varint() };
        let ttl = ttls.base.wrapping_add(excess * u32::from(ttls.add_excess));
        let kind = first_byte >> 5;
        let rtype = match kind {
            kind::OTHER => packed.varint() as u16,
            _ => [rtype::A, rtype::AAAA, rtype::CNAME, rtype::SOA, qtype, rtype::RRSIG]
                [usize::from(kind)],
        };
        let fixed =
            (u64::from(rtype) << 48 | u64::from(class) << 32 | u64::from(ttl)).to_be_bytes();

        // Writes each record's data with `$data`, and what stands between them.
        macro_rules! run {
            ($data:block) => {
                loop {
                    out.array(fixed);
                    $data
                    if left == 0 {
                        break;
                    }
                    left -= 1;
                    out.array(owner);
                }
            };
        }
        match kind {
            kind::A => run!({
                out.u16(4);
                out.array::<4>(packed.array());
            }),
            kind::AAAA => run!({
                out.u16(16);
                out.array::<16>(packed.array());
            }),
            _ => run!({
                out.at += 2;
                let start = out.at;
                if kind == kind::CNAME {
                    symbols.unpack(&mut packed, out);
                    owner = pointer_to(out.since(start), start);
                } else {
                    other_data(symbols, rtype, class, &mut packed, out);
                }
                out.patch(start - 2, ((out.at - start) as u16).to_be_bytes());
            }),
        }
    }
    ([0, 16, 32].map(|shift| (counts >> shift) as u16), packed.0)
}

#[inline(always)]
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
