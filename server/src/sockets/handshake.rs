//! Takes each new connection through admission, TLS and the hello, and gives it to a core.
//!
//! It runs on the main thread, so that no handshake delays a core's requests.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use pith_daemon::HANDSHAKE_DEADLINE;
use pith_resp::{Error, Reply};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::debug;

use super::cores::{Accepted, Cores, Protocol};
use super::listener::Listener;
use super::stream::{self, Socket, Stream};
use crate::control::{Node, Place};
use crate::protocols::native::{self, Greeting};

/// A full node still shakes hands with this many connections at once, to tell them that it is full
/// or to find that they are an operator's. The others wait in the kernel's queue.
const HANDSHAKES_WITHOUT_A_PLACE: usize = 32;
const DEADLINE_WITHOUT_A_PLACE: Duration = Duration::from_secs(1);

pub async fn accept_native(listener: Listener, node: Arc<Node>, cores: Cores) {
    serve(listener, node, cores, Protocol::Native, true).await;
}

pub async fn accept_redis(listener: Listener, node: Arc<Node>, cores: Cores, has_tls: bool) {
    serve(listener, node, cores, Protocol::Redis, has_tls).await;
}

/// With `may_use_tls`, the connections are under TLS if the node has a certificate.
async fn serve(
    listener: Listener,
    node: Arc<Node>,
    cores: Cores,
    protocol: Protocol,
    may_use_tls: bool,
) {
    let turns_without_a_place = Arc::new(Semaphore::new(HANDSHAKES_WITHOUT_A_PLACE));
    for next_core in (0..node.shards.count()).cycle() {
        let (socket, peer) = listener.accept().await;
        let (mut place, mut turn) = (node.admission.admit(), None);
        if place.is_none() {
            turn = Arc::clone(&turns_without_a_place).acquire_owned().await.ok();
            place = node.admission.admit();
        }
        let tls = node.access.current().tls_acceptor().filter(|_| may_use_tls);
        let (node, cores) = (Arc::clone(&node), cores.clone());
        let handshake = Handshake { node, cores, protocol, peer, place, next_core };
        tokio::spawn(async move {
            let shaken = handshake.run(socket, tls).await;
            drop(turn);
            if let Err(error) = shaken {
                debug!(?peer, %error, "no handshake");
            }
        });
    }
}

struct Handshake {
    node: Arc<Node>,
    cores: Cores,
    protocol: Protocol,
    peer: Option<SocketAddr>,
    /// `None` if the node is full.
    place: Option<Place>,
    /// For a Redis client, which cannot choose one.
    next_core: usize,
}

impl Handshake {
    async fn run(mut self, socket: Socket, tls: Option<TlsAcceptor>) -> io::Result<()> {
        let limit =
            if self.place.is_some() { HANDSHAKE_DEADLINE } else { DEADLINE_WITHOUT_A_PLACE };
        let deadline = tokio::time::Instant::now() + limit;
        let mut stream = timeout(limit, stream::secure(socket, tls)).await??;
        let (reply, core) = match self.protocol {
            Protocol::Redis => (Vec::new(), Some(self.next_core)),
            Protocol::Native => {
                let greeting = read_greeting(&mut stream, &self.node);
                match tokio::time::timeout_at(deadline, greeting).await {
                    Ok(greeting) => self.take_in(greeting?),
                    Err(_) if self.place.is_none() => return self.turn_away(stream).await,
                    Err(late) => return Err(late.into()),
                }
            }
        };
        match (core, self.place.take()) {
            (None, _place) => say_last(stream, &reply).await,
            (Some(_), None) => self.turn_away(stream).await,
            (Some(core), Some(place)) => {
                timeout(limit, send(&mut stream, &reply)).await??;
                let Self { protocol, peer, .. } = self;
                self.cores.hand_over(core, Accepted { stream, protocol, peer, place });
                Ok(())
            }
        }
    }

    /// Gives an operator a reserved place if the node is full, and returns the reply and the chosen core.
    fn take_in(&mut self, greeting: Greeting) -> (Vec<u8>, Option<usize>) {
        if greeting.is_operator && self.place.is_none() {
            self.place = self.node.admission.admit_operator();
        }
        (greeting.reply, greeting.core)
    }

    /// Says that the node is full, and waits for nothing, so that the next peer gets its turn.
    async fn turn_away(&self, mut stream: Stream) -> io::Result<()> {
        self.node.admission.note_rejected();
        let reply = match self.protocol {
            Protocol::Native => native::overloaded(),
            Protocol::Redis => Reply::encode([Reply::Error(Error::TooManyClients)]),
        };
        timeout(DEADLINE_WITHOUT_A_PLACE, send(&mut stream, &reply)).await?
    }
}

/// Reads the first frame, or just its length if that is too long, and nothing of what follows.
async fn read_greeting(stream: &mut Stream, node: &Node) -> io::Result<Greeting> {
    let length = stream.read_u32().await?;
    let mut bytes = length.to_be_bytes().to_vec();
    loop {
        if let Some(greeting) = Greeting::read(&bytes, node) {
            return Ok(greeting);
        }
        bytes.resize(size_of::<u32>() + length as usize, 0);
        stream.read_exact(&mut bytes[size_of::<u32>()..]).await?;
    }
}

/// Sends the error that ends a connection.
async fn say_last(mut stream: Stream, reply: &[u8]) -> io::Result<()> {
    timeout(DEADLINE_WITHOUT_A_PLACE, send(&mut stream, reply)).await??;
    stream::linger(&mut stream).await;
    Err(io::Error::other("the first frame was refused"))
}

async fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}
