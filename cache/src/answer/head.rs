//! The start of a native entry: all of its key but the name, and two bits of its header.
//!
//! ```text
//! bit 7   6      5          4    3    2    0
//! +---+------+----------+----+----+----+------+--------+------------------------------------+
//! | 0 | rare | NXDOMAIN | AD | CD | DO | type | [type] | [audience, namespace, class: rare] |
//! +---+------+----------+----+----+----+------+--------+------------------------------------+
//! ```

use std::hash::Hasher;

use arrayvec::ArrayVec;
use pith_protocol::dns::{CLASS_IN, Flags, Name, Question, rcode};
use pith_protocol::{Key, Subnet};

use crate::pack::{Reader, Writer, qtype};

const DNSSEC_OK: u8 = 1 << 2;
const CHECKING_DISABLED: u8 = 1 << 3;
const AUTHENTIC: u8 = 1 << 4;
const NXDOMAIN: u8 = 1 << 5;
const RARE: u8 = 1 << 6;

/// In the byte that starts the rare fields, below the audience's length.
const HAS_NAMESPACE: u8 = 1;
const HAS_CLASS: u8 = 2;

#[derive(Clone, Copy)]
pub struct Head<'a> {
    namespace: u32,
    qtype: u16,
    qclass: u16,
    /// DO and CD, where the first byte has them.
    bits: u8,
    /// As [`Audience::to_bytes`] gives it.
    pub audience: &'a [u8],
}

/// Which askers an entry serves (RFC 7871, section 7.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

impl<'a> Head<'a> {
    #[inline(always)]
    pub fn of(key: &Key<'_>, audience: &'a [u8]) -> Self {
        let Question { qtype, qclass, .. } = key.question;
        let bits = (u8::from(key.dnssec_ok) * DNSSEC_OK)
            | (u8::from(key.checking_disabled) * CHECKING_DISABLED);
        Self { namespace: key.namespace, qtype, qclass, bits, audience }
    }

    /// A key that stores this entry again.
    pub fn key<'n>(&self, name: Name<'n>) -> Key<'n> {
        Key {
            namespace: self.namespace,
            question: Question { name, qtype: self.qtype, qclass: self.qclass },
            dnssec_ok: self.bits & DNSSEC_OK != 0,
            checking_disabled: self.bits & CHECKING_DISABLED != 0,
            subnet: match Audience::read(self.audience) {
                Audience::Plain | Audience::Directory => None,
                Audience::Everyone => Some(Subnet::new([0; 4].into(), 1)),
                Audience::Within(source) | Audience::Only { source, .. } => Some(source),
            },
        }
    }

    #[inline(always)]
    pub fn is(&self, other: &Head<'_>) -> bool {
        self.word() == other.word()
            && self.bits == other.bits
            && self.audience.iter().eq(other.audience)
    }

    #[inline(always)]
    pub fn write_to(&self, hasher: &mut impl Hasher, lowercase_name: &[u8]) {
        hasher.write(lowercase_name);
        if !self.audience.is_empty() {
            hasher.write(self.audience);
        }
        hasher.write_u128(u128::from(self.bits) << 64 | u128::from(self.word()));
    }

    #[inline(always)]
    pub fn write(&self, outcome: Outcome, out: &mut Writer<'_>) {
        let rare = (u8::from(self.namespace != 0) * HAS_NAMESPACE)
            | (u8::from(self.qclass != CLASS_IN) * HAS_CLASS)
            | (self.audience.len() as u8) << 2;
        out.u8(qtype::bits(self.qtype) | self.bits | outcome.0 | (u8::from(rare != 0) * RARE));
        qtype::pack(self.qtype, out);
        if rare != 0 {
            out.u8(rare);
            out.slice(self.audience);
            if self.namespace != 0 {
                out.varint(self.namespace);
            }
            if self.qclass != CLASS_IN {
                out.u16(self.qclass);
            }
        }
    }

    #[inline(always)]
    pub fn read(packed: &mut Reader<'a>) -> (Self, Outcome) {
        let first = packed.u8();
        let (qtype, bits) = (qtype::unpack(first, packed), first & (DNSSEC_OK | CHECKING_DISABLED));
        let mut head = Self { namespace: 0, qtype, qclass: CLASS_IN, bits, audience: &[] };
        if first & RARE != 0 {
            let rare = packed.u8();
            head.audience = packed.slice((rare >> 2).into());
            if rare & HAS_NAMESPACE != 0 {
                head.namespace = packed.varint();
            }
            if rare & HAS_CLASS != 0 {
                head.qclass = packed.u16();
            }
        }
        (head, Outcome(first))
    }

    #[inline(always)]
    fn word(&self) -> u64 {
        u64::from(self.namespace) << 32 | u64::from(self.qclass) << 16 | u64::from(self.qtype)
    }
}

impl Audience {
    pub const PLAIN: &[u8] = &[];
    pub const EVERYONE: &[u8] = &[0];
    pub const DIRECTORY: &[u8] = &[1];
    pub const MAX_LEN: usize = 19;

    /// The scope that a hit echoes.
    pub fn scope(self) -> u8 {
        match self {
            Self::Within(subnet) => subnet.prefix(),
            Self::Only { scope, .. } => scope,
            _ => 0,
        }
    }

    /// One of the constants above, or a subnet's family, length and bytes, and then any longer scope.
    #[inline]
    pub fn to_bytes(self) -> ArrayVec<u8, { Self::MAX_LEN }> {
        let mut bytes = ArrayVec::new();
        match self {
            Self::Plain => {}
            Self::Everyone => bytes.push(Self::EVERYONE[0]),
            Self::Directory => bytes.push(Self::DIRECTORY[0]),
            Self::Within(subnet) | Self::Only { source: subnet, .. } => {
                bytes.extend([subnet.family(), subnet.prefix()]);
                bytes.extend(subnet.address_bytes().iter().copied());
                bytes.extend(Some(self.scope()).filter(|&scope| scope > subnet.prefix()));
            }
        }
        bytes
    }

    #[inline]
    pub fn read(mut bytes: &[u8]) -> Self {
        match bytes {
            Self::PLAIN => Self::Plain,
            Self::EVERYONE => Self::Everyone,
            Self::DIRECTORY => Self::Directory,
            _ => {
                let source = Subnet::read(&mut bytes).expect("`to_bytes` wrote it");
                bytes.first().map_or(Self::Within(source), |&scope| Self::Only { source, scope })
            }
        }
    }
}
