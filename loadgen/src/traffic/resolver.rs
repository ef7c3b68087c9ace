//! Answers shaped like a recursive resolver's.
//!
//! Each constant says whether it was measured, on 17,418 answers of a browser crawl, or assumed.

use pith_protocol::Key;
use pith_protocol::dns::{Builder, Edns, Flags, Name, Question, Section, rcode, rtype};
use rand::{RngExt, SeedableRng};

use super::Rng;
use super::cloudflare::random_text;
use super::names::{Spelling, shuffle, significant};

/// Values, each with its share in thousandths.
type Shares<T> = &'static [(T, u32)];

/// Assumed.
const TYPES: Shares<u16> = &[
    (rtype::A, 560),
    (rtype::AAAA, 240),
    (rtype::HTTPS, 110),
    (rtype::PTR, 50),
    (rtype::TXT, 25),
    (rtype::MX, 15),
];
/// Assumed.
const NXDOMAIN_SHARE: f64 = 0.08;
/// Assumed: the share of AAAA and HTTPS questions whose name has no such record.
const NODATA_SHARE: f64 = 0.35;
/// Assumed: the share of entries that are signed, and asked for with DO.
const SIGNED_SHARE: f64 = 0.05;
/// Assumed.
const NEGATIVE_TTLS: [u32; 5] = [60, 300, 900, 1800, 3600];

/// Measured.
const CHAIN_LENGTHS: Shares<usize> = &[(0, 508), (1, 298), (2, 141), (3, 42), (4, 11)];
/// Measured.
const ADDRESS_COUNTS: Shares<usize> =
    &[(1, 599), (2, 191), (3, 35), (4, 100), (5, 14), (6, 11), (8, 31), (10, 7), (15, 12)];
/// Measured: the middle of each twentieth of CNAME records.
const CNAME_TTLS: [u32; 20] = [
    16, 49, 59, 103, 149, 229, 293, 299, 299, 299, 599, 599, 745, 1435, 2483, 3516, 4671, 14_751,
    20_971, 21_599,
];
/// Measured, on addresses at the end of a chain.
const CHAINED_TTLS: [u32; 20] =
    [8, 19, 19, 29, 29, 55, 59, 59, 59, 59, 94, 119, 196, 299, 299, 299, 472, 733, 1580, 4894];
/// Measured, on addresses without a chain.
const DIRECT_TTLS: [u32; 20] = [
    9, 29, 59, 59, 59, 77, 143, 207, 275, 299, 299, 299, 407, 599, 693, 1221, 2167, 3599, 6265,
    21_599,
];
/// Fitted to the measured mean name of 21.3 bytes.
const DEEP_NAME_SHARE: f64 = 0.3;

/// Assumed: how many zones the chains lead into.
const DELIVERY_ZONES: u16 = 64;
const FLOODED_ZONE: u16 = 0x5EED;

pub(super) fn write(number: u64, seed: u64, rng: &mut Rng, out: &mut Vec<u8>) {
    let mut qtype = pick(TYPES, rng);
    if qtype == rtype::PTR && number >> 32 != 0 {
        qtype = rtype::A;
    }
    let mut spelling = Spelling::new();
    if qtype == rtype::PTR {
        for byte in (shuffle(number, 32, seed) as u32).to_be_bytes() {
            spelling.digits(byte.into(), 10, byte.max(1).ilog10() + 1);
        }
        spelling.label("in-addr").label("arpa");
    } else {
        if rng.random_bool(DEEP_NAME_SHARE) {
            spelling.words(&[rng.random()]);
        }
        // The low 16 bits choose the zone, and the others a host in it.
        let zone = shuffle(number, 16, seed) as u16;
        match number >> 16 {
            0 => spelling.label("www"),
            // No bytes at all would be an empty label.
            host => spelling
                .words(significant(&(host ^ u64::from(zone & 0xFF)).to_le_bytes()).max(&[0])),
        };
        spelling.zone(zone);
    }
    let key = Key { dnssec_ok: rng.random_bool(SIGNED_SHARE), ..Key::new(spelling.name(), qtype) };
    answer(&key, rng, out);
}

pub(super) fn write_flood(number: u64, seed: u64, out: &mut Vec<u8>) {
    let mut spelling = Spelling::new();
    let name = spelling.digits(shuffle(number, 56, seed), 36, 11).zone(FLOODED_ZONE).name();
    let flags = Flags::RESPONSE.with_rcode(rcode::NXDOMAIN);
    let mut builder = Builder::new(out, 0, flags, Question::new(name, rtype::A));
    builder.record(
        Section::Authority,
        zone_of(name),
        rtype::SOA,
        900,
        soa(zone_of(name), 900, &mut [0; 256]),
    );
    builder.finish().expect("one record fits");
}

/// Appends a plausible response to `key`. The same key always gets the same one.
pub fn synthesize(key: &Key<'_>, out: &mut Vec<u8>) {
    let name = key.question.name.with_lowercase(xxhash_rust::xxh3::xxh3_64);
    answer(key, &mut Rng::seed_from_u64(name ^ u64::from(key.question.qtype)), out);
}

fn answer(key: &Key<'_>, rng: &mut Rng, out: &mut Vec<u8>) {
    let Question { name, qtype, qclass } = key.question;
    let is_web = matches!(qtype, rtype::A | rtype::AAAA | rtype::HTTPS);
    let is_modelled = TYPES.iter().any(|&(known, _)| known == qtype) && qclass == 1;
    let nxdomain = rng.random_bool(NXDOMAIN_SHARE);
    let nodata = !is_modelled || (is_web && qtype != rtype::A && rng.random_bool(NODATA_SHARE));

    let flags = Flags::RESPONSE
        .with(Flags::AD, key.dnssec_ok)
        .with(Flags::CD, key.checking_disabled)
        .with_rcode(if nxdomain { rcode::NXDOMAIN } else { rcode::NOERROR });
    let builder = Builder::new(out, 0, flags, key.question);
    let mut answer = Answer { builder, rng, signed: key.dnssec_ok };

    let links = if is_web && !nxdomain { pick(CHAIN_LENGTHS, answer.rng) } else { 0 };
    let mut owner = name.to_buf();
    for _ in 0..links {
        let (target, ttl) = (answer.delivery_host(), answer.one_of(&CNAME_TTLS));
        let data = target.name().as_bytes();
        answer.builder.record(Section::Answer, owner.as_name(), rtype::CNAME, ttl, data);
        answer.sign(Section::Answer, owner.as_name(), rtype::CNAME, ttl);
        owner = target.name().to_buf();
    }
    if nxdomain || nodata {
        answer.deny(owner.as_name());
    } else {
        let ttl = answer.one_of(if links > 0 { &CHAINED_TTLS } else { &DIRECT_TTLS });
        answer.records(owner.as_name(), qtype, ttl);
    }
    if key.dnssec_ok {
        answer.builder.edns(&Edns::new(true, &[]));
    }
    answer.builder.finish().expect("a few dozen records fit");
}

struct Answer<'a> {
    builder: Builder<'a>,
    rng: &'a mut Rng,
    signed: bool,
}

impl Answer<'_> {
    fn records(&mut self, owner: Name<'_>, qtype: u16, ttl: u32) {
        let count = match qtype {
            rtype::A | rtype::AAAA => pick(ADDRESS_COUNTS, self.rng),
            rtype::MX | rtype::TXT => self.rng.random_range(1..=4),
            _ => 1,
        };
        let buffer = &mut [0; 256];
        for preference in 1..=count as u8 {
            let address: [u8; 16] = self.rng.random();
            let data = match qtype {
                rtype::A => concat(&[&address[..4]], buffer),
                rtype::AAAA => concat(&[&address], buffer),
                rtype::TXT => random_text(self.rng.random_range(20..=100), self.rng, buffer),
                rtype::MX => {
                    concat(&[&[0, 10 * preference], self.delivery_host().name().as_bytes()], buffer)
                }
                rtype::PTR => concat(&[self.delivery_host().name().as_bytes()], buffer),
                // Priority 1, the same name, alpn=h3,h2 and an ipv4hint (RFC 9460).
                _ => concat(
                    &[b"\0\x01\0\0\x01\0\x06\x02h3\x02h2\0\x04\0\x04", &address[..4]],
                    buffer,
                ),
            };
            self.builder.record(Section::Answer, owner, qtype, ttl, data);
        }
        self.sign(Section::Answer, owner, qtype, ttl);
    }

    fn deny(&mut self, name: Name<'_>) {
        let (zone, ttl, buffer) = (zone_of(name), self.one_of(&NEGATIVE_TTLS), &mut [0; 256]);
        self.builder.record(Section::Authority, zone, rtype::SOA, ttl, soa(zone, ttl, buffer));
        self.sign(Section::Authority, zone, rtype::SOA, ttl);
        if self.signed {
            // The next name, then a bitmap of SOA, RRSIG and NSEC.
            let data = concat(&[b"\x02zz", zone.as_bytes(), b"\0\x06\x02\0\0\0\0\x03"], buffer);
            self.builder.record(Section::Authority, zone, rtype::NSEC, ttl, data);
            self.sign(Section::Authority, zone, rtype::NSEC, ttl);
        }
    }

    /// Adds an RRSIG of the size of ECDSA P-256. Its signature is random.
    fn sign(&mut self, section: Section, owner: Name<'_>, covered: u16, ttl: u32) {
        if !self.signed {
            return;
        }
        let signature: [u8; 64] = self.rng.random();
        let inception = self.rng.random_range(1_790_000_000..1_791_000_000_u32);
        let fields: [&[u8]; _] = [
            &covered.to_be_bytes(),
            &[13, owner.ancestors().count() as u8 - 1],
            &ttl.to_be_bytes(),
            &(inception + 14 * 86_400).to_be_bytes(),
            &inception.to_be_bytes(),
            &self.rng.random::<[u8; 2]>(),
            zone_of(owner).as_bytes(),
            &signature,
        ];
        self.builder.record(section, owner, rtype::RRSIG, ttl, concat(&fields, &mut [0; 256]));
    }

    fn delivery_host(&mut self) -> Spelling {
        let mut host = Spelling::new();
        host.digits(self.rng.random(), 36, self.rng.random_range(3..=8))
            .words(&[self.rng.random()]);
        host.zone(self.rng.random_range(0..DELIVERY_ZONES).wrapping_mul(0x9E37));
        host
    }

    fn one_of(&mut self, values: &[u32]) -> u32 {
        values[self.rng.random_range(0..values.len())]
    }
}

/// The name's last two labels, which have at most 129 bytes.
fn zone_of(name: Name<'_>) -> Name<'_> {
    let depth = name.ancestors().count().saturating_sub(3);
    name.ancestors().nth(depth).unwrap_or(name)
}

fn soa<'a>(zone: Name<'_>, minimum: u32, buffer: &'a mut [u8; 256]) -> &'a [u8] {
    let zone = if zone.as_bytes().len() > 100 { Name::ROOT } else { zone }.as_bytes();
    let times = [2_026_010_100, 7200, 3600, 1_209_600, minimum].map(u32::to_be_bytes);
    concat(&[b"\x03ns1", zone, b"\x0Ahostmaster", zone, times.as_flattened()], buffer)
}

fn concat<'a>(parts: &[&[u8]], buffer: &'a mut [u8; 256]) -> &'a [u8] {
    let len = parts.iter().fold(0, |at, part| {
        buffer[at..][..part.len()].copy_from_slice(part);
        at + part.len()
    });
    &buffer[..len]
}

fn pick<T: Copy>(shares: Shares<T>, rng: &mut Rng) -> T {
    let mut rest = rng.random_range(0..1000_u32);
    let found =
        shares.iter().find(|(_, share)| rest.checked_sub(*share).map(|r| rest = r).is_none());
    found.expect("shares add up to 1000").0
}
