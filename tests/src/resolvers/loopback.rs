//! Ports and queries on loopback.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Mutex;
use std::time::Duration;

use hickory_proto::op::Message;
use pith_protocol::Key;
use pith_protocol::dns::{Builder, Edns, Flags, MAX_MESSAGE};
use socket2::{Domain, Socket, Type};

use crate::messages::name;

/// A loopback address for a program that cannot choose its own port. None is given twice, since a
/// test may rely on one staying closed.
pub fn free_address() -> SocketAddr {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    // Below the ports that the kernel hands out, so that no other socket takes it meanwhile.
    let mut addresses = std::iter::repeat_with(|| rand::random_range(10_000..32_000))
        .filter(|&port| GIVEN.lock().unwrap().insert(port))
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    // The probe never listens: a child that another thread is starting may hold it a little longer.
    let probe = |address: SocketAddr| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())
    };
    addresses.find(|&address| probe(address).is_ok()).unwrap()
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
