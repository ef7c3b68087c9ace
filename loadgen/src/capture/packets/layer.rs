//! What the readers of headers share. Each takes one header off, and says what follows it.

use crate::capture::census::Reason;

pub const MALFORMED: &str = "malformed packet";
pub const NOT_DNS: &str = "not DNS";

/// What some bytes start with.
#[derive(Clone, Copy)]
pub enum Layer {
    /// A link type of <https://www.tcpdump.org/linktypes.html>.
    Link(u16),
    /// What follows this EtherType.
    EtherType(u16),
    /// IPv4 or IPv6. Its header tells which.
    Ip,
    /// Several packets in one 802.11 frame (an A-MSDU).
    Subframes,
}

impl Layer {
    pub const ETHERNET: Self = Self::Link(1);
    pub const PPP: Self = Self::Link(9);
    /// IEEE 802.2 with a SNAP header.
    pub const LLC: Self = Self::Link(100);
    pub const WIFI: Self = Self::Link(105);
    pub const MPLS: Self = Self::EtherType(0x8847);
    pub const NSH: Self = Self::EtherType(0x894F);

    /// This layer, which starts `len` bytes into `data`.
    pub fn after(self, len: usize, data: &[u8]) -> Inner<'_> {
        Ok((self, data.get(len..).ok_or(MALFORMED)?))
    }
}

/// What a header wraps, or why there is no DNS to be found in it.
pub type Inner<'a> = Result<(Layer, &'a [u8]), Reason>;

/// After a header of `len` bytes that has an EtherType at `type_at`.
pub fn by_ether_type(type_at: usize, len: usize, data: &[u8]) -> Inner<'_> {
    Layer::EtherType(u16_at(data, type_at)?).after(len, data)
}

pub fn unsupported(what: impl std::fmt::Display) -> Reason {
    format!("{what}, which is not supported").into()
}

pub fn bytes_at<const N: usize>(data: &[u8], at: usize) -> Result<[u8; N], &'static str> {
    data.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(MALFORMED)
}

pub fn byte_at(data: &[u8], at: usize) -> Result<usize, &'static str> {
    bytes_at(data, at).map(|[byte]| byte.into())
}

/// In network byte order.
pub fn u16_at(data: &[u8], at: usize) -> Result<u16, &'static str> {
    bytes_at(data, at).map(u16::from_be_bytes)
}

/// `len` if any of `mask` is set in `flags`, for a field that may be absent.
pub fn optional(flags: usize, mask: usize, len: usize) -> usize {
    if flags & mask != 0 { len } else { 0 }
}
