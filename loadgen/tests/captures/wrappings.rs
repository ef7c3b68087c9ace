//! Link types and tunnels.

use etherparse::IpNumber;

use crate::craft::*;
use crate::reading::*;

/// Each is a link type, and then headers from the outside in, which end where IPv4 starts.
/// A header is in hex, or is one of those that [`wrap`] knows.
const WRAPPINGS: &[(&str, u32, &str)] = &[
    ("802.3 with SNAP", 1, "macs, 05DC, snap"),
    ("PPPoE", 1, "macs, 8864, pppoe, 0021"),
    ("PPPoE in a VLAN, with a short protocol", 1, "macs, 8100 0001 8864, pppoe, 21"),
    ("MPLS", 1, "macs, 8847 00010040 00020140"),
    ("Ethernet in MPLS", 1, "macs, 8847 00020140 00000000, ethernet"),
    ("the same without a control word", 1, "macs, 8847 00020140, ethernet"),
    ("802.1ah", 1, "macs, 88E7 00000001, ethernet"),
    ("VN-Tag", 1, "macs, 8926 00000000 0800"),
    ("E-Tag", 1, "macs, 893F 000000000000 0800"),
    ("Cisco metadata", 1, "macs, 8909 010100010005 0800"),
    ("TRILL", 1, "macs, 22F3 0005 0001 0002, ethernet"),
    ("NSH", 1, "macs, 894F 0FC2 0201 000001FF"),
    ("Token Ring", 6, "1040, macs, snap"),
    ("FDDI", 10, "50, macs, snap"),
    ("PPP", 9, "FF03 0021"),
    ("PPP with a direction", 204, "01 FF03 0021"),
    ("multilink PPP", 9, "FF03 003D C0000001 0021"),
    ("bare PPPoE", 51, "pppoe, 0021"),
    ("Cisco HDLC", 104, "0F00 0800"),
    ("ATM", 100, "snap"),
    ("Frame Relay", 107, "1841 03CC"),
    ("802.11", 105, "wifi"),
    (
        "802.11 with four addresses and QoS",
        105,
        "8803 0000, macs, 020000000003 0000 020000000004 0000, snap",
    ),
    (
        "A-MSDU",
        105,
        "8801 0000, macs, 020000000003 0000 8000, macs, 0009 AAAA03000000 88B5 00 00, macs, length, snap",
    ),
    ("radiotap", 127, "0000 0800 00000000, wifi"),
    (
        "radiotap with padding",
        127,
        "0000 0900 02000000 20 8801 0000, macs, 020000000003 0000 0000 0000, snap",
    ),
    ("PPI", 192, "0000 0800 69000000, wifi"),
    ("pflog", 117, "3D02, zeros 62"),
    ("enc", 109, "02000000, zeros 8"),
    ("PKTAP", 258, "6C000000 01000000 01000000, zeros 96, ethernet"),
    ("Juniper", 178, "4D4743 80 0003 030101, ethernet"),
    ("NFLOG", 239, "02000000 0500 0A00 00000000, attribute"),
    ("IP in IP", RAW, "ip 4"),
    ("IP in IPv6", RAW, "ipv6 4"),
    ("6in4", RAW, "ip 41, ipv6 4"),
    ("EtherIP", RAW, "ip 97, 3000, ethernet"),
    ("GRE", RAW, "ip 47, 0000 0800"),
    ("GRE with every field", RAW, "ipv6 47, B000 6558 00000000 00000001 00000002, ethernet"),
    ("PPTP", RAW, "ip 47, 3081 880B 0100 0001 00000001 00000001 FF03 0021"),
    ("MPLS in GRE", RAW, "ip 47, 0000 8847 00020140"),
    ("WCCP", RAW, "ip 47, 0000 883E 00000000"),
    ("Aruba", RAW, "ip 47, 0000 8200, wifi"),
    ("ERSPAN I", RAW, "ip 47, 0000 88BE, ethernet"),
    ("ERSPAN II", RAW, "ip 47, 1000 88BE 00000001 10000001 00000000, ethernet"),
    ("ERSPAN III", RAW, "ip 47, 1000 22EB 00000001 20000001 00000000 00000000, ethernet"),
    (
        "ERSPAN III with a subheader",
        RAW,
        "ip 47, 0000 22EB 20000001 00000000 00000001 0C, zeros 7, ethernet",
    ),
    ("GRE in UDP", RAW, "udp 4754, 0000 0800"),
    ("MPLS in UDP", RAW, "udp 6635, 00020140"),
    ("VXLAN", RAW, "vxlan"),
    ("VXLAN on Linux's port", RAW, "udp 8472, 08000000 00000100, ethernet"),
    ("VXLAN-GPE", RAW, "udp 4790, 0C000001 00000100"),
    ("Geneve", RAW, "udp 6081, 0200 6558 00000100 01080101 00000000, ethernet"),
    ("GTP-U", RAW, "udp 2152, 30FF, gtp"),
    ("GTP-U with an extension", RAW, "udp 2152, 34FF, gtp, 0000 00 85 01 0001 00"),
    ("Teredo", RAW, "udp 3544, 0001 0000, zeros 9, 0000 FFFF FFFFFFFF, ipv6 4"),
    ("AYIYA", RAW, "udp 5072, 41521129 00000000, zeros 36, ipv6 4"),
    ("L2TP", RAW, "udp 1701, 0A02 0001 0001 00000000 0002 0000 FF03 0021"),
    ("L2TPv3", RAW, "ip 115, 00000001, ethernet"),
    ("LISP", RAW, "udp 4341, zeros 8"),
    ("CAPWAP", RAW, "udp 5247, 00100200 00000000, ethernet"),
    ("TZSP", RAW, "udp 37008, 01000001 00 0A0100 01, ethernet"),
    ("nested", RAW, "vxlan, ip 47, 0000 0800, udp 2152, 30FF, gtp, vxlan"),
];

fn wrap(headers: &str, packet: &[u8]) -> Vec<u8> {
    headers.rsplit(", ").fold(packet.to_vec(), |inner, header| {
        let (len, number) = (inner.len() as u16, |text: &str| text.parse::<u16>().unwrap());
        let same_as = |headers: &str| wrap(headers, &inner);
        match header.split_once(' ').unwrap_or((header, "")) {
            (version @ ("ip" | "ipv6"), protocol) => {
                let direction = Direction { is_v6: version == "ipv6", is_reply: false };
                direction.ip(IpNumber(number(protocol) as u8), &inner, (0, 0, false))
            }
            ("udp", port) => {
                same_as(&format!("ip 17, C000 {:04X} {:04X} 0000", number(port), 8 + len))
            }
            ("zeros", count) => same_as(&"00".repeat(number(count).into())),
            ("macs", _) => same_as("00000C000001 00000C000002"),
            ("ethernet", _) => same_as("macs, 0800"),
            ("snap", _) => same_as("AAAA03 000000 0800"),
            ("wifi", _) => same_as("0801 0000, macs, 020000000003 0000, snap"),
            ("vxlan", _) => same_as("udp 4789, 08000000 00000100, ethernet"),
            ("length", _) => same_as(&format!("{len:04X}")),
            ("pppoe", _) => same_as("1100 0001, length"),
            ("gtp", _) => same_as(&format!("{len:04X} 00000001")),
            ("attribute", _) => same_as(&format!("{:04X} 0900", (4 + len).swap_bytes())),
            _ => [hex(header), inner].concat(),
        }
    })
}

fn wrapped(link: u32, headers: &str, packets: &[Vec<u8>]) -> Vec<u8> {
    pcap(link, &Vec::from_iter(packets.iter().map(|packet| wrap(headers, packet))), false)
}

#[test]
fn every_wrapping_gives_the_same_dns() {
    let packets = udp_packets(false, 8000);
    for &(name, link, headers) in WRAPPINGS {
        assert_whole(&wrapped(link, headers, &packets), name);
    }
}

#[test]
#[ignore = "needs tshark"]
fn tshark_finds_the_same_dns_in_every_wrapping() {
    let packets = &udp_packets(false, 8000)[..2];
    // tshark reads these only when it is told what they carry.
    let told = ["L2TPv3", "VXLAN on Linux's port"];
    let wrappings = Vec::from_iter(WRAPPINGS.iter().filter(|(name, ..)| !told.contains(name)));
    // Each is a section of one file, since tshark is slow to start.
    let sections = wrappings.iter().map(|&&(_, link, headers)| {
        pcapng(link, &[wrap(headers, &packets[0]), wrap(headers, &packets[1])], false)
    });
    let file = Vec::from_iter(sections).concat();
    let flags =
        String::from_utf8(pipe("tshark", "-nr - -T fields -e dns.flags.response", &file)).unwrap();
    let found = Vec::from_iter(flags.lines().map(|flag| !flag.is_empty()));
    assert_eq!(found.len(), 2 * wrappings.len());
    let missed = wrappings.iter().zip(found.chunks(2)).filter(|(_, found)| found.contains(&false));
    assert_eq!(Vec::from_iter(missed.map(|((name, ..), _)| *name)), [""; 0]);
}

#[test]
fn fragments_are_joined_inside_and_outside_a_tunnel() {
    let inner = udp_packets(false, 64).into_iter().zip(1..);
    let outer = inner.flat_map(|(packet, id)| {
        let gre = wrap("0000 0800", &packet);
        [(16, &gre[16..], false), (0, &gre[..16], true)]
            .map(|(offset, part, more)| ASKED.ip(IpNumber::GRE, part, (id, offset, more)))
    });
    assert_whole(&pcap(RAW, &Vec::from_iter(outer), false), "fragments");
}

#[test]
fn what_cannot_be_opened_is_named() {
    let too_deep = ["ip 4"; 70].join(", ");
    for (link, headers, name) in [
        (RAW, "ip 50", "encrypted IPsec (ESP)"),
        (RAW, "ip 108", "IP protocol 108 (IPComp)"),
        (RAW, "udp 51820", "WireGuard"),
        (RAW, "ip 47, 0000 1234", "EtherType 0x1234"),
        (RAW, &too_deep, "packet with over 64 headers"),
        (9, "00FD", "compressed or encrypted PPP"),
        (105, "0841, zeros 22", "encrypted 802.11"),
        (999, "00", "link type 999"),
    ] {
        let error = read(&wrapped(link, headers, &udp_packets(false, 8000))).err().expect(name);
        let want = format!("{name}, which is not supported: 80");
        assert!(error.to_string().contains(&want), "{error}");
    }
}

#[test]
fn a_wrapping_that_is_cut_or_damaged_anywhere_is_survived() {
    let query = &udp_packets(false, 8000)[0];
    for &(name, link, headers) in WRAPPINGS {
        let whole = wrap(headers, query);
        let cut = Vec::from_iter((0..whole.len()).map(|len| whole[..len].to_vec()));
        assert!(read(&pcap(link, &cut, false)).is_err(), "{name}");
        let damaged = (0..whole.len() - query.len()).flat_map(|at| {
            [0, 1, 0x80, 0xFF].map(|byte| [&whole[..at], &[byte], &whole[at + 1..]].concat())
        });
        let packets = Vec::from_iter(damaged.chain([whole.clone()]));
        assert!(read(&pcap(link, &packets, false)).unwrap().census.queries >= 1, "{name}");
    }
}
