//! Answers for `cdn.plain.test` by the client's subnet, which nsd cannot do, and relays the rest.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use pith_protocol::dns::{Builder, ClientSubnet, Edns, Flags, MAX_MESSAGE, Parser, Section, rtype};

use super::loopback::free_address;

const AUTHORITATIVE: u8 = 0x04;

/// Serves until the test ends.
pub fn start(nsd: SocketAddr) -> SocketAddr {
    let address = free_address();
    let socket = Arc::new(UdpSocket::bind(address).unwrap());
    let listener = TcpListener::bind(address).unwrap();
    thread::spawn(move || {
        let mut query = [0; 1500];
        while let Ok((len, peer)) = socket.recv_from(&mut query) {
            let socket = Arc::clone(&socket);
            thread::spawn(move || {
                let reply = tailor(&query[..len]).map_or_else(|| relay(&query[..len], nsd), Ok)?;
                socket.send_to(&reply, peer)
            });
        }
    });
    // Tailored answers are small, so no resolver asks for one over TCP.
    thread::spawn(move || {
        for resolver in listener.incoming().flatten() {
            let server = TcpStream::connect(nsd)?;
            let directions = [(resolver.try_clone()?, server.try_clone()?), (server, resolver)];
            for (mut from, mut to) in directions {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
        io::Result::Ok(())
    });
    address
}

fn relay(query: &[u8], nsd: SocketAddr) -> io::Result<Vec<u8>> {
    let (socket, mut reply) = (UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?, vec![0; MAX_MESSAGE]);
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    socket.send_to(query, nsd)?;
    let len = socket.recv(&mut reply)?;
    reply.truncate(len);
    Ok(reply)
}

fn tailor(wire: &[u8]) -> Option<Vec<u8>> {
    let mut parser = Parser::new();
    let query = parser.parse(wire).ok()?;
    let (question, header) = (query.question(), query.header());
    let name = question.name.to_string().to_lowercase();
    let label = name.trim_end_matches('.').strip_suffix(".cdn.plain.test")?;
    (question.qtype == rtype::A).then_some(())?;

    let (mut address, mut options) = ([0; 4], Vec::new());
    if let Some(ClientSubnet { source, .. }) =
        query.edns().and_then(|it| it.client_subnet().ok()?)
    {
        let scope = match label {
            "global" => 0,
            "wide" => source.prefix().min(16),
            _ => source.prefix(),
        };
        let covered = source.truncate(scope);
        address.iter_mut().zip(covered.address_bytes()).for_each(|(to, from)| *to = *from);
        address[3] = scope;
        ClientSubnet { source, scope }.write(&mut options);
    }
    if label == "changing" {
        address = rand::random();
    }
    let mut reply = Vec::new();
    let mut builder = Builder::new(&mut reply, header.id, Flags::RESPONSE, question);
    builder.record(Section::Answer, question.name, rtype::A, 300, &address);
    if let Some(edns) = query.edns() {
        builder.edns(&Edns::new(edns.dnssec_ok, &options));
    }
    builder.finish().ok()?;
    reply[2] |= AUTHORITATIVE;
    Some(reply)
}
