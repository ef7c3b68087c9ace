//! One connection to a server, in clear or under TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pith_protocol::frame::{Frame, MAX_REPLY};
use pith_protocol::{Hello, Reply, Request};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

/// How long a server may stay silent while it owes a reply.
pub const PATIENCE: Duration = Duration::from_secs(10);
const FIRST_BUFFER: usize = 4096;

/// Where a server listens, and what it takes to get in.
#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// The token to greet the server with, if it speaks pith's protocol.
    pub greeting: Option<Vec<u8>>,
    pub tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

impl Endpoint {
    pub fn plain(address: SocketAddr) -> Self {
        Self { address, greeting: None, tls: None }
    }

    pub fn native(address: SocketAddr) -> Self {
        Self { greeting: Some(Vec::new()), ..Self::plain(address) }
    }

    /// A blocking connection to `shard`, and how many shards the server has.
    pub fn connect(&self, shard: usize) -> Result<(Link, usize)> {
        self.try_connect(shard as u16)
            .with_context(|| format!("cannot connect to {}", self.address))
    }

    fn try_connect(&self, shard: u16) -> Result<(Link, usize)> {
        let socket = TcpStream::connect_timeout(&self.address, PATIENCE)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let stream = match self.tls.clone() {
            Some((config, name)) => Stream::Tls(Box::new(StreamOwned::new(
                ClientConnection::new(config, name)?,
                socket,
            ))),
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
}

enum Stream {
    Plain(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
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
    pub fn socket(&self) -> &TcpStream {
        match &self.stream {
            Stream::Plain(socket) => socket,
            Stream::Tls(stream) => &stream.sock,
        }
    }

    /// Sends as much of the output as the socket takes.
    pub fn flush(&mut self) -> Result<()> {
        let stream: &mut dyn Write = match &mut self.stream {
            Stream::Plain(socket) => socket,
            Stream::Tls(stream) => stream,
        };
        while self.written < self.output.len() {
            match unless_blocked(stream.write(&self.output[self.written..]))? {
                Some(count @ 1..) => self.written += count,
                _ => return Ok(()),
            }
        }
        self.output.clear();
        self.written = 0;
        unless_blocked(stream.flush()).map(drop)
    }

    /// Reads once. `None` if nothing has arrived, or else whether more may be waiting.
    pub fn receive(&mut self) -> Result<Option<bool>> {
        if self.filled == self.input.len() {
            self.input.resize(2 * self.filled, 0);
        }
        let room = &mut self.input[self.filled..];
        let (read, is_buffered) = match &mut self.stream {
            Stream::Plain(socket) => (socket.read(room), false),
            Stream::Tls(stream) => (stream.read(room), true),
        };
        let Some(count) = unless_blocked(read)? else { return Ok(None) };
        if count == 0 {
            bail!("the server closed the connection");
        }
        self.filled += count;
        let is_full = self.filled == self.input.len();
        if is_full && self.filled < 1 << 18 {
            self.input.resize(2 * self.filled, 0);
        }
        Ok(Some(is_full || is_buffered))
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
