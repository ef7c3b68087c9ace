//! Asks the upstream resolvers. Each try has a random id and a socket, so a random port, of its own.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pith_client::is_failure;
use pith_protocol::dns::{Builder, ClientSubnet, Edns, Flags, Header, Parser, Question, rcode};
use pith_protocol::{Key, message_file};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

/// So many tries fit in the timeout while none is answered (RFC 9520, section 3.1).
const SILENT_TRIES: u32 = 3;
/// More than is advertised, for upstreams that ignore that.
const MAX_DATAGRAM: usize = 4096;

pub struct Upstreams {
    pub servers: Vec<Upstream>,
    timeout: Duration,
    /// The one to ask first.
    preferred: AtomicUsize,
}

pub struct Upstream {
    pub address: SocketAddr,
    pub queries: AtomicU64,
    pub answers: AtomicU64,
}

enum Verdict {
    /// Not a reply to the query, so perhaps a forgery.
    Foreign,
    Truncated,
    Reply(Vec<u8>),
}

impl Upstreams {
    pub fn new(addresses: Vec<SocketAddr>, timeout: Duration) -> Self {
        let server = |address| Upstream { address, queries: 0.into(), answers: 0.into() };
        Self { servers: addresses.into_iter().map(server).collect(), timeout, preferred: 0.into() }
    }

    /// The first real answer, or else an error response if there was one.
    pub async fn resolve(&self, key: &Key<'_>, recurse: bool) -> io::Result<Vec<u8>> {
        let mut failure = Err(io::ErrorKind::TimedOut.into());
        let answer = timeout(self.timeout, self.take_turns(key, recurse, &mut failure)).await;
        answer.ok().flatten().map_or(failure, Ok)
    }

    /// Starts another try when one fails or stays silent. Earlier tries go on listening.
    async fn take_turns(
        &self,
        key: &Key<'_>,
        recurse: bool,
        failure: &mut io::Result<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        let (count, mut tries) = (self.servers.len(), FuturesUnordered::new());
        let (mut index, mut failed) = (self.preferred.load(Relaxed), Vec::new());
        loop {
            let server = &self.servers[index];
            if tries.len() < SILENT_TRIES as usize {
                tries.push(async move { (index, server.ask(key, recurse).await) });
            }
            match timeout(self.timeout / SILENT_TRIES, tries.next()).await {
                Ok(Some((index, Ok(response)))) if !is_failure(&response) => {
                    self.servers[index].answers.fetch_add(1, Relaxed);
                    self.preferred.store(index, Relaxed);
                    return Some(response);
                }
                Ok(Some((index, result))) => {
                    failed.push(index);
                    if result.is_ok() || failure.is_err() {
                        *failure = result;
                    }
                }
                Ok(None) => return None,
                Err(_) => {
                    let next = (index + 1) % count;
                    let _ = self.preferred.compare_exchange(index, next, Relaxed, Relaxed);
                }
            }
            index =
                (1..=count).map(|step| (index + step) % count).find(|at| !failed.contains(at))?;
        }
    }
}

impl Upstream {
    async fn ask(&self, key: &Key<'_>, recurse: bool) -> io::Result<Vec<u8>> {
        self.queries.fetch_add(1, Relaxed);
        let id = rand::random();
        let query = query(id, key, recurse);
        let any: IpAddr = match self.address {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect(self.address).await?;
        socket.send(&query).await?;
        let mut reply = Vec::with_capacity(MAX_DATAGRAM);
        loop {
            reply.clear();
            let len = socket.recv_buf(&mut reply).await?;
            match judge(&reply, id, key) {
                Verdict::Foreign if len < MAX_DATAGRAM => {}
                Verdict::Reply(response) => return Ok(response),
                _ => break,
            }
        }
        drop(socket);

        let (mut stream, mut framed) = (TcpStream::connect(self.address).await?, Vec::new());
        message_file::write(&query, &mut framed);
        stream.write_all(&framed).await?;
        reply.resize(stream.read_u16().await?.into(), 0);
        stream.read_exact(&mut reply).await?;
        match judge(&reply, id, key) {
            Verdict::Reply(response) => Ok(response),
            _ => Err(io::Error::other("the reply over TCP does not answer the query")),
        }
    }
}

/// AD is always set, so that the stored answer serves askers who want it too (RFC 6840, section 5.7).
fn query(id: u16, key: &Key<'_>, recurse: bool) -> Vec<u8> {
    let (mut wire, mut options) = (Vec::new(), Vec::new());
    key.subnet.inspect(|&source| ClientSubnet { source, scope: 0 }.write(&mut options));
    let flags = Flags::AD.with(Flags::RD, recurse).with(Flags::CD, key.checking_disabled);
    let mut builder = Builder::new(&mut wire, id, flags, key.question);
    builder.edns(&Edns::new(key.dnssec_ok, &options)).finish().expect("a query is short");
    wire
}

/// Checks a reply against the query (RFC 5452, section 9.1, and RFC 7871, section 7.3).
fn judge(wire: &[u8], id: u16, key: &Key<'_>) -> Verdict {
    let is_ours = |header: &Header| {
        header.id == id && header.flags.has(Flags::QR) && header.flags.opcode() == 0
    };
    let Some(Header { flags, questions, .. }) = Header::read(wire).ok().filter(is_ours) else {
        return Verdict::Foreign;
    };
    if questions == 0 && !matches!(flags.rcode(), rcode::NOERROR | rcode::NXDOMAIN) {
        // Some servers refuse with a bare header.
        let header =
            Header { id, flags: flags.with(Flags::TC, false), questions: 1, records: [0; 3] };
        let mut response = header.to_bytes().to_vec();
        key.question.write(&mut response);
        return Verdict::Reply(response);
    }
    if questions != 0 && Question::read(wire, Header::LEN) != Ok(key.question) {
        return Verdict::Foreign;
    }
    if flags.has(Flags::TC) {
        return Verdict::Truncated;
    }
    let mut parser = Parser::new();
    let Ok(message) = parser.parse_prefix(wire) else { return Verdict::Foreign };
    match message.edns().map_or(Ok(None), |edns| edns.client_subnet()) {
        Ok(Some(echo)) if key.subnet.is_some_and(|source| source != echo.source) => {
            Verdict::Foreign
        }
        Ok(_) => Verdict::Reply(message.as_bytes().to_vec()),
        Err(_) => Verdict::Foreign,
    }
}
