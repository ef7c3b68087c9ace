//! Ports and queries on loopback.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use hickory_proto::op::Message;
use pith_protocol::Key;
use pith_protocol::dns::{Builder, Edns, Flags, MAX_MESSAGE};

use crate::messages::name;

pub fn free_address() -> SocketAddr {
    pith_loadgen::target::free_address().unwrap()
}

/// Asks over UDP, with recursion desired and DO set.
pub fn ask(server: SocketAddr, qname: &str, qtype: u16) -> Message {
    ask_within(server, qname, qtype, Duration::from_secs(30))
        .unwrap_or_else(|error| panic!("no answer for {qname} from {server}: {error}"))
}

pub fn ask_within(
    server: SocketAddr,
    qname: &str,
    qtype: u16,
    patience: Duration,
) -> io::Result<Message> {
    let (qname, mut wire) = (name(qname), Vec::new());
    let question = Key::new(qname.as_name(), qtype).question;
    let mut builder = Builder::new(&mut wire, rand::random(), Flags::RD, question);
    builder.edns(&Edns::new(true, &[])).finish().unwrap();

    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(patience))?;
    socket.send(&wire)?;
    wire.resize(MAX_MESSAGE, 0);
    let len = socket.recv(&mut wire)?;
    Message::from_vec(&wire[..len]).map_err(io::Error::other)
}

pub fn answers(server: SocketAddr, qname: &str) -> bool {
    ask_within(server, qname, pith_protocol::dns::rtype::A, Duration::from_millis(200)).is_ok()
}
