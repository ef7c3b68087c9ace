//! Finds the DNS messages in captured packets, through link layers, fragments and TCP.

use std::net::{IpAddr, SocketAddr};

use etherparse::defrag::IpDefragBuf;
use etherparse::{
    EtherType, IpFragOffset, IpNumber, Ipv6ExtensionSlice, NetSlice, SlicedPacket, TcpSlice,
    UdpSlice,
};
use pcap_parser::Linktype;

use super::recent::Recent;
use super::tcp::Streams;
use super::{Pairing, Sighting};

const INCOMPLETE: &str = "fragmented packet that was never completed";
const MALFORMED: &str = "malformed packet";
const NOT_DNS: &str = "not DNS";

/// A sender, then a receiver.
pub(super) type Flow = [SocketAddr; 2];

pub(super) struct Packets {
    ports: Vec<u16>,
    fragments: Recent<([IpAddr; 2], IpNumber, u32), IpDefragBuf>,
    streams: Streams,
}

struct Fragment {
    id: u32,
    offset: IpFragOffset,
    has_more: bool,
}

impl Packets {
    pub fn new(ports: &[u16]) -> Self {
        Self { ports: ports.to_vec(), fragments: Recent::new(), streams: Streams::new() }
    }

    /// `is_snapped` says that the packet's end was not captured.
    pub fn push(
        &mut self,
        link: Linktype,
        time: Option<u64>,
        data: &[u8],
        is_snapped: bool,
        out: &mut Pairing,
    ) {
        match self.unwrap(link, time, data, out) {
            Ok(()) => {}
            Err(MALFORMED) if is_snapped => out.skip("packet cut by the snapshot length"),
            Err(reason) => out.skip(reason),
        }
    }

    pub fn finish(&mut self, out: &mut Pairing) {
        self.fragments.drain().for_each(|_| out.skip(INCOMPLETE));
        self.streams.finish(out);
    }

    fn unwrap(
        &mut self,
        link: Linktype,
        time: Option<u64>,
        data: &[u8],
        out: &mut Pairing,
    ) -> Result<(), &'static str> {
        let packet = slice(link, data)?;
        let (hosts, ip, fragment) = match &packet.net {
            Some(NetSlice::Ipv4(ip)) => {
                let header = ip.header();
                let (id, offset) = (header.identification().into(), header.fragments_offset());
                let fragment = Fragment { id, offset, has_more: header.more_fragments() };
                (
                    [header.source_addr(), header.destination_addr()].map(IpAddr::from),
                    ip.payload(),
                    Some(fragment),
                )
            }
            Some(NetSlice::Ipv6(ip)) => {
                let fragment = ip.extensions().clone().into_iter().find_map(|extension| {
                    let Ipv6ExtensionSlice::Fragment(header) = extension else { return None };
                    let (id, offset) = (header.identification(), header.fragment_offset());
                    Some(Fragment { id, offset, has_more: header.more_fragments() })
                });
                (
                    [ip.header().source_addr(), ip.header().destination_addr()].map(IpAddr::from),
                    ip.payload(),
                    fragment,
                )
            }
            _ => return Err(NOT_DNS),
        };
        let Some(Fragment { id, offset, has_more }) = fragment.filter(|_| ip.fragmented) else {
            return self.transport(hosts, ip.ip_number, ip.payload, time, out);
        };
        let key = (hosts, ip.ip_number, id);
        let mut whole = self
            .fragments
            .remove(&key)
            .unwrap_or_else(|| IpDefragBuf::new(ip.ip_number, Vec::new(), Vec::new()));
        whole.add(offset, has_more, ip.payload).map_err(|_| MALFORMED)?;
        if whole.is_complete() {
            return self.transport(hosts, ip.ip_number, whole.data(), time, out);
        }
        let held = whole.data().len();
        self.fragments.insert(key, whole, held).iter().for_each(|_| out.skip(INCOMPLETE));
        Ok(())
    }

    fn transport(
        &mut self,
        hosts: [IpAddr; 2],
        protocol: IpNumber,
        payload: &[u8],
        time: Option<u64>,
        out: &mut Pairing,
    ) -> Result<(), &'static str> {
        let flow = |ports: [u16; 2]| {
            let is_dns = ports.iter().any(|port| self.ports.contains(port));
            is_dns.then(|| [0, 1].map(|end| SocketAddr::new(hosts[end], ports[end]))).ok_or(NOT_DNS)
        };
        match protocol {
            IpNumber::UDP => {
                let udp = UdpSlice::from_slice(payload).map_err(|_| MALFORMED)?;
                let flow = flow([udp.source_port(), udp.destination_port()])?;
                out.push(Sighting::on(flow, time, udp.payload()));
            }
            IpNumber::TCP => {
                let tcp = TcpSlice::from_slice(payload).map_err(|_| MALFORMED)?;
                self.streams.push(
                    flow([tcp.source_port(), tcp.destination_port()])?,
                    time,
                    &tcp,
                    out,
                );
            }
            _ => return Err(NOT_DNS),
        }
        Ok(())
    }
}

impl<'a> Sighting<'a> {
    pub(super) fn on([from, to]: Flow, time: Option<u64>, message: &'a [u8]) -> Self {
        let conversation = super::exchanges::hash_of((from.min(to), from.max(to)));
        Self { time, conversation: Some(conversation), message }
    }
}

/// Takes off the link layer. The offsets are those of <https://www.tcpdump.org/linktypes.html>.
fn slice(link: Linktype, data: &[u8]) -> Result<SlicedPacket<'_>, &'static str> {
    let after = |len: usize| data.get(len..).ok_or(MALFORMED);
    let typed = |type_at: usize, len: usize| {
        let payload = after(len)?;
        Ok::<_, &str>(SlicedPacket::from_ether_type(
            EtherType(u16::from_be_bytes([data[type_at], data[type_at + 1]])),
            payload,
        ))
    };
    let sliced = match link {
        Linktype::ETHERNET => SlicedPacket::from_ethernet(data),
        Linktype::LINUX_SLL => typed(14, 16)?,
        Linktype::LINUX_SLL2 => typed(0, 20)?,
        // Older systems wrote raw IP as 12 or 14.
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 | Linktype(12 | 14) => {
            SlicedPacket::from_ip(data)
        }
        // The address family differs between systems, but the IP header tells its own version.
        Linktype::NULL | Linktype::LOOP => SlicedPacket::from_ip(after(4)?),
        _ => return Err("link type that is not supported"),
    };
    sliced.map_err(|_| MALFORMED)
}
