//! The start of a native entry: all of its key but the name, and two bits of its header.
//!
//! ```text
//! bit 7   6      5          4    3    2    0
//! +---+------+----------+----+----+----+------+--------+------------------------------------+
//! | 0 | rare | NXDOMAIN | AD | CD | DO | type | [type] | [namespace, class, audience: rare] |
//! +---+------+----------+----+----+----+------+--------+------------------------------------+
//! ```

use std::hash::{Hash, Hasher};

use pith_protocol::dns::{CLASS_IN, Flags, Name, Question, rcode};
use pith_protocol::{Key, Subnet};

use crate::pack::{Reader, Writer, qtype};

const DNSSEC_OK: u8 = 1 << 2;
const CHECKING_DISABLED: u8 = 1 << 3;
const AUTHENTIC: u8 = 1 << 4;
const NXDOMAIN: u8 = 1 << 5;
const RARE: u8 = 1 << 6;

/// In the byte that starts the rare fields, below the audience's number.
const HAS_NAMESPACE: u8 = 1;
const HAS_CLASS: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub namespace: u32,
    pub qtype: u16,
    pub qclass: u16,
    /// DO and CD, where the first byte has them.
    bits: u8,
    pub audience: Audience,
}

/// Which askers an entry serves (RFC 7871, section 7.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Audience {
    /// Those without a subnet.
    Plain,
    Everyone,
    /// Those whose subnet lies within this one.
    Within(Subnet),
    /// Those with exactly this subnet, because the answer's scope was longer.
    Only {
        source: Subnet,
        scope: u8,
    },
    /// Nobody: the entry lists the question's `Within` and `Only` entries.
    Directory,
}

/// What an entry keeps of its response's header.
#[derive(Clone, Copy, Default)]
pub struct Outcome(u8);

impl Outcome {
    #[inline(always)]
    pub fn of(flags: Flags) -> Self {
        Self(
            (u8::from(flags.has(Flags::AD)) * AUTHENTIC)
                | (u8::from(flags.rcode() == rcode::NXDOMAIN) * NXDOMAIN),
        )
    }

    #[inline(always)]
    pub fn flags(self) -> Flags {
        let rcode = if self.0 & NXDOMAIN == 0 { rcode::NOERROR } else { rcode::NXDOMAIN };
        Flags::RESPONSE.with(Flags::AD, self.0 & AUTHENTIC != 0).with_rcode(rcode)
    }
}

impl Head {
    #[inline(always)]
    pub fn of(key: &Key<'_>, audience: Audience) -> Self {
        let Question { qtype, qclass, .. } = key.question;
        let bits = (u8::from(key.dnssec_ok) * DNSSEC_OK)
            | (u8::from(key.checking_disabled) * CHECKING_DISABLED);
        Self { namespace: key.namespace, qtype, qclass, bits, audience }
    }

    /// A key that stores this entry again.
    pub fn key<'a>(&self, name: Name<'a>) -> Key<'a> {
        Key {
            namespace: self.namespace,
            question: Question { name, qtype: self.qtype, qclass: self.qclass },
            dnssec_ok: self.bits & DNSSEC_OK != 0,
            checking_disabled: self.bits & CHECKING_DISABLED != 0,
            subnet: match self.audience {
                Audience::Plain | Audience::Directory => None,
                Audience::Everyone => Some(Subnet::new([0; 4].into(), 1)),
                Audience::Within(source) | Audience::Only { source, .. } => Some(source),
            },
        }
    }

    #[inline(always)]
    pub fn write_to(&self, hasher: &mut impl Hasher, lowercase_name: &[u8]) {
        hasher.write(lowercase_name);
        hasher.write_u64(
            u64::from(self.namespace) << 32 | u64::from(self.qtype) << 16 | u64::from(self.qclass),
        );
        hasher.write_u8(self.bits);
        if !matches!(self.audience, Audience::Plain) {
            self.audience.hash(hasher);
        }
    }

    #[inline(always)]
    pub fn write(&self, outcome: Outcome, out: &mut Writer<'_>) {
        let present = (u8::from(self.namespace != 0) * HAS_NAMESPACE)
            | (u8::from(self.qclass != CLASS_IN) * HAS_CLASS);
        let is_rare = present != 0 || !matches!(self.audience, Audience::Plain);
        out.u8(qtype::bits(self.qtype) | self.bits | outcome.0 | (u8::from(is_rare) * RARE));
        qtype::pack(self.qtype, out);
        if is_rare {
            self.audience.write(present, out);
            if self.namespace != 0 {
                out.varint(self.namespace);
            }
            if self.qclass != CLASS_IN {
                out.u16(self.qclass);
            }
        }
    }

    #[inline(always)]
    pub fn read(packed: &mut Reader<'_>) -> (Self, Outcome) {
        let first = packed.u8();
        let (qtype, bits) = (qtype::unpack(first, packed), first & (DNSSEC_OK | CHECKING_DISABLED));
        let mut head =
            Self { namespace: 0, qtype, qclass: CLASS_IN, bits, audience: Audience::Plain };
        if first & RARE != 0 {
            let present = packed.0[0];
            head.audience = Audience::read(packed);
            if present & HAS_NAMESPACE != 0 {
                head.namespace = packed.varint();
            }
            if present & HAS_CLASS != 0 {
                head.qclass = packed.u16();
            }
        }
        (head, Outcome(first))
    }
}

impl Audience {
    /// The scope that a hit echoes.
    pub fn scope(self) -> u8 {
        match self {
            Self::Within(subnet) => subnet.prefix(),
            Self::Only { scope, .. } => scope,
            _ => 0,
        }
    }

    /// `low_bits` share the first byte.
    pub fn write(self, low_bits: u8, out: &mut Writer<'_>) {
        let (number, subnet) = match self {
            Self::Plain => (0, None),
            Self::Everyone => (1, None),
            Self::Directory => (2, None),
            Self::Within(subnet) => (3, Some(subnet)),
            Self::Only { source, .. } => (4, Some(source)),
        };
        out.u8(number << 2 | low_bits);
        if let Some(subnet) = subnet {
            out.array([subnet.family(), subnet.prefix()]);
            out.slice(subnet.address_bytes());
        }
        if let Self::Only { scope, .. } = self {
            out.u8(scope);
        }
    }

    #[inline]
    pub fn read(packed: &mut Reader<'_>) -> Self {
        let subnet =
            |packed: &mut Reader<'_>| Subnet::read(&mut packed.0).expect("`write` wrote it");
        match packed.u8() >> 2 {
            0 => Self::Plain,
            1 => Self::Everyone,
            2 => Self::Directory,
            3 => Self::Within(subnet(packed)),
            _ => Self::Only { source: subnet(packed), scope: packed.u8() },
        }
    }
}
