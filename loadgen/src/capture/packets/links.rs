//! The link types of <https://www.tcpdump.org/linktypes.html>.

use super::layer::{
    Inner, Layer, NOT_DNS, by_ether_type, byte_at, bytes_at, optional, u16_at, unsupported,
};
use super::wifi;

const ETHERNET: u16 = 1;
const LINUX_COOKED: u16 = 113;
const LINUX_COOKED_2: u16 = 276;

pub fn unwrap(link_type: u16, data: &[u8]) -> Inner<'_> {
    let little_endian = |at| bytes_at(data, at).map(u16::from_le_bytes);
    match link_type {
        ETHERNET => by_ether_type(12, 14, data),
        LINUX_COOKED => linux_cooked(u16_at(data, 2)?, 14, 16, data),
        LINUX_COOKED_2 => linux_cooked(u16_at(data, 8)?, 0, 20, data),
        // Raw IP. Older systems wrote it as 12 or 14.
        12 | 14 | 101 | 228 | 229 => Ok((Layer::Ip, data)),
        // BSD loopback. The address family differs between systems.
        0 | 108 => Layer::Ip.after(4, data),
        // Token Ring, perhaps with a route.
        6 if byte_at(data, 8)? < 0x80 => Layer::LLC.after(14, data),
        6 => Layer::LLC.after(14 + (byte_at(data, 14)? & 0x1F), data),
        // FDDI.
        10 => Layer::LLC.after(13, data),
        // PPP and Cisco HDLC. Files of either type may hold the other.
        9 | 50 | 104 => match data {
            [0x0F | 0x8F, 0, ..] => by_ether_type(2, 4, data),
            _ => ppp(data),
        },
        // PPPoE without Ethernet, and PPP after a byte for the direction.
        51 => Layer::PPP.after(6, data),
        204 => Layer::PPP.after(1, data),
        // ATM.
        100 | 106 if data.starts_with(&wifi::SNAP) => by_ether_type(6, 8, data),
        100 | 106 => Err(NOT_DNS.into()),
        107 => frame_relay(data),
        105 => wifi::unwrap(data),
        // Radiotap, Prism and AVS, each with its own length.
        127 => Layer::WIFI.after(little_endian(2)?.into(), data),
        119 if byte_at(data, 0)? != 0x80 => Layer::WIFI.after(144, data),
        119 | 163 => Layer::WIFI.after(u16_at(data, 6)?.into(), data),
        // PPI and Apple's PKTAP, which name another link type.
        192 => Layer::Link(little_endian(4)?).after(little_endian(2)?.into(), data),
        149 | 258 => Layer::Link(little_endian(8)?).after(little_endian(0)?.into(), data),
        // OpenBSD's enc, pflog, and Solaris's ipnet.
        109 => Layer::Ip.after(12, data),
        117 => Layer::Ip.after(byte_at(data, 0)?.next_multiple_of(4), data),
        226 => Layer::Ip.after(24, data),
        178 => juniper_ethernet(data),
        219 => Ok((Layer::MPLS, data)),
        239 => nflog(data),
        // InfiniBand.
        242 => by_ether_type(40, 44, data),
        // Ethernet after netANALYZER's header, or with its preamble.
        240 => Layer::ETHERNET.after(4, data),
        274 => Layer::ETHERNET.after(8, data),
        _ => Err(unsupported(format_args!("link type {link_type}{}", name_of(link_type)))),
    }
}

/// The bytes of a link header that differ between the interfaces that one packet crosses.
pub fn interface_marks(link_type: u16, data: &[u8]) -> Option<&[u8]> {
    data.get(..12).filter(|_| matches!(link_type, ETHERNET | LINUX_COOKED | LINUX_COOKED_2))
}

fn name_of(link_type: u16) -> &'static str {
    match link_type {
        7 | 129 => " (ARCNET)",
        8 => " (SLIP)",
        123 => " (SunATM)",
        143 => " (DOCSIS)",
        147..=162 => " (private)",
        187 | 201 | 251 | 256 => " (Bluetooth)",
        189 | 220 | 249 => " (USB)",
        195 | 215 | 230 | 283 => " (IEEE 802.15.4)",
        197 => " (ERF)",
        252 => " (Wireshark's exported PDUs)",
        253 => " (netlink)",
        _ => "",
    }
}

fn linux_cooked(device_type: u16, type_at: usize, len: usize, data: &[u8]) -> Inner<'_> {
    match device_type {
        801 => Layer::WIFI.after(len, data),
        803 => Layer::Link(127).after(len, data),
        _ => by_ether_type(type_at, len, data),
    }
}

/// RFC 1661. The address and control bytes may be left out, and the protocol may be one byte.
fn ppp(data: &[u8]) -> Inner<'_> {
    let data = data.strip_prefix(&[0xFF, 3]).unwrap_or(data);
    let (protocol, len) = match byte_at(data, 0)? {
        short if short % 2 == 1 => (short as u16, 1),
        _ => (u16_at(data, 0)?, 2),
    };
    match protocol {
        0x21 | 0x57 => Layer::Ip.after(len, data),
        0x281 | 0x283 => Layer::MPLS.after(len, data),
        0x31 => Layer::ETHERNET.after(len + 2, data),
        // Multilink, when one fragment both begins and ends a packet.
        0x3D if byte_at(data, len)? >= 0xC0 => Layer::PPP.after(len + 4, data),
        0x3D => Err(unsupported("fragment of multilink PPP")),
        0x53 | 0xFD => Err(unsupported("compressed or encrypted PPP")),
        // The protocols that set up the link.
        0x8000.. => Err(NOT_DNS.into()),
        _ => Err(unsupported(format_args!("PPP protocol {protocol:#06x}"))),
    }
}

/// RFC 2427, or Cisco's form with an EtherType.
fn frame_relay(data: &[u8]) -> Inner<'_> {
    match bytes_at(data, 2)? {
        [3, 0xCC | 0x8E] => Layer::Ip.after(4, data),
        [3, 0] => by_ether_type(8, 10, data),
        [3, _] => Err(NOT_DNS.into()),
        _ => by_ether_type(2, 4, data),
    }
}

fn juniper_ethernet(data: &[u8]) -> Inner<'_> {
    const HAS_EXTENSIONS: usize = 0x80;
    const LACKS_ETHERNET: usize = 2;
    let flags = byte_at(data, 3)?;
    let len = 4 + optional(flags, HAS_EXTENSIONS, 2 + usize::from(u16_at(data, 4)?));
    match flags & LACKS_ETHERNET {
        0 => Layer::ETHERNET.after(len, data),
        _ => Layer::Ip.after(len + 4, data),
    }
}

/// Attributes, each a length and a type in the byte order of the host that logged them.
fn nflog(data: &[u8]) -> Inner<'_> {
    const PAYLOAD: u16 = 9;
    // The first attribute's type is small.
    let decode = if byte_at(data, 6)? == 0 { u16::from_be_bytes } else { u16::from_le_bytes };
    let mut at = 4;
    while let Ok([a, b, c, d]) = bytes_at(data, at) {
        if decode([c, d]) == PAYLOAD {
            return Layer::Ip.after(at + 4, data);
        }
        at += usize::from(decode([a, b])).max(4).next_multiple_of(4);
    }
    Err(NOT_DNS.into())
}
