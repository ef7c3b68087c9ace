//! Turns runs back into records, each byte at its old offset.

use pith_protocol::dns::{CLASS_IN, Layout, POINTER, Record, Section, rtype};

use super::{
    COMMON_OPTS, HAS_OWNER, HAS_SHORT_OWNER, HAS_TTL, KIND_SHIFT, MAX_RUN, QUESTION_POINTER,
    Reader, Symbols, Writer, control, kind, pointer_to, soa,
};

/// What is left to unpack of an entry. A piece that is not shared is empty, and lies in `own`.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    pub own: Reader<'a>,
    pub shared_names: Reader<'a>,
    pub shared_soa: Reader<'a>,
}

impl Packed<'_> {
    /// Unpacks the question's name, or the next CNAME target.
    #[inline(always)]
    pub fn chain_name(&mut self, symbols: &Symbols, out: &mut Writer<'_>) {
        let is_own = self.shared_names.0.is_empty();
        let mut from = if is_own { self.own } else { self.shared_names };
        symbols.unpack(&mut from, out);
        (self.own, self.shared_names) =
            if is_own { (from, self.shared_names) } else { (self.own, from) };
    }

    /// `zone_at` is where the record's owner is spelled.
    #[inline]
    fn soa_data(&mut self, symbols: &Symbols, zone_at: u8, out: &mut Writer<'_>) {
        let is_own = self.shared_soa.0.is_empty();
        let mut from = if is_own { self.own } else { self.shared_soa };
        out.lend(|out| soa::unpack(symbols, &mut from, zone_at, out));
        (self.own, self.shared_soa) =
            if is_own { (from, self.shared_soa) } else { (self.own, from) };
    }
}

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
#[inline(always)]
pub fn unpack_records<'a>(
    symbols: &Symbols,
    mut packed: Packed<'a>,
    qtype: u16,
    ttls: Ttls,
    out: &mut Writer<'_>,
) -> ([u16; 3], &'a [u8]) {
    // Three counts in one register, the first section's lowest.
    let (mut counts, mut one_record) = (0_u64, 1_u64);
    let (mut class, mut owner, mut excess) = (CLASS_IN, QUESTION_POINTER, 0);
    while !packed.own.0.is_empty() {
        let first_byte = packed.own.u8();
        if first_byte >= control::EXTRA {
            match first_byte {
                control::EXTRA => break,
                control::NEXT_SECTION => one_record <<= 16,
                control::CLASS => class = packed.own.u16(),
                opt => {
                    out.array(COMMON_OPTS[usize::from(opt - control::OPT)]);
                    one_record = 1 << (16 * Section::Additional as u32);
                    counts += one_record;
                }
            }
            continue;
        }

        let (kind, mut count) = (first_byte >> KIND_SHIFT, usize::from(first_byte) % MAX_RUN + 1);
        if kind == kind::SOA {
            (count, one_record) = (1, 1 << (16 * Section::Authority as u32));
        }
        counts += one_record * count as u64;
        if first_byte & HAS_OWNER == 0 {
            out.array(owner);
        } else if kind == kind::SOA && first_byte & HAS_SHORT_OWNER != 0 {
            owner = [POINTER, packed.own.u8()];
            out.array(owner);
        } else {
            let start = out.at;
            symbols.unpack(&mut packed.own, out);
            owner = pointer_to(out.since(start), start);
        }
        let mut ttl = ttls.base;
        if first_byte & HAS_TTL != 0 {
            excess = Some(packed.own.varint()).filter(|&new| new != 0).unwrap_or(excess);
            ttl = ttl.wrapping_add(excess * u32::from(ttls.is_fresh));
        }
        let fixed = |rtype: u16| {
            (u64::from(rtype) << 48 | u64::from(class) << 32 | u64::from(ttl)).to_be_bytes()
        };

        // Each record is written with the next one's owner, and the last owner is taken back.
        let are_neighbours = kind == kind::NEIGHBOURS;
        if (kind == kind::A) | (are_neighbours & (qtype == rtype::A)) {
            addresses::<2>(&mut packed.own, count, are_neighbours, fixed(rtype::A), owner, out);
        } else if kind == kind::CNAME {
            for _ in 0..count {
                out.prefix(fixed(rtype::CNAME), Record::FIXED_LEN);
                let start = out.at;
                packed.chain_name(symbols, out);
                out.patch(start - 2, ((out.at - start) as u16).to_be_bytes());
                owner = pointer_to(out.since(start), start);
                out.array(owner);
            }
        } else if (kind == kind::AAAA) | are_neighbours {
            addresses::<8>(&mut packed.own, count, are_neighbours, fixed(rtype::AAAA), owner, out);
        } else {
            let rtype = match kind {
                kind::SOA => rtype::SOA,
                kind::ASKED => qtype,
                _ => packed.own.varint() as u16,
            };
            for _ in 0..count {
                out.prefix(fixed(rtype), Record::FIXED_LEN);
                let start = out.at;
                match kind {
                    kind::SOA => packed.soa_data(symbols, owner[1], out),
                    _ => other_data(symbols, rtype, class, &mut packed.own, out),
                }
                out.patch(start - 2, ((out.at - start) as u16).to_be_bytes());
                out.array(owner);
            }
        }
        out.at -= owner.len();
    }
    ([0, 16, 32].map(|shift| (counts >> shift) as u16), packed.own.0)
}

/// Writes a run of addresses of two `HALF`s, each after its type, class and TTL.
#[inline(always)]
fn addresses<const HALF: usize>(
    packed: &mut Reader<'_>,
    count: usize,
    are_neighbours: bool,
    fixed: [u8; 8],
    owner: [u8; 2],
    out: &mut Writer<'_>,
) {
    let mut record = |first_half: [u8; HALF], second_half: [u8; HALF]| {
        let room = out.room::<32>();
        room[..8].copy_from_slice(&fixed);
        room[8..Record::FIXED_LEN].copy_from_slice(&(2 * HALF as u16).to_be_bytes());
        let data = &mut room[Record::FIXED_LEN..];
        data[..HALF].copy_from_slice(&first_half);
        data[HALF..][..HALF].copy_from_slice(&second_half);
        data[2 * HALF..][..2].copy_from_slice(&owner);
        out.at += Record::FIXED_LEN + 2 * HALF + owner.len();
    };
    if are_neighbours {
        let first_half = packed.array();
        packed.slice(HALF * count).as_chunks().0.iter().for_each(|&half| record(first_half, half));
    } else {
        let addresses = packed.slice(2 * HALF * count).as_chunks().0.as_chunks().0;
        addresses.iter().for_each(|&[first_half, second_half]| record(first_half, second_half));
    }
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
    let len = layout.suffix.unwrap_or_else(|| packed.varint() as usize);
    out.slice(packed.slice(len));
}
