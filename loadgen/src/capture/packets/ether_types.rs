//! The tags, labels and tunnels that an EtherType names.

use etherparse::MacsecSlice;

use super::layer::{
    Inner, Layer, MALFORMED, NOT_DNS, by_ether_type, byte_at, optional, u16_at, unsupported,
};
use crate::capture::census::Reason;

pub fn unwrap(ether_type: u16, data: &[u8]) -> Inner<'_> {
    match ether_type {
        0x0800 | 0x86DD => Ok((Layer::Ip, data)),
        // A length, as in IEEE 802.3, or the mark of a jumbo frame of that kind.
        ..=1500 | 0x8870 => Ok((Layer::LLC, data)),
        // VLAN tags.
        0x8100 | 0x88A8 | 0x9100 | 0x9200 | 0x9300 => by_ether_type(2, 4, data),
        // VN-Tag; then 802.1BR's E-Tag and Cisco's security group tag.
        0x8926 => by_ether_type(4, 6, data),
        0x893F | 0x8909 => by_ether_type(6, 8, data),
        0x8847 | 0x8848 => mpls(data),
        // PPPoE.
        0x8864 => Layer::PPP.after(6, data),
        0x880B => Ok((Layer::PPP, data)),
        // Ethernet as it is; after FabricPath; after 802.1ah; and after TRILL with its options.
        0x6558 => Ok((Layer::ETHERNET, data)),
        0x8903 => Layer::ETHERNET.after(2, data),
        0x88E7 => Layer::ETHERNET.after(4, data),
        0x22F3 => Layer::ETHERNET.after(6 + 4 * usize::from(u16_at(data, 0)? >> 6 & 0x1F), data),
        // The Network Service Header of RFC 8300.
        0x894F => by_next_protocol(byte_at(data, 3)?)?.after(4 * (byte_at(data, 1)? & 0x3F), data),
        0x88E5 => macsec(data),
        // ERSPAN type II, and type III, which may mirror bare IP.
        0x88BE => Layer::ETHERNET.after(8, data),
        0x22EB => {
            let layer =
                if byte_at(data, 10)? >> 2 & 0x1F == 2 { Layer::Ip } else { Layer::ETHERNET };
            layer.after(12 + optional(byte_at(data, 11)?, 1, 8), data)
        }
        // ARP, Wake-on-LAN, CDP, NHRP, DEC MOP, RARP, AppleTalk, IPX, flow control, LACP, PPPoE
        // discovery, EAPOL, LLDP, HomePlug, PTP, CFM and loopback tests.
        0x0806
        | 0x0842
        | 0x2000..=0x2004
        | 0x6001
        | 0x6002
        | 0x8035
        | 0x809B
        | 0x80F3
        | 0x8137
        | 0x8808
        | 0x8809
        | 0x8863
        | 0x888E
        | 0x88CC
        | 0x88E1
        | 0x88F7
        | 0x8902
        | 0x9000 => Err(NOT_DNS.into()),
        _ => Err(unsupported(format_args!("EtherType {ether_type:#06x}"))),
    }
}

/// NSH and VXLAN-GPE number what they carry in the same way.
pub fn by_next_protocol(protocol: usize) -> Result<Layer, Reason> {
    match protocol {
        1 | 2 => Ok(Layer::Ip),
        3 => Ok(Layer::ETHERNET),
        4 => Ok(Layer::NSH),
        5 => Ok(Layer::MPLS),
        _ => Err(unsupported(format_args!("protocol {protocol} in NSH or VXLAN-GPE"))),
    }
}

/// Labels do not say what they carry, so it is told by its look: IP, or Ethernet with or without a
/// control word (RFC 4448).
fn mpls(data: &[u8]) -> Inner<'_> {
    let last_label = data.as_chunks::<4>().0.iter().position(|label| label[2] & 1 == 1);
    let data = &data[4 * (1 + last_label.ok_or(MALFORMED)?)..];
    let is_ethernet_at = |at: usize| data.get(at..).is_some_and(looks_like_ethernet);
    // An Ethernet address may start as an IP header does, but will not hold the packet's length.
    let is_ip = |len: u16| data.len().abs_diff(len.into()) <= 4 || !is_ethernet_at(0);
    match byte_at(data, 0)? >> 4 {
        4 if is_ip(u16_at(data, 2)?) => Ok((Layer::Ip, data)),
        6 if is_ip(u16_at(data, 4)?.saturating_add(40)) => Ok((Layer::Ip, data)),
        0 if is_ethernet_at(4) => Layer::ETHERNET.after(4, data),
        _ if is_ethernet_at(0) => Ok((Layer::ETHERNET, data)),
        _ => Err(unsupported("MPLS that carries neither IP nor Ethernet")),
    }
}

/// Whether `data` has a common EtherType where an Ethernet frame would.
pub fn looks_like_ethernet(data: &[u8]) -> bool {
    match u16_at(data, 12) {
        Ok(0x0800) => matches!(byte_at(data, 14), Ok(0x45..=0x4F)),
        other => matches!(other, Ok(0x0806 | 0x8100 | 0x86DD | 0x88A8 | 0x8847 | 0x8864)),
    }
}

fn macsec(data: &[u8]) -> Inner<'_> {
    let clear = MacsecSlice::from_slice(data).map_err(|_| MALFORMED)?.ether_payload();
    let clear = clear.ok_or_else(|| unsupported("encrypted MACsec"))?;
    Ok((Layer::EtherType(clear.ether_type.0), clear.payload))
}
