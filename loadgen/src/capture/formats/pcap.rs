//! The two containers that tcpdump and Wireshark write.

use pcap_parser::nom::{Err, IResult};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, InterfaceDescriptionBlock, OptionCode, PcapHeader};

use super::format::{Format, Step};
use crate::capture::packets::{Packet, Packets};
use crate::capture::pairing::Pairing;

const NANOS: u64 = 1_000_000_000;
const OBSOLETE_PACKET_BLOCK: u32 = 2;
const MAX_INTERFACES: usize = 1 << 16;

pub struct Pcap {
    header: PcapHeader,
    packets: Packets,
}

impl Pcap {
    pub fn new(ports: &[u16]) -> Self {
        Self { header: PcapHeader::new(), packets: Packets::new(ports) }
    }

    /// Whether `bytes` start with a magic number and the major version.
    pub fn starts(bytes: &[u8]) -> bool {
        matches!(
            bytes,
            [0xA1, 0xB2, 0xC3, 0xD4, 0, 2, ..]
                | [0xA1, 0xB2, 0x3C, 0x4D, 0, 2, ..]
                | [0xD4, 0xC3, 0xB2, 0xA1, 2, 0, ..]
                | [0x4D, 0x3C, 0xB2, 0xA1, 2, 0, ..]
                | [0x34, 0xCD, 0xB2, 0xA1, 2, 0, ..]
        )
    }
}

impl Format for Pcap {
    fn step(&mut self, bytes: &[u8], out: &mut Pairing) -> Step {
        // Files that were joined with cat have a header each.
        if Self::starts(bytes) {
            let parsed = pcap_parser::parse_pcap_header(bytes);
            return take(bytes, parsed, |header| self.header = header);
        }
        let parse = match &self.header {
            header if header.is_bigendian() => pcap_parser::parse_pcap_frame_be,
            header if header.is_modified_format() => pcap_parser::parse_pcap_frame_modified,
            _ => pcap_parser::parse_pcap_frame,
        };
        take(bytes, parse(bytes), |frame| {
            let unit = if self.header.is_nanosecond_precision() { 1 } else { 1000 };
            let packet = Packet {
                // The upper half of the field tells of frame check sequences.
                link_type: self.header.network.0 as u16,
                interface: 0,
                time: Some(u64::from(frame.ts_sec) * NANOS + u64::from(frame.ts_usec) * unit),
                data: frame.data,
                is_snapped: frame.caplen < frame.origlen,
            };
            self.packets.push(packet, out);
        })
    }

    fn finish(&mut self, rest: &[u8], out: &mut Pairing) -> bool {
        self.packets.finish(out);
        rest.is_empty()
    }
}

pub struct Pcapng {
    is_big_endian: bool,
    /// Those of the current section.
    interfaces: Vec<Interface>,
    packets: Packets,
}

struct Interface {
    link_type: u16,
    ticks_per_second: u64,
    /// Added to each packet's time.
    offset_seconds: i64,
}

/// What the three kinds of packet block have in common.
struct PacketBlock<'a> {
    interface: u32,
    /// The upper and lower half of its time.
    ticks: Option<[u32; 2]>,
    data: &'a [u8],
    original_len: u32,
}

impl Pcapng {
    pub fn new(ports: &[u16]) -> Self {
        Self { is_big_endian: false, interfaces: Vec::new(), packets: Packets::new(ports) }
    }

    fn read(&mut self, block: Block<'_>, out: &mut Pairing) {
        let packet = match &block {
            Block::SectionHeader(section) => {
                self.is_big_endian = section.big_endian();
                return self.interfaces.clear();
            }
            Block::InterfaceDescription(block) if self.interfaces.len() < MAX_INTERFACES => {
                return self.interfaces.push(Interface::new(block, self.is_big_endian));
            }
            Block::EnhancedPacket(block) => Some(PacketBlock {
                interface: block.if_id,
                ticks: Some([block.ts_high, block.ts_low]),
                data: block.packet_data(),
                original_len: block.origlen,
            }),
            Block::SimplePacket(block) => Some(PacketBlock {
                interface: 0,
                ticks: None,
                data: block.packet_data(),
                original_len: block.origlen,
            }),
            Block::Unknown(block)
                if self.word(block.block_type.to_le_bytes()) == OBSOLETE_PACKET_BLOCK =>
            {
                self.obsolete_packet(block.data)
            }
            _ => return,
        };
        let Some(PacketBlock { interface, ticks, data, original_len }) = packet else {
            return out.skip("malformed packet block");
        };
        let Some(described) = self.interfaces.get(interface as usize) else {
            return out.skip("packet of an undeclared interface");
        };
        let (link_type, time) = (described.link_type, ticks.map(|ticks| described.time(ticks)));
        let is_snapped = data.len() < original_len as usize;
        self.packets.push(Packet { link_type, interface, time, data, is_snapped }, out);
    }

    /// It is laid out as an Enhanced Packet Block, but half of its first word counts drops.
    fn obsolete_packet<'a>(&self, body: &'a [u8]) -> Option<PacketBlock<'a>> {
        let (&words, _) = body.as_chunks().0.split_first_chunk()?;
        let [first, high, low, len, original_len] = words.map(|word| self.word(word));
        let interface = if self.is_big_endian { first >> 16 } else { first & 0xFFFF };
        let data = body[size_of_val(&words)..].get(..len as usize)?;
        Some(PacketBlock { interface, ticks: Some([high, low]), data, original_len })
    }

    fn word(&self, bytes: [u8; 4]) -> u32 {
        if self.is_big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
    }
}

impl Format for Pcapng {
    fn step(&mut self, bytes: &[u8], out: &mut Pairing) -> Step {
        let parse = match self.is_big_endian {
            true => pcap_parser::parse_block_be,
            false => pcap_parser::parse_block_le,
        };
        take(bytes, parse(bytes), |block| self.read(block, out))
    }

    fn finish(&mut self, rest: &[u8], out: &mut Pairing) -> bool {
        self.packets.finish(out);
        rest.is_empty()
    }
}

impl Interface {
    fn new(block: &InterfaceDescriptionBlock<'_>, is_big_endian: bool) -> Self {
        let ticks_per_second = match block.if_tsresol {
            exponent @ ..0x80 => 10_u64.saturating_pow(exponent.into()),
            exponent => 2_u64.saturating_pow((exponent & 0x7F).into()),
        };
        // The library reads this option as little-endian in every file.
        let option = block.options.iter().find(|option| option.code == OptionCode::IfTsoffset);
        let offset = option.and_then(|option| option.value().first_chunk().copied());
        let decode = if is_big_endian { i64::from_be_bytes } else { i64::from_le_bytes };
        let offset_seconds = offset.map_or(0, decode);
        Self { link_type: block.linktype.0 as u16, ticks_per_second, offset_seconds }
    }

    /// In nanoseconds since 1970.
    fn time(&self, [high, low]: [u32; 2]) -> u64 {
        let (ticks, nanos) = (i128::from(high) << 32 | i128::from(low), i128::from(NANOS));
        let time = ticks * nanos / i128::from(self.ticks_per_second);
        (time + i128::from(self.offset_seconds) * nanos).clamp(0, u64::MAX.into()) as u64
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
