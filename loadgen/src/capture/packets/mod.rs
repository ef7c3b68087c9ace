//! Finds the DNS messages in captured packets, through link layers, tunnels, fragments and TCP.

mod ether_types;
mod layer;
mod links;
mod messages;
mod recent;
mod tcp;
mod tunnels;
mod wifi;

use std::net::{IpAddr, SocketAddr};

use etherparse::defrag::IpDefragBuf;
use etherparse::{IpFragOffset, IpNumber, Ipv6ExtensionSlice, LaxIpSlice, TcpSlice, UdpSlice};

use self::layer::{Layer, MALFORMED, NOT_DNS, unsupported};
use self::messages::{Arrival, History, Messages};
use self::recent::Recent;
use self::tcp::Streams;
use super::census::{Reason, hash_of};
use super::pairing::{Pairing, SNAPPED};

/// How many headers may wrap one another. Each VXLAN tunnel takes three.
const MAX_DEPTH: u32 = 64;
/// In nanoseconds. After this long, fragments with the same identification are another packet's.
const FRAGMENT_LIFETIME: u64 = 30_000_000_000;
const INCOMPLETE: &str = "fragmented packet that was never completed";

pub struct Packet<'a> {
    pub link_type: u16,
    pub interface: u32,
    /// In nanoseconds since 1970.
    pub time: Option<u64>,
    pub data: &'a [u8],
    /// Whether its end was not captured.
    pub is_snapped: bool,
}

/// What is kept from one packet to the next.
pub struct Packets {
    ports: Vec<u16>,
    fragments: Recent<FragmentKey, (Option<u64>, IpDefragBuf)>,
    streams: Streams,
    history: History,
}

/// The hosts, the protocol, the identification and the place. Each copy is joined by itself.
type FragmentKey = ([IpAddr; 2], IpNumber, u32, u64);

/// What is known of a packet while its headers are taken off.
#[derive(Clone, Copy)]
struct Context {
    arrival: Arrival,
    depth: u32,
}

impl Packets {
    pub fn new(ports: &[u16]) -> Self {
        let (fragments, streams) = (Recent::new(), Streams::new());
        Self { ports: ports.to_vec(), fragments, streams, history: History::default() }
    }

    pub fn push(&mut self, packet: Packet<'_>, out: &mut Pairing) {
        let Packet { link_type, interface, time, data, is_snapped } = packet;
        let place = hash_of((interface, links::interface_marks(link_type, data)));
        let arrival = Arrival { time, place, serial: 0, is_snapped };
        self.read(Layer::Link(link_type), data, Context { arrival, depth: 0 }, out);
    }

    pub fn finish(&mut self, out: &mut Pairing) {
        self.fragments.drain().for_each(|_| out.skip(INCOMPLETE));
        self.streams.finish(&mut Messages { history: &mut self.history, pairing: out });
    }

    /// Reads all that `data` wraps, or counts why it cannot.
    fn read(&mut self, layer: Layer, data: &[u8], context: Context, out: &mut Pairing) {
        match self.unwrap(layer, data, context, out) {
            Ok(()) => {}
            Err(reason) if context.arrival.is_snapped && reason == MALFORMED => out.skip(SNAPPED),
            Err(reason) => out.skip(reason),
        }
    }

    fn unwrap(
        &mut self,
        layer: Layer,
        data: &[u8],
        mut context: Context,
        out: &mut Pairing,
    ) -> Result<(), Reason> {
        context.depth += 1;
        let (inner, data) = match layer {
            _ if context.depth > MAX_DEPTH => {
                return Err(unsupported(format_args!("packet with over {MAX_DEPTH} headers")));
            }
            Layer::Link(link_type) => links::unwrap(link_type, data)?,
            Layer::EtherType(ether_type) => ether_types::unwrap(ether_type, data)?,
            Layer::Ip => return self.ip(data, context, out),
            Layer::Subframes => {
                wifi::subframes(data).for_each(|frame| self.read(Layer::LLC, frame, context, out));
                return Ok(());
            }
        };
        self.unwrap(inner, data, context, out)
    }

    fn ip(&mut self, data: &[u8], mut context: Context, out: &mut Pairing) -> Result<(), Reason> {
        if !matches!(data.first(), None | Some(0x40..=0x4F | 0x60..=0x6F)) {
            return Err(NOT_DNS.into());
        }
        // The lax parser accepts a packet that a mirror has cut, and the length of zero that
        // segmentation offload leaves.
        let Ok((ip, None)) = LaxIpSlice::from_slice(data) else { return Err(MALFORMED.into()) };
        let (hosts, payload) = ([ip.source_addr(), ip.destination_addr()], ip.payload());
        let (id, offset, has_more) = fragment_fields(&ip);
        let arrival = &mut context.arrival;
        (arrival.serial, arrival.is_snapped) = (id, payload.incomplete);
        arrival.place = hash_of((arrival.place, context.depth));
        let mut whole = None;
        if payload.fragmented {
            if payload.incomplete {
                return Err(SNAPPED.into());
            }
            let key = (hosts, payload.ip_number, id, arrival.place);
            let (since, mut joined) = self.take_fragments(&key, arrival.time, out);
            joined.add(offset, has_more, payload.payload).map_err(|_| MALFORMED)?;
            if !joined.is_complete() {
                let held = joined.data().len();
                let forgotten = self.fragments.insert(key, (since, joined), held);
                forgotten.iter().for_each(|_| out.skip(INCOMPLETE));
                return Ok(());
            }
            whole = Some(joined);
        }
        let data = whole.as_ref().map_or(payload.payload, |whole| whole.data());
        if let Some((inner, data)) =
            self.transport(hosts, payload.ip_number, data, context.arrival, out)?
        {
            self.read(inner, data, context, out);
        }
        Ok(())
    }

    /// The earlier fragments of a packet, and when the first of them came.
    fn take_fragments(
        &mut self,
        key: &FragmentKey,
        now: Option<u64>,
        out: &mut Pairing,
    ) -> (Option<u64>, IpDefragBuf) {
        if let Some((since, joined)) = self.fragments.remove(key) {
            if since.zip(now).is_none_or(|(since, now)| since.abs_diff(now) <= FRAGMENT_LIFETIME) {
                return (since, joined);
            }
            out.skip(INCOMPLETE);
        }
        (now, IpDefragBuf::new(key.1, Vec::new(), Vec::new()))
    }

    /// Reads DNS, or returns what a tunnel carries.
    fn transport<'a>(
        &mut self,
        hosts: [IpAddr; 2],
        protocol: IpNumber,
        data: &'a [u8],
        arrival: Arrival,
        out: &mut Pairing,
    ) -> Result<Option<(Layer, &'a [u8])>, Reason> {
        let dns_flow = |ports: [u16; 2]| {
            let is_dns = ports.iter().any(|port| self.ports.contains(port));
            is_dns.then(|| [0, 1].map(|end| SocketAddr::new(hosts[end], ports[end])))
        };
        let malformed = if arrival.is_snapped { SNAPPED } else { MALFORMED };
        let mut out = Messages { history: &mut self.history, pairing: out };
        match protocol {
            IpNumber::UDP => {
                let udp = UdpSlice::from_slice_lax(data).map_err(|_| malformed)?;
                let ports = [udp.source_port(), udp.destination_port()];
                match dns_flow(ports) {
                    Some(flow) => out.push(flow, arrival, udp.payload()),
                    None => return tunnels::over_udp(ports, udp.payload()).map(Some),
                }
            }
            IpNumber::TCP => {
                let tcp = TcpSlice::from_slice(data).map_err(|_| malformed)?;
                let ports = [tcp.source_port(), tcp.destination_port()];
                match dns_flow(ports) {
                    Some(flow) => self.streams.push(flow, arrival, &tcp, &mut out),
                    None => return Err(tunnels::over_tcp(ports)),
                }
            }
            _ => return tunnels::over_ip(protocol, data).map(Some),
        }
        Ok(None)
    }
}

/// The identification, the offset, and whether more fragments follow.
fn fragment_fields(ip: &LaxIpSlice<'_>) -> (u32, IpFragOffset, bool) {
    match ip {
        LaxIpSlice::Ipv4(ip) => {
            let header = ip.header();
            (header.identification().into(), header.fragments_offset(), header.more_fragments())
        }
        LaxIpSlice::Ipv6(ip) => {
            let fields = ip.extensions().clone().into_iter().find_map(|extension| {
                let Ipv6ExtensionSlice::Fragment(header) = extension else { return None };
                Some((header.identification(), header.fragment_offset(), header.more_fragments()))
            });
            fields.unwrap_or_default()
        }
    }
}
