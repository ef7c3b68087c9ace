//! Which askers an answer serves, by their client subnet (RFC 7871, section 7.3).

use arrayvec::ArrayVec;
use pith_protocol::{Key, Subnet};

/// Added to the family byte of [`Audience::Exactly`].
const EXACT: u8 = 0x80;

/// Part of an entry's key, so one question can have an entry for each audience.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Askers without a subnet.
    NoSubnet,
    /// Askers whose subnet lies within this one. With length 0, that is a whole address family, and
    /// askers without a subnet are served too.
    Within(Subnet),
    /// Askers with exactly this subnet: upstream gave a longer scope, or none.
    Exactly(Subnet),
    /// Nobody. The entry is the question's [scope list](super::scope_list) for an address family.
    ScopeList { family: u8 },
}

impl Audience {
    /// Every audience that the key's asker belongs to, the narrowest first.
    pub fn all_serving(key: &Key<'_>) -> impl Iterator<Item = Self> + use<> {
        let subnets = match key.subnet {
            Some(subnet) => [Some(subnet), None],
            None => [[0_u8; 4].into(), [0_u8; 16].into()].map(|ip| Some(Subnet::new(ip, 0))),
        };
        let wider = subnets.into_iter().flatten().flat_map(|subnet| {
            (0..=subnet.prefix()).rev().map(move |length| Self::Within(subnet.truncate(length)))
        });
        std::iter::once(key.source().map_or(Self::NoSubnet, Self::Exactly)).chain(wider)
    }

    pub fn is_whole_family(self) -> bool {
        matches!(self, Self::Within(subnet) if subnet.prefix() == 0)
    }

    /// Nothing, a family, or a subnet's family, length and address.
    #[inline]
    pub fn to_bytes(self) -> ArrayVec<u8, 18> {
        let mut bytes = ArrayVec::new();
        match self {
            Self::NoSubnet => {}
            Self::ScopeList { family } => bytes.push(family),
            Self::Within(subnet) | Self::Exactly(subnet) => {
                let exact = u8::from(matches!(self, Self::Exactly(_))) * EXACT;
                bytes.extend([subnet.family() | exact, subnet.prefix()]);
                bytes.extend(subnet.address_bytes().iter().copied());
            }
        }
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        match *bytes {
            [] => Self::NoSubnet,
            [family] => Self::ScopeList { family },
            [family, length, ref address @ ..] => {
                let subnet = Subnet::from_parts((family & !EXACT).into(), length, address)
                    .expect("`to_bytes` wrote it");
                if is_exact(bytes) { Self::Exactly(subnet) } else { Self::Within(subnet) }
            }
        }
    }
}

/// Whether these are the bytes of [`Audience::Exactly`].
#[inline]
pub fn is_exact(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(|family| family & EXACT != 0)
}
