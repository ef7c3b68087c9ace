//! One query or reply as a frame: its length, then the protocol buffer of `dnstap.proto`.

use std::net::{IpAddr, SocketAddr};
use std::time::SystemTime;

use prost::Message as _;

use crate::asker::Asker;
use crate::message::query::Transport;

const VERSION: &str = concat!("pith-proxy ", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    ClientQuery = 5,
    ClientResponse = 6,
}

#[derive(prost::Message)]
struct Dnstap {
    #[prost(string, tag = "2")]
    version: String,
    #[prost(message, optional, tag = "14")]
    message: Option<Message>,
    /// 1, for a message, is the only type.
    #[prost(uint32, tag = "15")]
    r#type: u32,
}

#[derive(prost::Message)]
struct Message {
    #[prost(uint32, tag = "1")]
    r#type: u32,
    /// 1 for IPv4, 2 for IPv6.
    #[prost(uint32, tag = "2")]
    socket_family: u32,
    /// 1 for UDP, 2 for TCP.
    #[prost(uint32, tag = "3")]
    socket_protocol: u32,
    #[prost(bytes = "vec", tag = "4")]
    query_address: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    response_address: Vec<u8>,
    #[prost(uint32, tag = "6")]
    query_port: u32,
    #[prost(uint32, tag = "7")]
    response_port: u32,
    #[prost(uint64, optional, tag = "8")]
    query_time_sec: Option<u64>,
    #[prost(fixed32, optional, tag = "9")]
    query_time_nsec: Option<u32>,
    #[prost(bytes = "vec", optional, tag = "10")]
    query_message: Option<Vec<u8>>,
    #[prost(uint64, optional, tag = "12")]
    response_time_sec: Option<u64>,
    #[prost(fixed32, optional, tag = "13")]
    response_time_nsec: Option<u32>,
    #[prost(bytes = "vec", optional, tag = "14")]
    response_message: Option<Vec<u8>>,
}

pub fn frame(kind: Kind, asker: &Asker, wire: &[u8], time: SystemTime) -> Vec<u8> {
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let mut message = Message {
        r#type: kind as u32,
        socket_family: if asker.address.is_ipv4() { 1 } else { 2 },
        socket_protocol: if asker.transport == Transport::Udp { 1 } else { 2 },
        query_address: octets(asker.address),
        response_address: octets(asker.destination_in_family()),
        query_port: asker.address.port().into(),
        response_port: asker.destination.port().into(),
        ..Message::default()
    };
    let time = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let event = (Some(time.as_secs()), Some(time.subsec_nanos()), Some(wire.to_vec()));
    if kind == Kind::ClientQuery {
        (message.query_time_sec, message.query_time_nsec, message.query_message) = event;
    } else {
        (message.response_time_sec, message.response_time_nsec, message.response_message) = event;
    }
    let dnstap = Dnstap { version: VERSION.into(), message: Some(message), r#type: 1 };
    let len = dnstap.encoded_len();
    let mut frame = Vec::with_capacity(4 + len);
    frame.extend((len as u32).to_be_bytes());
    dnstap.encode(&mut frame).expect("a vector grows");
    frame
}
