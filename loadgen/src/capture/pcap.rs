//! The two containers that tcpdump and Wireshark write.

use pcap_parser::nom::{Err, IResult};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, Linktype, PcapHeader};

use super::packets::Packets;
use super::{Format, Pairing, Step};

const NANOS: u64 = 1_000_000_000;

pub(super) struct Pcap {
    header: Option<PcapHeader>,
    packets: Packets,
}

impl Pcap {
    pub fn new(ports: &[u16]) -> Self {
        Self { header: None, packets: Packets::new(ports) }
    }
}

impl Format for Pcap {
    fn step(&mut self, bytes: &[u8], out: &mut Pairing) -> Step {
        let Some(header) = &self.header else {
            return take(bytes, pcap_parser::parse_pcap_header(bytes), |header| {
                self.header = Some(header)
            });
        };
        let parse = if header.is_bigendian() {
            pcap_parser::parse_pcap_frame_be
        } else {
            pcap_parser::parse_pcap_frame
        };
        take(bytes, parse(bytes), |packet| {
            let unit = if header.is_nanosecond_precision() { 1 } else { 1000 };
            let time = u64::from(packet.ts_sec) * NANOS + u64::from(packet.ts_usec) * unit;
            // The upper half of the field tells of frame check sequences.
            let link = Linktype(header.network.0 & 0xFFFF);
            self.packets.push(link, Some(time), packet.data, packet.caplen < packet.origlen, out);
        })
    }

    fn finish(&mut self, rest: &[u8], out: &mut Pairing) -> bool {
        self.packets.finish(out);
        rest.is_empty()
    }
}

pub(super) struct Pcapng {
    is_big_endian: bool,
    /// Of each interface in the section: its link type, and its clock's ticks per second.
    interfaces: Vec<(Linktype, u64)>,
    packets: Packets,
}

impl Pcapng {
    pub fn new(ports: &[u16]) -> Self {
        Self { is_big_endian: false, interfaces: Vec::new(), packets: Packets::new(ports) }
    }

    fn packet(
        &mut self,
        interface: u32,
        ticks: Option<u64>,
        block: &impl PcapNGPacketBlock,
        out: &mut Pairing,
    ) {
        let Some(&(link, per_second)) = self.interfaces.get(interface as usize) else {
            return out.skip("packet of an undeclared interface");
        };
        let time = ticks
            .map(|ticks| (u128::from(ticks) * u128::from(NANOS) / u128::from(per_second)) as u64);
        self.packets.push(link, time, block.packet_data(), block.truncated(), out);
    }
}

impl Format for Pcapng {
    fn step(&mut self, bytes: &[u8], out: &mut Pairing) -> Step {
        let parse = if self.is_big_endian {
            pcap_parser::parse_block_be
        } else {
            pcap_parser::parse_block_le
        };
        take(bytes, parse(bytes), |block| match block {
            Block::SectionHeader(section) => {
                self.is_big_endian = section.big_endian();
                self.interfaces.clear();
            }
            Block::InterfaceDescription(interface) => {
                let per_second = match interface.if_tsresol {
                    exponent @ ..0x80 => 10_u64.saturating_pow(exponent.into()),
                    exponent => 2_u64.saturating_pow((exponent & 0x7F).into()),
                };
                self.interfaces.push((interface.linktype, per_second));
            }
            Block::EnhancedPacket(packet) => {
                let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
                self.packet(packet.if_id, Some(ticks), &packet, out);
            }
            Block::SimplePacket(packet) => self.packet(0, None, &packet, out),
            _ => {}
        })
    }

    fn finish(&mut self, rest: &[u8], out: &mut Pairing) -> bool {
        self.packets.finish(out);
        rest.is_empty()
    }
}

/// Hands a parsed record to `handle`.
fn take<T, E>(bytes: &[u8], parsed: IResult<&[u8], T, E>, handle: impl FnOnce(T)) -> Step {
    match parsed {
        Ok((rest, record)) => {
            handle(record);
            Step::Took(bytes.len() - rest.len())
        }
        Err(Err::Incomplete(_)) => Step::NeedsMore,
        Err(_) => Step::Damaged,
    }
}
