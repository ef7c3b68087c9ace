//! A query with every choice that an asker has, and the way to send it.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use pith_protocol::Subnet;
use pith_protocol::dns::{Builder, ClientSubnet, Edns, Flags, MAX_MESSAGE, Question};
use pith_tests::messages::name;

const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));

#[derive(Clone, Debug)]
pub struct Query {
    pub name: String,
    pub qtype: u16,
    pub authentic_data: bool,
    pub checking_disabled: bool,
    /// `None` without EDNS.
    pub dnssec_ok: Option<bool>,
    pub subnet: Option<Subnet>,
    pub over_tcp: bool,
}

impl Query {
    pub fn send_to(&self, server: SocketAddr) -> Vec<u8> {
        let (query, mut reply) = (self.to_wire(), vec![0; MAX_MESSAGE]);
        let len = if self.over_tcp {
            let (mut stream, mut len) = (TcpStream::connect(server).unwrap(), [0; 2]);
            stream.set_read_timeout(PATIENCE).unwrap();
            stream.write_all(&[&(query.len() as u16).to_be_bytes(), &query[..]].concat()).unwrap();
            stream.read_exact(&mut len).unwrap();
            let len = u16::from_be_bytes(len).into();
            stream.read_exact(&mut reply[..len]).map(|()| len)
        } else {
            let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            socket.set_read_timeout(PATIENCE).unwrap();
            socket.send_to(&query, server).and_then(|_| socket.recv(&mut reply))
        };
        reply.truncate(len.unwrap_or_else(|error| panic!("no reply to {self:?}: {error}")));
        reply
    }

    fn to_wire(&self) -> Vec<u8> {
        let (name, mut wire, mut options) = (name(&self.name), Vec::new(), Vec::new());
        let flags =
            Flags::RD.with(Flags::AD, self.authentic_data).with(Flags::CD, self.checking_disabled);
        let mut builder =
            Builder::new(&mut wire, 7, flags, Question::new(name.as_name(), self.qtype));
        if let Some(source) = self.subnet {
            ClientSubnet { source, scope: 0 }.write(&mut options);
        }
        if let Some(dnssec_ok) = self.dnssec_ok {
            builder.edns(&Edns::new(dnssec_ok, &options));
        }
        builder.finish().unwrap();
        wire
    }
}
