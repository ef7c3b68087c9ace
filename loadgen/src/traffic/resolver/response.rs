//! Answers any question. All types of one name get the same CNAME chain, and all negative answers
//! from one zone the same SOA.

use pith_protocol::Key;
use pith_protocol::dns::{Builder, CLASS_IN, Edns, Flags, Name, Question, Section, rcode, rtype};
use rand::RngExt;

use super::zones::{Soa, delivery_host, zone_of};
use super::{Shares, draws_for, pick};
use crate::traffic::cloudflare::random_text;
use crate::traffic::{Rng, signatures};

/// Fitted: the share of names that do not exist.
const NXDOMAIN_SHARE: f64 = 0.02;
/// Fitted to the mean size of an answer: the share of names that are asked with EDNS.
const EDNS_SHARE: f64 = 0.55;

/// Measured on the crawl.
const CHAIN_LENGTHS: Shares<usize> = &[(0, 508), (1, 298), (2, 141), (3, 42), (4, 11)];
/// Measured on the crawl.
const ADDRESS_COUNTS: Shares<usize> =
    &[(1, 599), (2, 191), (3, 35), (4, 100), (5, 14), (6, 11), (8, 31), (10, 7), (15, 12)];
/// Measured on the crawl: the middle of each twentieth of CNAME records.
const CNAME_TTLS: [u32; 20] = [
    16, 49, 59, 103, 149, 229, 293, 299, 299, 299, 599, 599, 745, 1435, 2483, 3516, 4671, 14_751,
    20_971, 21_599,
];
/// Measured on the crawl, on addresses at the end of a chain.
const CHAINED_TTLS: [u32; 20] =
    [8, 19, 19, 29, 29, 55, 59, 59, 59, 59, 94, 119, 196, 299, 299, 299, 472, 733, 1580, 4894];
/// Measured on the crawl, on addresses without a chain.
const DIRECT_TTLS: [u32; 20] = [
    9, 29, 59, 59, 59, 77, 143, 207, 275, 299, 299, 299, 407, 599, 693, 1221, 2167, 3599, 6265,
    21_599,
];

/// The share of existing names that have a record of this type.
fn share_with_data(qtype: u16) -> f64 {
    match qtype {
        rtype::A | rtype::PTR => 1.0,
        // Measured.
        rtype::HTTPS => 1.0 / 9.0,
        // Fitted to the share of negative answers.
        rtype::AAAA => 0.35,
        rtype::MX | rtype::TXT => 0.8,
        _ => 0.0,
    }
}

pub(super) fn write(key: &Key<'_>, seed: u64, out: &mut Vec<u8>) {
    let Question { name, qtype, qclass } = key.question;
    let mut rng = draws_for(name, seed);
    let exists = !rng.random_bool(NXDOMAIN_SHARE);
    let has_edns = rng.random_bool(EDNS_SHARE);
    let flags = Flags::RESPONSE
        .with(Flags::AD, key.dnssec_ok)
        .with(Flags::CD, key.checking_disabled)
        .with_rcode(if exists { rcode::NOERROR } else { rcode::NXDOMAIN });
    let builder = Builder::new(out, 0, flags, key.question);
    let mut response = Response { builder, rng, is_signed: key.dnssec_ok };

    let is_web = matches!(qtype, rtype::A | rtype::AAAA | rtype::HTTPS) && qclass == CLASS_IN;
    let may_be_alias = is_web && exists && name != zone_of(name);
    let links = if may_be_alias { pick(CHAIN_LENGTHS, &mut response.rng) } else { 0 };
    let mut owner = name.to_buf();
    for _ in 0..links {
        let target = delivery_host(owner.as_name(), &mut response.rng);
        let ttl = response.one_of(&CNAME_TTLS);
        let data = target.name().as_bytes();
        response.builder.record(Section::Answer, owner.as_name(), rtype::CNAME, ttl, data);
        response.sign(Section::Answer, owner.as_name(), rtype::CNAME, ttl);
        owner = target.name().to_buf();
    }
    let ttl = response.one_of(if links > 0 { &CHAINED_TTLS } else { &DIRECT_TTLS });

    // From here on, each type has draws of its own.
    response.rng = draws_for(name, seed ^ u64::from(qtype) << 32);
    if exists && qclass == CLASS_IN && response.rng.random_bool(share_with_data(qtype)) {
        response.add_records(owner.as_name(), qtype, ttl);
    } else {
        response.deny(zone_of(owner.as_name()), seed);
    }
    if key.dnssec_ok || has_edns {
        response.builder.edns(&Edns::new(key.dnssec_ok, &[]));
    }
    response.builder.finish().expect("a few dozen records fit");
}

struct Response<'a> {
    builder: Builder<'a>,
    rng: Rng,
    is_signed: bool,
}

impl Response<'_> {
    fn add_records(&mut self, owner: Name<'_>, qtype: u16, ttl: u32) {
        let rng = &mut self.rng;
        let count = match qtype {
            rtype::A | rtype::AAAA => pick(ADDRESS_COUNTS, rng),
            rtype::MX | rtype::TXT => rng.random_range(1..=4),
            _ => 1,
        };
        let mut address: [u8; 16] = rng.random();
        for preference in 1..=count as u8 {
            // Assumed: the addresses of one answer share their first half.
            rng.fill(if qtype == rtype::AAAA { &mut address[8..] } else { &mut address[2..4] });
            let data = match qtype {
                rtype::A => address[..4].to_vec(),
                rtype::AAAA => address.to_vec(),
                rtype::TXT => random_text(rng.random_range(20..=100), rng, &mut [0; 256]).to_vec(),
                rtype::MX => {
                    [&[0, 10 * preference], delivery_host(owner, rng).name().as_bytes()].concat()
                }
                rtype::PTR => delivery_host(Name::ROOT, rng).name().as_bytes().to_vec(),
                // Priority 1, the same name, alpn=h3,h2 and an ipv4hint (RFC 9460).
                _ => [b"\0\x01\0\0\x01\0\x06\x02h3\x02h2\0\x04\0\x04", &address[..4]].concat(),
            };
            self.builder.record(Section::Answer, owner, qtype, ttl, &data);
        }
        self.sign(Section::Answer, owner, qtype, ttl);
    }

    fn deny(&mut self, zone: Name<'_>, seed: u64) {
        let Soa { ttl, data } = Soa::of(zone, seed);
        self.builder.record(Section::Authority, zone, rtype::SOA, ttl, &data);
        self.sign(Section::Authority, zone, rtype::SOA, ttl);
        if self.is_signed {
            // The next name, then a bitmap of SOA, RRSIG and NSEC.
            let data = [b"\x02zz", zone.as_bytes(), b"\0\x06\x02\0\0\0\0\x03"].concat();
            self.builder.record(Section::Authority, zone, rtype::NSEC, ttl, &data);
            self.sign(Section::Authority, zone, rtype::NSEC, ttl);
        }
    }

    /// Adds an RRSIG of the size of ECDSA P-256. Its signature is random.
    fn sign(&mut self, section: Section, owner: Name<'_>, covered: u16, ttl: u32) {
        // Not from `self.rng`, so that a name has the same chain with and without DO.
        let Some(rng) = &mut self.is_signed.then(|| draws_for(owner, covered.into())) else {
            return;
        };
        let signature: [u8; 64] = rng.random();
        let signed_at = rng.random_range(1_700_000_000..1_701_000_000_u32);
        let fields: [&[u8]; _] = [
            &covered.to_be_bytes(),
            &[13, owner.ancestors().count() as u8 - 1],
            &ttl.to_be_bytes(),
            &signatures::lasting(signed_at).to_be_bytes(),
            &signed_at.to_be_bytes(),
            &rng.random::<[u8; 2]>(),
            zone_of(owner).as_bytes(),
            &signature,
        ];
        self.builder.record(section, owner, rtype::RRSIG, ttl, &fields.concat());
    }

    fn one_of(&mut self, values: &[u32]) -> u32 {
        values[self.rng.random_range(0..values.len())]
    }
}
