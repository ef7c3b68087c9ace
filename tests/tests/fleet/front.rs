//! The two ways to ask the fleet a question, behind one face, and plain DNS sockets.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};

use hickory_proto::op::Message;
use pith_client::{Client, ResolveError};
use pith_protocol::dns::{
    Builder, ClientSubnet, Edns, Flags, MAX_MESSAGE, NameBuf, Parser, rcode, rtype,
};
use pith_protocol::{Key, KeyBuf, message_file};
use pith_tests::Daemon;
use pith_tests::messages::{name, response};

use crate::tier::{PATIENCE, RUNTIME, Tier};
use crate::upstream::Upstream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Client,
    Proxy,
}

pub enum Front {
    Client(Client, SocketAddr),
    Proxy(Daemon),
}

/// Replies that are on their way.
pub type Awaited = Box<dyn FnOnce() -> Vec<Vec<u8>>>;

/// Makes each function of a `Way` a test through the client and one through the proxy.
macro_rules! both_ways {
    ($($test:ident),+ $(,)?) => {
        mod through_the_client {
            $(#[test] fn $test() { super::$test($crate::front::Way::Client) })+
        }
        mod through_the_proxy {
            $(#[test] fn $test() { super::$test($crate::front::Way::Proxy) })+
        }
    };
}
pub(crate) use both_ways;

impl Way {
    pub fn front(self, tier: &Tier, upstream: &Upstream) -> Front {
        match self {
            Self::Client => Front::Client(tier.client(), upstream.address),
            // With no near cache, every query shows what the tier holds.
            Self::Proxy => Front::Proxy(tier.proxy(upstream.address, &["--near-cache", "0"])),
        }
    }

    /// One node, and one front for it.
    pub fn start(self, upstream: &Upstream) -> (Tier, Front) {
        let tier = Tier::new(1);
        let front = self.front(&tier, upstream);
        (tier, front)
    }
}

impl Front {
    pub fn ask(&self, key: &Key<'_>) -> Vec<u8> {
        self.send(key, 1)().remove(0)
    }

    /// The data of the answer to a question of type A, as Hickory prints it.
    pub fn addresses(&self, qname: &str) -> Vec<String> {
        data(&self.ask(&a(&name(qname))))
    }

    /// Asks the same question many times at once.
    pub fn send(&self, key: &Key<'_>, count: usize) -> Awaited {
        match self {
            Self::Proxy(proxy) => {
                let (wire, address) = (query(key, &[]), proxy.listener("dns"));
                // So few that a socket's buffer holds their replies.
                let sockets: Vec<_> = (0..count.div_ceil(20)).map(|_| udp(address)).collect();
                (0..count).for_each(|index| _ = sockets[index / 20].send(&wire).unwrap());
                Box::new(move || (0..count).map(|index| receive(&sockets[index / 20])).collect())
            }
            Self::Client(client, upstream) => {
                let ask = |_| RUNTIME.spawn(resolve(client.clone(), key.to_buf(), *upstream));
                let tasks: Vec<_> = (0..count).map(ask).collect();
                Box::new(|| tasks.into_iter().map(|task| RUNTIME.block_on(task).unwrap()).collect())
            }
        }
    }
}

async fn resolve(client: Client, key: KeyBuf, upstream: SocketAddr) -> Vec<u8> {
    let key = key.as_key();
    let resolver = |key: KeyBuf| {
        tokio::task::spawn_blocking(move || exchange(upstream, &query(&key.as_key(), &[])))
    };
    match client.get_or_resolve(&key, resolver).await {
        Ok(answer) => answer.message.into(),
        Err(ResolveError::HeldOff) => {
            response(&key, Flags::RESPONSE.with_rcode(rcode::SERVFAIL), |_| {})
        }
        Err(error) => panic!("{error}"),
    }
}

pub fn a(name: &NameBuf) -> Key<'_> {
    Key::new(name.as_name(), rtype::A)
}

/// A recursive query with an OPT record.
pub fn query(key: &Key<'_>, options: &[u8]) -> Vec<u8> {
    let (mut wire, mut options) = (Vec::new(), options.to_vec());
    key.subnet.inspect(|&source| ClientSubnet { source, scope: 0 }.write(&mut options));
    let flags = Flags::RD.with(Flags::CD, key.checking_disabled);
    let mut builder = Builder::new(&mut wire, rand::random(), flags, key.question);
    builder.edns(&Edns::new(key.dnssec_ok, &options)).finish().unwrap();
    wire
}

pub fn udp(server: impl ToString) -> UdpSocket {
    let server: SocketAddr = server.to_string().parse().unwrap();
    let socket = UdpSocket::bind(if server.is_ipv4() { "127.0.0.1:0" } else { "[::1]:0" }).unwrap();
    socket.connect(server).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

pub fn receive(socket: &UdpSocket) -> Vec<u8> {
    let mut buffer = [0; MAX_MESSAGE];
    let len = socket.recv(&mut buffer).unwrap();
    buffer[..len].to_vec()
}

pub fn exchange(server: impl ToString, query: &[u8]) -> Vec<u8> {
    let socket = udp(server);
    socket.send(query).unwrap();
    let reply = receive(&socket);
    assert_eq!(reply[..2], query[..2]);
    reply
}

pub fn tcp(server: &str) -> TcpStream {
    let stream = TcpStream::connect(server).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

pub fn exchange_tcp(server: &str, query: &[u8]) -> Vec<u8> {
    let mut stream = tcp(server);
    stream.write_all(&framed(query)).unwrap();
    read_frame(&mut stream)
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    message_file::write(message, &mut bytes);
    bytes
}

pub fn read_frame(stream: &mut TcpStream) -> Vec<u8> {
    let mut len = [0; 2];
    stream.read_exact(&mut len).unwrap();
    let mut message = vec![0; u16::from_be_bytes(len).into()];
    stream.read_exact(&mut message).unwrap();
    message
}

pub fn parsed(wire: &[u8]) -> Message {
    Message::from_vec(wire).unwrap()
}

pub fn data(wire: &[u8]) -> Vec<String> {
    parsed(wire).answers.iter().map(|record| record.data.to_string()).collect()
}

pub fn code(wire: &[u8]) -> u8 {
    parsed(wire).metadata.response_code.low()
}

/// Each EDNS option's code and value.
pub fn options(wire: &[u8]) -> Vec<(u16, Vec<u8>)> {
    let mut parser = Parser::new();
    let edns = parser.parse(wire).unwrap().edns();
    edns.iter().flat_map(Edns::iter).map(|(code, value)| (code, value.to_vec())).collect()
}

/// The status and body of a page of the proxy's monitor.
pub fn fetch(proxy: &Daemon, path: &str) -> (u16, String) {
    let (mut stream, mut text) = (tcp(proxy.listener("metrics")), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut text).unwrap();
    let status = text.split(' ').nth(1).unwrap().parse().unwrap();
    (status, text.split_once("\r\n\r\n").unwrap().1.into())
}

pub fn page(proxy: &Daemon, path: &str) -> String {
    let (status, body) = fetch(proxy, path);
    assert_eq!(status, 200, "{body}");
    body
}

/// A sidecar's reply over UDP.
pub fn ask(proxy: &Daemon, key: &Key<'_>) -> Vec<u8> {
    exchange(proxy.listener("dns"), &query(key, &[]))
}

/// The data of a sidecar's answer to a question of type A.
pub fn addresses(proxy: &Daemon, qname: &str) -> Vec<String> {
    data(&ask(proxy, &a(&name(qname))))
}

/// The value of one series, named without `pith_proxy_`.
pub fn metric(proxy: &Daemon, series: &str) -> u64 {
    let (text, series) = (page(proxy, "/metrics"), format!("pith_proxy_{series} "));
    let value = text.lines().find_map(|line| line.strip_prefix(&series)?.parse::<f64>().ok());
    value.unwrap_or_else(|| panic!("no {series} in {text}")) as u64
}

pub fn outcomes(proxy: &Daemon, outcome: &str) -> u64 {
    metric(proxy, &format!("queries_total{{outcome=\"{outcome}\"}}"))
}
