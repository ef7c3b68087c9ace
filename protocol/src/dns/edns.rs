//! The OPT pseudo-record (RFC 6891) and the options that pith reads.

use super::{Record, rtype, u16_at};
use crate::{Subnet, SubnetError};

/// EDNS option codes.
pub mod option {
    /// RFC 7871
    pub const CLIENT_SUBNET: u16 = 8;
    /// RFC 7873
    pub const COOKIE: u16 = 10;
    /// RFC 7830
    pub const PADDING: u16 = 12;
    /// RFC 8914
    pub const EXTENDED_ERROR: u16 = 15;

    /// Appends one option to an OPT record's data.
    pub fn write(code: u16, value: &[u8], out: &mut Vec<u8>) {
        out.extend(code.to_be_bytes());
        out.extend((value.len() as u16).to_be_bytes());
        out.extend_from_slice(value);
    }
}

const DNSSEC_OK: u32 = 0x8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edns<'a> {
    pub udp_size: u16,
    /// The response code's bits above the header's four.
    pub extended_rcode: u8,
    pub version: u8,
    pub dnssec_ok: bool,
    /// The options as they stand in the record's data.
    pub options: &'a [u8],
}

impl<'a> Edns<'a> {
    /// The payload size that avoids fragmentation on nearly every path.
    pub const SAFE_UDP_SIZE: u16 = 1232;
    /// The length of an OPT record without options.
    pub const BARE_LEN: usize = 1 + Record::FIXED_LEN;

    #[inline]
    pub fn new(dnssec_ok: bool, options: &'a [u8]) -> Self {
        Self { udp_size: Self::SAFE_UDP_SIZE, extended_rcode: 0, version: 0, dnssec_ok, options }
    }

    #[inline]
    pub(super) fn of(record: &Record, options: &'a [u8]) -> Self {
        let [extended_rcode, version, ..] = record.ttl.to_be_bytes();
        let dnssec_ok = record.ttl & DNSSEC_OK != 0;
        Self { udp_size: record.class, extended_rcode, version, dnssec_ok, options }
    }

    /// Whether no option is cut short.
    #[inline]
    pub(super) fn is_whole(&self) -> bool {
        self.iter().map(|(_, value)| 4 + value.len()).sum::<usize>() == self.options.len()
    }

    /// Each option's code and value.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (u16, &'a [u8])> + use<'a> {
        let mut rest = self.options;
        std::iter::from_fn(move || {
            let (head, tail) = rest.split_first_chunk::<4>()?;
            let value;
            (value, rest) = tail.split_at_checked(u16_at(head, 2).into())?;
            Some((u16_at(head, 0), value))
        })
    }

    #[inline]
    pub fn client_subnet(&self) -> Result<Option<ClientSubnet>, SubnetError> {
        let found = self.iter().find(|&(code, _)| code == option::CLIENT_SUBNET);
        found.map(|(_, value)| ClientSubnet::read(value)).transpose()
    }

    /// The record up to its options.
    #[inline]
    pub fn head(&self) -> [u8; Edns::BARE_LEN] {
        let [size_high, size_low] = self.udp_size.to_be_bytes();
        let [len_high, len_low] = (self.options.len() as u16).to_be_bytes();
        let (opt, rcode, flags) =
            (rtype::OPT as u8, self.extended_rcode, u8::from(self.dnssec_ok) << 7);
        [0, 0, opt, size_high, size_low, rcode, self.version, flags, 0, len_high, len_low]
    }

    /// Appends the whole record. The caller counts it in the header.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.head());
        out.extend_from_slice(self.options);
    }
}

/// The client subnet option (RFC 7871, section 6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientSubnet {
    pub source: Subnet,
    /// How many leading bits of the address the answer depends on. Zero in a query.
    pub scope: u8,
}

impl ClientSubnet {
    pub const MAX_OPTION_LEN: usize = 24;

    fn read(value: &[u8]) -> Result<Self, SubnetError> {
        let (head, address) = value.split_first_chunk::<4>().ok_or(SubnetError::Cut)?;
        let source = Subnet::from_parts(u16_at(head, 0), head[2], address)?;
        match head[3] {
            scope if scope <= source.max_prefix() => Ok(Self { source, scope }),
            prefix => Err(SubnetError::PrefixTooLong { prefix }),
        }
    }

    /// The whole option, in as many of the bytes as the number says.
    pub fn to_option(&self) -> ([u8; Self::MAX_OPTION_LEN], usize) {
        let Self { source, scope } = *self;
        let address = source.address_bytes();
        let (code, len) = (option::CLIENT_SUBNET as u8, 4 + address.len() as u8);
        let mut bytes = [0; Self::MAX_OPTION_LEN];
        bytes[..8].copy_from_slice(&[0, code, 0, len, 0, source.family(), source.prefix(), scope]);
        bytes[8..][..address.len()].copy_from_slice(address);
        (bytes, 8 + address.len())
    }

    /// Appends the whole option to an OPT record's data.
    pub fn write(&self, out: &mut Vec<u8>) {
        let (bytes, len) = self.to_option();
        out.extend_from_slice(&bytes[..len]);
    }
}
