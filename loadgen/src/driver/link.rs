//! One connection to a server: TCP in clear or under TLS, a Unix socket, or UDP.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pith_protocol::frame::{Frame, MAX_REPLY};
use pith_protocol::route::NodeId;
use pith_protocol::{Hello, Reply, Request, message_file};
use pith_settings::parse::Socket as Address;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use socket2::{SockAddr, Socket, Type};

/// How long a server may stay silent while it owes a reply.
pub const PATIENCE: Duration = Duration::from_secs(10);
const FIRST_BUFFER: usize = 4096;
/// The input buffer grows up to here so that a batch's replies take one read.
const AMPLE_BUFFER: usize = 1 << 18;
const LONGEST_DATAGRAM: usize = 4096;

/// Where a server listens, and what it takes to get in.
#[derive(Clone)]
pub struct Endpoint {
    pub address: Address,
    /// Whether it takes DNS over UDP.
    pub is_udp: bool,
    /// The token to greet the server with, if it speaks pith's protocol.
    pub greeting: Option<Vec<u8>>,
    pub tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// Its identity in a tier. Servers without one take requests in turn.
    pub node: Option<NodeId>,
}

impl Endpoint {
    pub fn plain(address: Address) -> Self {
        Self { address, is_udp: false, greeting: None, tls: None, node: None }
    }

    pub fn native(address: SocketAddr) -> Self {
        Self { greeting: Some(Vec::new()), ..Self::plain(Address::Ip(address)) }
    }

    pub fn socket_address(&self) -> Result<SocketAddr> {
        match &self.address {
            Address::Ip(address) => Ok(*address),
            Address::Unix(path) => bail!("{} is a Unix socket, and has no port", path.display()),
        }
    }

    /// A blocking connection to `shard`, and how many shards the server has.
    pub fn connect(&self, shard: usize) -> Result<(Link, usize)> {
        self.try_connect(shard as u16)
            .with_context(|| format!("cannot connect to {}", self.address))
    }

    fn try_connect(&self, shard: u16) -> Result<(Link, usize)> {
        let socket = self.open()?;
        let stream = match self.tls.clone() {
            Some((config, name)) => {
                Stream::Tls(StreamOwned::new(ClientConnection::new(config, name)?, socket).into())
            }
            None if self.is_udp => Stream::Udp(socket),
            None => Stream::Plain(socket),
        };
        let input = vec![0; FIRST_BUFFER];
        let mut link = Link { stream, output: Vec::new(), written: 0, input, filled: 0 };
        let Some(token) = &self.greeting else { return Ok((link, 1)) };
        let shards = link.ask(Request::Hello(Hello { shard, token }), |reply| match reply {
            Reply::Welcome { shards, .. } => Some(shards.max(1).into()),
            _ => None,
        })?;
        Ok((link, shards))
    }

    fn open(&self) -> io::Result<Socket> {
        let address = match &self.address {
            Address::Ip(address) => SockAddr::from(*address),
            Address::Unix(path) => SockAddr::unix(path)?,
        };
        let kind = if self.is_udp { Type::DGRAM } else { Type::STREAM };
        let socket = Socket::new(address.domain(), kind, None)?;
        socket.connect_timeout(&address, PATIENCE)?;
        if !self.is_udp && !address.is_unix() {
            socket.set_tcp_nodelay(true)?;
        }
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(socket)
    }
}

enum Stream {
    Plain(Socket),
    Tls(Box<StreamOwned<ClientConnection, Socket>>),
    /// In the link's buffers each datagram follows its length, as DNS messages do on TCP.
    Udp(Socket),
}

pub struct Link {
    stream: Stream,
    /// What [`flush`](Self::flush) sends.
    pub output: Vec<u8>,
    written: usize,
    input: Vec<u8>,
    filled: usize,
}

impl Link {
    pub fn socket(&self) -> &Socket {
        match &self.stream {
            Stream::Plain(socket) | Stream::Udp(socket) => socket,
            Stream::Tls(stream) => &stream.sock,
        }
    }

    /// Sends as much of the output as the socket takes.
    pub fn flush(&mut self) -> Result<()> {
        while let mut rest @ [_, ..] = &self.output[self.written..] {
            let sent = match &mut self.stream {
                Stream::Plain(socket) => socket.write(rest),
                Stream::Tls(stream) => stream.write(rest),
                Stream::Udp(socket) => {
                    let datagram = message_file::split(&mut rest).context("a query is cut")?;
                    socket.write(datagram).map(|count| 2 + count)
                }
            };
            match unless_blocked(sent)? {
                Some(count @ 1..) => self.written += count,
                _ => return Ok(()),
            }
        }
        self.output.clear();
        self.written = 0;
        match &mut self.stream {
            Stream::Tls(stream) => unless_blocked(stream.flush()).map(drop),
            _ => Ok(()),
        }
    }

    /// Reads once. `None` if nothing has arrived, or else whether more may be waiting.
    pub fn receive(&mut self) -> Result<Option<bool>> {
        if self.input.len() - self.filled < LONGEST_DATAGRAM {
            self.input.resize(2 * self.input.len(), 0);
        }
        let room = &mut self.input[self.filled..];
        let (read, may_leave_some) = match &mut self.stream {
            Stream::Plain(socket) => (socket.read(room), false),
            Stream::Tls(stream) => (stream.read(room), true),
            Stream::Udp(socket) => (read_datagram(socket, room), true),
        };
        let Some(count) = unless_blocked(read)? else { return Ok(None) };
        if count == 0 {
            bail!("the server closed the connection");
        }
        self.filled += count;
        let is_full = self.filled == self.input.len();
        if is_full && self.filled < AMPLE_BUFFER {
            self.input.resize(2 * self.filled, 0);
        }
        Ok(Some(is_full || may_leave_some))
    }

    /// Lets `parse` take what it can off the input, and keeps the rest.
    #[inline]
    pub fn consume<T>(&mut self, parse: impl FnOnce(&mut &[u8]) -> T) -> T {
        let mut rest = &self.input[..self.filled];
        let parsed = parse(&mut rest);
        let left = rest.len();
        self.input.copy_within(self.filled - left..self.filled, 0);
        self.filled = left;
        parsed
    }

    /// On a blocking link, sends the output and reads until `parse` finds its reply.
    pub fn exchange<T>(
        &mut self,
        mut parse: impl FnMut(&mut &[u8]) -> Result<Option<T>>,
    ) -> Result<T> {
        self.flush()?;
        loop {
            self.receive()?.with_context(silence)?;
            if let Some(reply) = self.consume(&mut parse)? {
                return Ok(reply);
            }
        }
    }

    /// On a blocking link, makes one native request. `pick` accepts the reply that was expected.
    pub fn ask<T>(
        &mut self,
        request: Request<'_>,
        pick: impl Fn(Reply<'_>) -> Option<T>,
    ) -> Result<T> {
        request.write(0, &mut self.output);
        self.exchange(|input| {
            let Some(frame) = Frame::peek(input, MAX_REPLY)? else { return Ok(None) };
            *input = &input[frame.wire_len()..];
            match Reply::read(&frame)? {
                Reply::Error { text, .. } => bail!("the server replied {text:?}"),
                reply => {
                    pick(reply).context("the server's reply is not for this request").map(Some)
                }
            }
        })
    }
}

pub(super) fn silence() -> String {
    format!("the server has not replied for {} seconds", PATIENCE.as_secs())
}

fn unless_blocked<T>(result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => Ok(Some(other.context("the connection to the server failed")?)),
    }
}

fn read_datagram(socket: &mut Socket, room: &mut [u8]) -> io::Result<usize> {
    let (length, datagram) = room.split_at_mut(2);
    let count = socket.read(datagram)?;
    length.copy_from_slice(&(count as u16).to_be_bytes());
    Ok(2 + count)
}
