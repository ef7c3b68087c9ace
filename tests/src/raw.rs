//! A native connection with no client in the way, for sending exactly the bytes that a test means.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use pith_protocol::frame::{Frame, MAX_REPLY};
use pith_protocol::{Counters, ErrorCode, Hello, Reply, Request};

use crate::Daemon;

pub struct Raw {
    pub socket: TcpStream,
    frame: Vec<u8>,
}

impl Raw {
    /// Connects without a handshake.
    pub fn dial(address: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket, frame: Vec::new() }
    }

    pub fn connect(address: &str, shard: u16) -> Self {
        let mut raw = Self::dial(address);
        let welcome = raw.ask(&Request::Hello(Hello { shard, token: b"" }));
        assert!(matches!(welcome, Reply::Welcome { .. }), "{welcome:?}");
        raw
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    pub fn ask(&mut self, request: &Request<'_>) -> Reply<'_> {
        self.send(&encode(request, 7));
        let (id, reply) = self.receive();
        assert_eq!(id, 7, "{reply:?}");
        reply
    }

    pub fn receive(&mut self) -> (u32, Reply<'_>) {
        self.frame.resize(4, 0);
        self.socket.read_exact(&mut self.frame).unwrap();
        let length = u32::from_be_bytes(self.frame[..].try_into().unwrap());
        self.frame.resize(4 + length as usize, 0);
        self.socket.read_exact(&mut self.frame[4..]).unwrap();
        let frame = Frame::peek(&self.frame, MAX_REPLY).unwrap().unwrap();
        (frame.id, Reply::read(&frame).unwrap())
    }

    /// The code of the next reply, which must be an error.
    #[track_caller]
    pub fn error(&mut self) -> ErrorCode {
        match self.receive().1 {
            Reply::Error { code, .. } => code,
            other => panic!("not an error: {other:?}"),
        }
    }

    pub fn is_closed(&mut self) -> bool {
        matches!(self.socket.read(&mut [0]), Ok(0))
    }
}

/// The totals of a node's statistics.
pub fn figures(node: &Daemon) -> Counters {
    match Raw::connect(node.address(), Hello::OPERATOR_SHARD).ask(&Request::Stats) {
        Reply::Stats(stats) => stats.totals(),
        other => panic!("not statistics: {other:?}"),
    }
}

/// The status and the body of the reply to an HTTP request.
pub fn http_get(address: &str, path: &str) -> (u16, String) {
    let (mut raw, mut text) = (Raw::dial(address), String::new());
    raw.send(format!("GET {path} HTTP/1.1\r\nHost: pith\r\n\r\n").as_bytes());
    raw.socket.read_to_string(&mut text).unwrap();
    (text[9..12].parse().unwrap(), text.split_once("\r\n\r\n").unwrap().1.into())
}

pub fn encode(request: &Request<'_>, id: u32) -> Vec<u8> {
    let mut bytes = Vec::new();
    request.write(id, &mut bytes);
    bytes
}
