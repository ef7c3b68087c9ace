//! The resolver behind every DNS server that is measured. It counts the queries that reach it.

use std::io::{self, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::Result;
use pith_protocol::dns::{Header, Question};
use pith_protocol::message_file;
use socket2::SockRef;

use super::ANY_PORT;
use crate::traffic::NameSpace;

/// Room for every query that can be in flight, as far as the system allows.
const RECEIVE_BUFFER: usize = 4 << 20;

/// Serves over UDP and TCP, on threads that last as long as the process.
pub struct Upstream {
    pub address: SocketAddr,
    names: NameSpace,
    queries: AtomicU64,
}

impl Upstream {
    pub fn start(names: NameSpace) -> Result<Arc<Self>> {
        let (listener, socket) = bind_tcp_and_udp()?;
        let upstream = Arc::new(Self { address: socket.local_addr()?, names, queries: 0.into() });
        let (over_udp, over_tcp) = (Arc::clone(&upstream), Arc::clone(&upstream));
        thread::spawn(move || over_udp.serve_udp(&socket));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let upstream = Arc::clone(&over_tcp);
                thread::spawn(move || upstream.serve_tcp(&stream));
            }
        });
        Ok(upstream)
    }

    pub fn queries(&self) -> u64 {
        self.queries.load(Relaxed)
    }

    fn serve_udp(&self, socket: &UdpSocket) {
        let (mut query, mut response) = ([0; 1500], Vec::new());
        while let Ok((len, asker)) = socket.recv_from(&mut query) {
            if self.respond(&query[..len], &mut response).is_some() {
                // The generator notices a reply that is lost.
                let _ = socket.send_to(&response, asker);
            }
        }
    }

    fn serve_tcp(&self, mut stream: &TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let (mut queries, mut response) =
            (message_file::Reader::new(BufReader::new(stream)), Vec::new());
        while let Some(query) = queries.next_message()?
            && self.respond(query, &mut response).is_some()
        {
            let mut framed = Vec::new();
            message_file::write(&response, &mut framed);
            stream.write_all(&framed)?;
        }
        Ok(())
    }

    fn respond(&self, query: &[u8], response: &mut Vec<u8>) -> Option<()> {
        self.queries.fetch_add(1, Relaxed);
        let (id, question) =
            (Header::read(query).ok()?.id, Question::read(query, Header::LEN).ok()?);
        response.clear();
        self.names.respond(id, question, response);
        Some(())
    }
}

/// Both on one free port of loopback.
pub(super) fn bind_tcp_and_udp() -> io::Result<(TcpListener, UdpSocket)> {
    loop {
        let listener = TcpListener::bind(ANY_PORT)?;
        match UdpSocket::bind(listener.local_addr()?) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            socket => {
                let socket = socket?;
                SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER)?;
                return Ok((listener, socket));
            }
        }
    }
}
