//! Builds packets and capture files.

use std::io::Write;

use etherparse::{IpFragOffset, IpNumber, Ipv4Header, Ipv6FragmentHeader, Ipv6Header, TcpHeader};
use flate2::write::GzEncoder;
use pith_loadgen::traffic::{Answers, Mix, Model};
use pith_protocol::dns::{Builder, Flags, Parser};
use pith_protocol::{Key, message_file};

pub const ASKED: Direction = Direction { is_v6: false, is_reply: false };
pub const ANSWERED: Direction = Direction { is_v6: false, is_reply: true };
pub const RAW: u32 = 101;

pub fn responses() -> Vec<Vec<u8>> {
    let answers = Answers::generate(Model::new(Mix::Resolver, 1), 40).unwrap();
    answers.iter().map(|entry| entry.response.to_vec()).collect()
}

pub fn query_for(response: &[u8]) -> Vec<u8> {
    let (mut parser, mut query) = (Parser::new(), Vec::new());
    let key = Key::of(&parser.parse(response).unwrap(), 0).unwrap();
    Builder::new(&mut query, 0, Flags::RD, key.question).finish().unwrap();
    query
}

#[derive(Clone, Copy, Debug)]
pub struct Direction {
    pub is_v6: bool,
    pub is_reply: bool,
}

impl Direction {
    pub fn ends<T>(self, client: T, server: T) -> (T, T) {
        if self.is_reply { (server, client) } else { (client, server) }
    }

    /// `fragment` is an id, an offset in bytes, and whether more follow.
    pub fn ip(self, protocol: IpNumber, payload: &[u8], fragment: (u16, usize, bool)) -> Vec<u8> {
        let (id, offset, more) = fragment;
        let (offset, (from, to)) =
            (IpFragOffset::try_new(offset as u16 / 8).unwrap(), self.ends(1, 2));
        if !self.is_v6 {
            let plain =
                Ipv4Header::new(payload.len() as u16, 64, protocol, [from; 4], [to; 4]).unwrap();
            let header = Ipv4Header {
                identification: id,
                fragment_offset: offset,
                more_fragments: more,
                ..plain
            };
            return [&header.to_bytes(), payload].concat();
        }
        let extension = Ipv6FragmentHeader::new(protocol, offset, more, id.into());
        let (next_header, extension) = match extension.is_fragmenting_payload() {
            true => (IpNumber::IPV6_FRAGMENTATION_HEADER, &extension.to_bytes()[..]),
            false => (protocol, &[][..]),
        };
        let payload_length = (extension.len() + payload.len()) as u16;
        let header = Ipv6Header {
            payload_length,
            next_header,
            source: [from; 16],
            destination: [to; 16],
            ..Ipv6Header::default()
        };
        [&header.to_bytes(), extension, payload].concat()
    }

    /// In fragments of at most `size` bytes, the last first.
    pub fn udp(self, message: &[u8], size: usize, id: u16) -> Vec<Vec<u8>> {
        let (from, to) = self.ends(40_000, 53);
        let header = [from, to, 8 + message.len() as u16, 0].map(u16::to_be_bytes);
        let datagram = [header.as_flattened(), message].concat();
        let fragment = |(at, part)| {
            self.ip(IpNumber::UDP, part, (id, at * size, (at + 1) * size < datagram.len()))
        };
        datagram.chunks(size).enumerate().rev().map(fragment).collect()
    }

    /// A SYN, then segments of `size` bytes whose sequence numbers wrap.
    pub fn tcp(self, stream: &[u8], size: usize) -> Vec<Vec<u8>> {
        let ((from, to), start) = (self.ends(40_000, 53), u32::MAX - 100);
        let segment = |sequence, syn, data: &[u8]| {
            let header = TcpHeader { syn, ..TcpHeader::new(from, to, sequence, 1000) };
            self.ip(IpNumber::TCP, &[&header.to_bytes(), data].concat(), (0, 0, false))
        };
        let data = stream
            .chunks(size)
            .enumerate()
            .map(|(at, data)| segment(start.wrapping_add((at * size) as u32), false, data));
        [segment(start - 1, true, &[])].into_iter().chain(data).collect()
    }
}

pub fn udp_packets(is_v6: bool, size: usize) -> Vec<Vec<u8>> {
    let exchange = |(response, id): (Vec<u8>, u16)| {
        let query = Direction { is_v6, is_reply: false }.udp(&query_for(&response), size, id);
        [query, Direction { is_v6, is_reply: true }.udp(&response, size, id)].concat()
    };
    responses().into_iter().zip(0..).flat_map(exchange).collect()
}

pub fn words(values: &[u32], is_big: bool) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| if is_big { value.to_be_bytes() } else { value.to_le_bytes() })
        .collect()
}

/// Two 16-bit fields as one word.
pub fn pair(first: u32, second: u32, is_big: bool) -> u32 {
    if is_big { first << 16 | second } else { second << 16 | first }
}

pub fn stream(messages: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut stream = Vec::new();
    messages.into_iter().for_each(|message| message_file::write(&message, &mut stream));
    stream
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// One packet each millisecond.
pub fn pcap(link: u32, packets: &[Vec<u8>], is_big: bool) -> Vec<u8> {
    timed_pcap(link, (0..).step_by(1000).zip(packets.iter().cloned()), is_big)
}

/// Each packet comes with its time in microseconds.
pub fn timed_pcap(
    link: u32,
    packets: impl IntoIterator<Item = (u64, Vec<u8>)>,
    is_big: bool,
) -> Vec<u8> {
    let header = words(&[0xA1B2_C3D4, pair(2, 4, is_big), 0, 0, 65_535, link], is_big);
    let record = |(time, packet): (u64, Vec<u8>)| {
        let (seconds, micros, len) =
            ((time / 1_000_000) as u32, (time % 1_000_000) as u32, packet.len() as u32);
        [words(&[seconds, micros, len, len], is_big), packet].concat()
    };
    header.into_iter().chain(packets.into_iter().flat_map(record)).collect()
}

pub fn block(kind: u32, fields: &[u32], data: &[u8], is_big: bool) -> Vec<u8> {
    let mut body = [&words(fields, is_big), data].concat();
    body.resize(body.len().next_multiple_of(4), 0);
    let len = 12 + body.len() as u32;
    [words(&[kind, len], is_big), body, words(&[len], is_big)].concat()
}

pub fn section(is_big: bool) -> Vec<u8> {
    block(0x0A0D_0D0A, &[0x1A2B_3C4D, pair(1, 0, is_big), !0, !0], &[], is_big)
}

/// One packet each millisecond.
pub fn pcapng(link: u32, packets: &[Vec<u8>], is_big: bool) -> Vec<u8> {
    let interface = block(1, &[pair(link, 0, is_big), 0], &[], is_big);
    let record = |(packet, at): (&Vec<u8>, u32)| {
        block(6, &[0, 0, at * 1000, packet.len() as u32, packet.len() as u32], packet, is_big)
    };
    section(is_big)
        .into_iter()
        .chain(interface)
        .chain(packets.iter().zip(0..).flat_map(record))
        .collect()
}

/// Spaces are ignored.
pub fn hex(text: &str) -> Vec<u8> {
    const_hex::decode(text.replace(' ', "")).unwrap()
}
