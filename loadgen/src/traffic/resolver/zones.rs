//! What many names have in common: delivery networks, DNS providers, and each zone's SOA.

use pith_protocol::dns::Name;
use rand::RngExt;

use super::draws_for;
use crate::traffic::names::Spelling;
use crate::traffic::{Rng, draws};

/// Assumed: how many delivery networks the chains lead into, and how many providers host the zones.
const DELIVERY_NETWORKS: u32 = 128;
const PROVIDERS: u32 = 128;
/// Assumed: the share of CNAME targets that spell the asked name out, as `www.example.com.cdn.net`.
const ECHOING_TARGET_SHARE: f64 = 0.35;
/// Assumed: the share of zones whose SOA names their own servers.
const SELF_HOSTED_SHARE: f64 = 0.2;
/// Assumed.
const NEGATIVE_TTLS: [u32; 5] = [60, 300, 900, 1800, 3600];

/// The name's last two labels, which have at most 129 bytes.
pub fn zone_of(name: Name<'_>) -> Name<'_> {
    let depth = name.ancestors().count().saturating_sub(3);
    name.ancestors().nth(depth).unwrap_or(name)
}

/// A host of a delivery network, for `asked` to lead to.
pub fn delivery_host(asked: Name<'_>, rng: &mut Rng) -> Spelling {
    let mut host = Spelling::new();
    if rng.random_bool(ECHOING_TARGET_SHARE) && asked.as_bytes().len() < 100 {
        host.labels_of(asked).words(&[rng.random()]);
    } else {
        host.token(7..=20, rng).words(&[rng.random()]);
    }
    host.zone(popular(DELIVERY_NETWORKS, rng).wrapping_mul(0x9E37));
    host
}

pub struct Soa {
    pub ttl: u32,
    /// With its names written out.
    pub data: Vec<u8>,
}

impl Soa {
    /// The same for every answer from `zone`. A provider's zones differ in server and serial only.
    pub fn of(zone: Name<'_>, seed: u64) -> Self {
        let own = &mut draws_for(zone, seed ^ 1);
        let provider = popular(PROVIDERS, own).wrapping_mul(0x6A09) | 1;
        let shared = &mut draws(provider.into(), seed);
        let (mut server, mut mailbox) = (Spelling::new(), Spelling::new());
        if own.random_bool(SELF_HOSTED_SHARE) {
            server.label("ns1").labels_of(zone);
            mailbox.label("hostmaster").labels_of(zone);
        } else {
            server.digits(own.random(), 10, 4).words(&shared.random::<[u8; 2]>()).zone(provider);
            mailbox.words(&[shared.random()]).label("hostmaster").zone(provider ^ 2);
        }
        let mut one_of = |values: &[u32]| values[shared.random_range(0..values.len())];
        let ttl = one_of(&NEGATIVE_TTLS);
        let numbers = [
            own.random_range(2_018_000_000..2_027_000_000),
            one_of(&[3600, 7200, 10_000, 43_200]),
            one_of(&[600, 900, 2400, 7200]),
            one_of(&[604_800, 1_209_600]),
            ttl,
        ];
        let numbers = numbers.map(u32::to_be_bytes);
        let parts = [server.name().as_bytes(), mailbox.name().as_bytes(), numbers.as_flattened()];
        Self { ttl, data: parts.concat() }
    }
}

/// A number from 1 up to `count`, about as likely as its inverse.
fn popular(count: u32, rng: &mut Rng) -> u16 {
    let octave = rng.random_range(0..count.ilog2());
    rng.random_range(1 << octave..2 << octave)
}
