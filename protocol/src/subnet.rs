//! A client's network, as the client subnet option carries it (RFC 7871).

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Family {
    Ipv4 = 1,
    Ipv6 = 2,
}

/// An address prefix whose bits past the prefix are zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
// In whole words, a key is copied without stalling the CPU.
#[repr(C, align(8))]
pub struct Subnet {
    address: [u8; 16],
    family: Family,
    prefix: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SubnetError {
    #[error("the subnet is cut short")]
    Cut,
    #[error("address family {family} is neither 1 (IPv4) nor 2 (IPv6)")]
    UnknownFamily { family: u16 },
    #[error("a prefix of {prefix} bits is longer than the address")]
    PrefixTooLong { prefix: u8 },
    #[error("the address does not end with its {prefix}-bit prefix")]
    Untrimmed { prefix: u8 },
}

impl Subnet {
    /// The first `prefix` bits of `address`, or all of them if it has fewer.
    pub fn new(address: IpAddr, prefix: u8) -> Self {
        let (family, bits, max) = match address {
            IpAddr::V4(address) => (Family::Ipv4, u128::from(address.to_bits()) << 96, 32),
            IpAddr::V6(address) => (Family::Ipv6, address.to_bits(), 128),
        };
        Self { family, prefix: max, address: bits.to_be_bytes() }.truncate(prefix)
    }

    /// Checks the fields of the option. `address` holds just the bytes that the prefix needs.
    pub fn from_parts(family: u16, prefix: u8, address: &[u8]) -> Result<Self, SubnetError> {
        let family = match family {
            1 => Family::Ipv4,
            2 => Family::Ipv6,
            _ => return Err(SubnetError::UnknownFamily { family }),
        };
        let mut subnet = Self { family, prefix, address: [0; 16] };
        if prefix > subnet.max_prefix() {
            return Err(SubnetError::PrefixTooLong { prefix });
        }
        if address.len() != subnet.address_bytes().len() {
            return Err(SubnetError::Untrimmed { prefix });
        }
        subnet.address[..address.len()].copy_from_slice(address);
        (subnet.truncate(prefix) == subnet)
            .then_some(subnet)
            .ok_or(SubnetError::Untrimmed { prefix })
    }

    /// Takes what [`write`](Self::write) wrote off the front of `bytes`.
    pub fn read(bytes: &mut &[u8]) -> Result<Self, SubnetError> {
        let [family, prefix, rest @ ..] = *bytes else { return Err(SubnetError::Cut) };
        let address;
        (address, *bytes) =
            rest.split_at_checked(prefix.div_ceil(8).into()).ok_or(SubnetError::Cut)?;
        Self::from_parts((*family).into(), *prefix, address)
    }

    /// Appends the family, the prefix length and the bytes of the prefix.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.family(), self.prefix]);
        out.extend_from_slice(self.address_bytes());
    }

    /// 1 for IPv4, 2 for IPv6.
    pub fn family(&self) -> u8 {
        self.family as u8
    }

    pub fn prefix(&self) -> u8 {
        self.prefix
    }

    pub fn max_prefix(&self) -> u8 {
        if self.family == Family::Ipv4 { 32 } else { 128 }
    }

    /// As many bytes of the address as the prefix reaches into.
    pub fn address_bytes(&self) -> &[u8] {
        &self.address[..self.prefix.div_ceil(8).into()]
    }

    /// This subnet, widened to at most `prefix` bits.
    pub fn truncate(self, prefix: u8) -> Self {
        let prefix = prefix.min(self.prefix);
        let mask = !u128::MAX.unbounded_shr(prefix.into());
        Self { prefix, address: (u128::from_be_bytes(self.address) & mask).to_be_bytes(), ..self }
    }

    /// Whether all of `other` lies within this subnet.
    pub fn covers(&self, other: &Self) -> bool {
        other.truncate(self.prefix) == *self
    }
}

impl FromStr for Subnet {
    type Err = ipnet::AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(|net: IpNet| Self::new(net.addr(), net.prefix_len()))
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, ..] = self.address;
        let address = if self.family == Family::Ipv4 {
            [a, b, c, d].into()
        } else {
            IpAddr::from(self.address)
        };
        write!(f, "{address}/{}", self.prefix)
    }
}

impl fmt::Debug for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
