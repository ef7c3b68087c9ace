//! The tunnels that run over IP and over UDP.

use etherparse::IpNumber;

use super::ether_types::{by_next_protocol, looks_like_ethernet};
use super::layer::{
    Inner, Layer, MALFORMED, NOT_DNS, by_ether_type, byte_at, bytes_at, optional, u16_at,
    unsupported,
};
use crate::capture::census::Reason;

const ENCRYPTED_DNS: &str = "encrypted DNS on port 853";
const IPSEC: &str = "encrypted IPsec (ESP)";

/// For any protocol but UDP and TCP.
pub fn over_ip(protocol: IpNumber, data: &[u8]) -> Inner<'_> {
    match protocol.0 {
        4 | 41 => Ok((Layer::Ip, data)),
        47 => gre(data),
        // EtherIP, and Ethernet in SRv6.
        97 => Layer::ETHERNET.after(2, data),
        143 => Ok((Layer::ETHERNET, data)),
        115 => l2tp_3(4, data),
        137 => Ok((Layer::MPLS, data)),
        // ICMP, IGMP, RSVP, ICMPv6, no payload, EIGRP, OSPF, PIM, VRRP and SCTP.
        1 | 2 | 46 | 58 | 59 | 88 | 89 | 103 | 112 | 132 => Err(NOT_DNS.into()),
        50 => Err(unsupported(IPSEC)),
        number => {
            let name = protocol.keyword_str().unwrap_or("unassigned");
            Err(unsupported(format_args!("IP protocol {number} ({name})")))
        }
    }
}

/// For a datagram that is not on a DNS port.
pub fn over_udp([from, to]: [u16; 2], data: &[u8]) -> Inner<'_> {
    let by_port = |port| {
        Some(match port {
            // In these, the sender's port is a hash, and means nothing.
            4789 | 4790 | 8472 if port == to => vxlan(data),
            6081 if port == to => geneve(data),
            4754 if port == to => gre(data),
            6635 if port == to => Ok((Layer::MPLS, data)),
            // LISP.
            4341 if port == to => Layer::Ip.after(8, data),
            37008 if port == to => tzsp(data),
            1701 => l2tp(data),
            2152 => gtp(data),
            3544 => teredo(data),
            5072 => ayiya(data),
            5247 => capwap(data),
            853 => Err(unsupported(ENCRYPTED_DNS)),
            1194 => Err(unsupported("OpenVPN")),
            4500 => Err(unsupported(IPSEC)),
            51820 => Err(unsupported("WireGuard")),
            _ => return None,
        })
    };
    by_port(to).or_else(|| by_port(from)).unwrap_or_else(|| {
        // Teredo's peers use any ports, but one of their addresses is in 2001::/32.
        let is_teredo = |at| bytes_at(data, at) == Ok([0x20, 1, 0, 0]);
        if is_teredo(8) || is_teredo(24) { teredo(data) } else { Err(NOT_DNS.into()) }
    })
}

/// Why a segment that is not on a DNS port is skipped.
pub fn over_tcp(ports: [u16; 2]) -> Reason {
    if ports.contains(&853) { unsupported(ENCRYPTED_DNS) } else { NOT_DNS.into() }
}

/// RFC 2784 and 2890, and PPTP's version 1 (RFC 2637).
fn gre(data: &[u8]) -> Inner<'_> {
    const HAS_SEQUENCE: usize = 0x1000;
    let flags = usize::from(u16_at(data, 0)?);
    if flags & 0x4000 != 0 {
        return Err(unsupported("GRE with a source route"));
    }
    // A checksum, a key, a sequence number and an acknowledgment.
    let fields = [0x8000, 0x2000, HAS_SEQUENCE, 0x80].map(|mask| optional(flags, mask, 4));
    let len = 4 + fields.iter().sum::<usize>();
    match u16_at(data, 2)? {
        _ if data.len() == len => Err(NOT_DNS.into()),
        // ERSPAN type I has no header of its own, and MikroTik's EoIP has none either.
        0x88BE if flags & HAS_SEQUENCE == 0 => Layer::ETHERNET.after(len, data),
        0x6400 => Layer::ETHERNET.after(len, data),
        // WCCP, whose second version has a header.
        0x883E => Layer::Ip.after(len + if byte_at(data, len)? >> 4 == 4 { 0 } else { 4 }, data),
        // Aruba's access points.
        0x8200 | 0x8300..=0x83F0 => Layer::WIFI.after(len, data),
        _ => by_ether_type(2, len, data),
    }
}

/// RFC 7348, and the Generic Protocol Extension, which names what it carries.
fn vxlan(data: &[u8]) -> Inner<'_> {
    match byte_at(data, 0)? & 4 {
        0 => Layer::ETHERNET.after(8, data),
        _ => by_next_protocol(byte_at(data, 3)?)?.after(8, data),
    }
}

/// RFC 8926.
fn geneve(data: &[u8]) -> Inner<'_> {
    by_ether_type(2, 8 + 4 * (byte_at(data, 0)? & 0x3F), data)
}

/// GTP-U (3GPP TS 29.281).
fn gtp(data: &[u8]) -> Inner<'_> {
    let (flags @ 0x30..=0x3F, 0xFF) = (byte_at(data, 0)?, byte_at(data, 1)?) else {
        return Err(NOT_DNS.into());
    };
    let mut len = 8 + optional(flags, 7, 4);
    // The header, and each extension, ends with the type of the next extension.
    while flags & 4 != 0 && byte_at(data, len - 1)? != 0 {
        len += 4 * Some(byte_at(data, len)?).filter(|&words| words > 0).ok_or(MALFORMED)?;
    }
    Layer::Ip.after(len, data)
}

/// RFC 2661 and 3931.
fn l2tp(data: &[u8]) -> Inner<'_> {
    let flags = usize::from(u16_at(data, 0)?);
    let len = 6 + optional(flags, 0x4000, 2) + optional(flags, 0x0800, 4);
    // The top bit marks a control message, and the last four are the version.
    match flags & 0x800F {
        2 if flags & 0x0200 == 0 => Layer::PPP.after(len, data),
        2 => Layer::PPP.after(len + 2 + usize::from(u16_at(data, len)?), data),
        3 => l2tp_3(8, data),
        _ => Err(NOT_DNS.into()),
    }
}

/// Only the two ends know whether a cookie and a sublayer follow the session's number, so each
/// place where Ethernet could start is tried.
fn l2tp_3(session_end: usize, data: &[u8]) -> Inner<'_> {
    if bytes_at(data, session_end - 4)? == [0; 4] {
        return Err(NOT_DNS.into());
    }
    let mut starts = (session_end..=session_end + 12).step_by(4);
    let start = starts.find(|&at| data.get(at..).is_some_and(looks_like_ethernet));
    Layer::ETHERNET.after(start.ok_or_else(|| unsupported("L2TPv3 without Ethernet"))?, data)
}

/// RFC 4380. An authentication header and an origin may come first.
fn teredo(data: &[u8]) -> Inner<'_> {
    let mut len = 0;
    if let [0, 1, identifier, signature, ..] = *data {
        len += 13 + usize::from(identifier) + usize::from(signature);
    }
    if u16_at(data, len)? == 0 {
        len += 8;
    }
    if byte_at(data, len)? >> 4 == 6 { Layer::Ip.after(len, data) } else { Err(NOT_DNS.into()) }
}

/// Anything In Anything: a header, an identity and a signature.
fn ayiya(data: &[u8]) -> Inner<'_> {
    let len = 8 + (1 << (byte_at(data, 0)? >> 4)) + 4 * (byte_at(data, 1)? >> 4);
    if matches!(byte_at(data, 3)?, 4 | 41) {
        Layer::Ip.after(len, data)
    } else {
        Err(NOT_DNS.into())
    }
}

/// The data channel of RFC 5415.
fn capwap(data: &[u8]) -> Inner<'_> {
    let [preamble, words, format, flags] = bytes_at(data, 0)?;
    let layer = if format & 1 == 1 { Layer::WIFI } else { Layer::ETHERNET };
    match (preamble, flags & 0x88) {
        (0, 0) => layer.after(4 * usize::from(words >> 3), data),
        (0, 0x80..) => Err(unsupported("fragment of CAPWAP")),
        // A keep-alive.
        (0, _) => Err(NOT_DNS.into()),
        _ => Err(unsupported("encrypted CAPWAP")),
    }
}

/// The TaZmen Sniffer Protocol, in which MikroTik's routers mirror traffic.
fn tzsp(data: &[u8]) -> Inner<'_> {
    const PADDING: usize = 0;
    const END: usize = 1;
    let layer = match bytes_at(data, 0)? {
        [1, 0 | 1, 0, 1] => Layer::ETHERNET,
        [1, 0 | 1, 0, 18] => Layer::WIFI,
        _ => return Err(NOT_DNS.into()),
    };
    let mut at = 4;
    loop {
        at += match byte_at(data, at)? {
            PADDING => 1,
            END => return layer.after(at + 1, data),
            _ => 2 + byte_at(data, at + 1)?,
        };
    }
}
