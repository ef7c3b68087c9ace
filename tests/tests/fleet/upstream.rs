//! An upstream resolver that says what a test tells it to, and notes what it is asked.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use pith_protocol::dns::{Flags, Header, Name, Parser, rcode};
use pith_protocol::{Key, KeyBuf};
use pith_tests::messages::{answer, name, response};
use pith_tests::resolvers::free_address;
use pith_tests::wait_until;

use crate::front::{framed, read_frame};

pub const PROXY_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

type Script = Arc<dyn Fn(&Asked) -> Vec<Vec<u8>> + Send + Sync>;

#[derive(Clone)]
pub struct Asked {
    pub key: KeyBuf,
    pub wire: Vec<u8>,
    /// `None` over TCP.
    pub udp_port: Option<u16>,
    /// The IPv4 source in its PROXY protocol header.
    pub asker: Option<IpAddr>,
}

#[derive(Clone)]
pub struct Upstream {
    pub address: SocketAddr,
    state: Arc<(Mutex<State>, Condvar)>,
}

struct State {
    script: Script,
    asked: Vec<Asked>,
    /// The names that begin with this label get no reply yet.
    held: Option<&'static [u8]>,
}

impl Asked {
    pub fn header(&self) -> Header {
        Header::read(&self.wire).unwrap()
    }

    pub fn is_in(&self, zone: &str) -> bool {
        self.key.as_key().question.name.is_within(name(zone).as_name())
    }

    /// A reply with this address and TTL.
    pub fn answered(&self, ttl: u32, address: [u8; 4]) -> Vec<Vec<u8>> {
        vec![self.addressed(answer(&self.key.as_key(), ttl, &address))]
    }

    /// The response with this query's id.
    pub fn addressed(&self, response: Vec<u8>) -> Vec<u8> {
        [&self.wire[..2], &response[2..]].concat()
    }
}

impl Upstream {
    pub fn new(respond: impl Fn(&Key<'_>) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let upstream = Self::scripted(|_| Vec::new());
        upstream.change(respond);
        upstream
    }

    /// Gives every name the address 192.0.2.1.
    pub fn with_ttl(ttl: u32) -> Self {
        Self::new(move |key| answer(key, ttl, &[192, 0, 2, 1]))
    }

    /// Sends each of the messages that `script` gives, just as they are.
    pub fn scripted(script: impl Fn(&Asked) -> Vec<Vec<u8>> + Send + Sync + 'static) -> Self {
        let state = State { script: Arc::new(script), asked: Vec::new(), held: None };
        let upstream =
            Self { address: free_address(), state: Arc::new((state.into(), Condvar::new())) };
        let socket = Arc::new(UdpSocket::bind(upstream.address).unwrap());
        let listener = TcpListener::bind(upstream.address).unwrap();
        let (udp, tcp) = (upstream.clone(), upstream.clone());
        thread::spawn(move || {
            let mut buffer = [0; 512];
            while let Ok((len, peer)) = socket.recv_from(&mut buffer) {
                let (udp, socket) = (udp.clone(), Arc::clone(&socket));
                thread::spawn(move || {
                    let mut wire = &buffer[..len];
                    let asker =
                        wire.starts_with(PROXY_SIGNATURE).then(|| read_header(&mut wire)).flatten();
                    for reply in udp.replies(asker, wire, Some(peer.port())) {
                        socket.send_to(&reply, peer).unwrap();
                    }
                });
            }
        });
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let asker = starts_with_header(&stream).then(|| read_header(&mut stream)).flatten();
                for reply in tcp.replies(asker, &read_frame(&mut stream), None) {
                    stream.write_all(&framed(&reply)).unwrap();
                }
            }
        });
        upstream
    }

    pub fn change(&self, respond: impl Fn(&Key<'_>) -> Vec<u8> + Send + Sync + 'static) {
        self.rescript(move |asked| vec![asked.addressed(respond(&asked.key.as_key()))]);
    }

    pub fn rescript(&self, script: impl Fn(&Asked) -> Vec<Vec<u8>> + Send + Sync + 'static) {
        self.state.0.lock().unwrap().script = Arc::new(script);
    }

    pub fn fail(&self) {
        self.change(|key| response(key, Flags::RESPONSE.with_rcode(rcode::SERVFAIL), |_| {}));
    }

    /// Keeps back the replies for names that begin with `slow`.
    pub fn hold(&self) {
        self.state.0.lock().unwrap().held = Some(b"\x04slow");
    }

    pub fn release(&self) {
        self.state.0.lock().unwrap().held = None;
        self.state.1.notify_all();
    }

    /// The queries so far, but for the sidecar's probes.
    pub fn asked(&self) -> Vec<Asked> {
        self.state.0.lock().unwrap().asked.clone()
    }

    pub fn count(&self) -> usize {
        self.state.0.lock().unwrap().asked.len()
    }

    pub fn wait_for(&self, count: usize) {
        wait_until("upstream is asked", || self.count() >= count);
    }

    fn replies(&self, asker: Option<IpAddr>, wire: &[u8], udp_port: Option<u16>) -> Vec<Vec<u8>> {
        let key = Key::of(&Parser::new().parse(wire).unwrap(), 0).unwrap().to_buf();
        let asked = Asked { key, wire: wire.to_vec(), udp_port, asker };
        let mut state = self.state.0.lock().unwrap();
        if asked.key.as_key().question.name != Name::ROOT {
            state.asked.push(asked.clone());
        }
        let is_held = |state: &mut State| {
            state.held.is_some_and(|label| wire[Header::LEN..].starts_with(label))
        };
        let script = Arc::clone(&self.state.1.wait_while(state, is_held).unwrap().script);
        script(&asked)
    }
}

fn starts_with_header(stream: &TcpStream) -> bool {
    let mut first = [0];
    stream.peek(&mut first).unwrap() == 1 && first[0] == PROXY_SIGNATURE[0]
}

/// Takes a PROXY protocol header off the input, and returns its IPv4 source.
fn read_header(input: &mut impl Read) -> Option<IpAddr> {
    let mut fixed = [0; 16];
    input.read_exact(&mut fixed).unwrap();
    let mut addresses = vec![0; u16::from_be_bytes([fixed[14], fixed[15]]).into()];
    input.read_exact(&mut addresses).unwrap();
    addresses.first_chunk::<4>().map(|&source| source.into())
}
