//! Real nodes behind a network that exists only in memory, on tokio's paused clock.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::io::ErrorKind;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use pith_client::{Dialer, NodeAddress, Stream};
use pith_protocol::Generation;
use pith_server::offline::{ConnectionId, OfflineNode, Setup};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

/// When every simulation starts.
const EPOCH: Duration = Duration::from_secs(1_800_000_000);

pub struct Network {
    pub hosts: Vec<Host>,
    /// Pairs of a client and a host whose packets wait until the pair is taken out.
    pub partitions: BTreeSet<(usize, usize)>,
    started_at: Instant,
    dials: mpsc::UnboundedReceiver<Dial>,
    dialer: mpsc::UnboundedSender<Dial>,
    pipes: Vec<Pipe>,
    next_port: u16,
    pump: Option<Waker>,
}

pub struct Host {
    pub node: OfflineNode,
    pub state: State,
    pub port: u16,
    /// How far its clock is ahead.
    skew: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    /// Its kernel still takes connections and bytes.
    Frozen,
    Dead,
}

struct Dial {
    client: usize,
    port: u16,
    accepted: oneshot::Sender<DuplexStream>,
}

struct Pipe {
    client: usize,
    host: usize,
    id: ConnectionId,
    stream: DuplexStream,
}

impl Network {
    /// Spawns the task that carries the bytes.
    pub fn start() -> Rc<RefCell<Self>> {
        let (dialer, dials) = mpsc::unbounded_channel();
        let network = Rc::new(RefCell::new(Self {
            hosts: Vec::new(),
            partitions: BTreeSet::new(),
            started_at: Instant::now(),
            dials,
            dialer,
            pipes: Vec::new(),
            next_port: 1,
            pump: None,
        }));
        let shared = Rc::clone(&network);
        let carry = poll_fn(move |cx| shared.borrow_mut().carry(cx));
        tokio::task::spawn_local(tokio::task::coop::unconstrained(carry));
        network
    }

    pub fn dialer(&self, client: usize) -> Dialer {
        let dialer = self.dialer.clone();
        Arc::new(move |address| {
            let NodeAddress::Tcp(address) = address else { panic!("{address} is no host") };
            let (accepted, stream) = oneshot::channel();
            let _ = dialer.send(Dial { client, port: address.port(), accepted });
            Box::pin(async {
                let stream = stream.await.map_err(|_| ErrorKind::ConnectionRefused)?;
                Ok(Box::new(stream) as Box<dyn Stream>)
            })
        })
    }

    pub fn servers(&self) -> Vec<String> {
        self.hosts.iter().map(|host| format!("127.0.0.1:{}", host.port)).collect()
    }

    pub fn is_reachable(&self, client: usize, host: usize) -> bool {
        self.hosts[host].state == State::Running && !self.partitions.contains(&(client, host))
    }

    pub fn add_host(&mut self) {
        let (port, skew) = (self.new_port(), Duration::from_millis(fastrand::u64(..3000)));
        let node = OfflineNode::new(self.setup(self.hosts.len(), skew)).unwrap();
        self.hosts.push(Host { node, state: State::Running, port, skew });
    }

    pub fn set_state(&mut self, host: usize, state: State) {
        self.hosts[host].state = state;
        if state == State::Dead {
            self.pipes.retain(|pipe| pipe.host != host);
        }
    }

    /// The node that would start now from what `saved` holds, or empty.
    pub fn new_node(&self, host: usize, saved: Option<&OfflineNode>) -> OfflineNode {
        let setup = self.setup(host, self.hosts[host].skew);
        saved
            .map_or_else(|| OfflineNode::new(setup.clone()), |saved| saved.restarted(setup.clone()))
            .unwrap()
    }

    pub fn restart(&mut self, host: usize, node: OfflineNode, has_moved: bool) {
        self.set_state(host, State::Dead);
        let port = if has_moved { self.new_port() } else { self.hosts[host].port };
        self.hosts[host] = Host { node, state: State::Running, port, skew: self.hosts[host].skew };
    }

    /// Lets the nodes and the network notice the time, and any change.
    pub fn wake(&mut self) {
        self.pump.take().into_iter().for_each(Waker::wake);
    }

    fn setup(&self, host: usize, skew: Duration) -> Setup {
        let mut config = pith_cache::Config::new(pith_cache::Config::MIN_MEMORY);
        (config.secret, config.generation) =
            (fastrand::u64(..), Generation(fastrand::u64(1..1 << 62)));
        let (name, shards) = (Some(format!("node-{host}")), 1 + host % 2);
        Setup { name, shards, config, now: EPOCH + skew + self.started_at.elapsed() }
    }

    fn new_port(&mut self) -> u16 {
        self.next_port += 1;
        self.next_port
    }

    fn carry(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.pump = Some(cx.waker().clone());
        while let Poll::Ready(Some(Dial { client, port, accepted })) = self.dials.poll_recv(cx) {
            let is_listening = |host: &Host| host.port == port && host.state != State::Dead;
            if let Some(host) = self.hosts.iter().position(is_listening) {
                let (stream, theirs) = tokio::io::duplex(1 << 20);
                self.pipes.push(Pipe { client, host, id: self.hosts[host].node.connect(), stream });
                let _ = accepted.send(theirs);
            }
        }
        let now = EPOCH + self.started_at.elapsed();
        let (mut open, blocked): (Vec<_>, Vec<_>) = std::mem::take(&mut self.pipes)
            .into_iter()
            .partition(|pipe| self.is_reachable(pipe.client, pipe.host));
        self.advance_to(now);
        open.retain_mut(|pipe| pipe.pass_requests(&mut self.hosts[pipe.host].node, cx));
        self.advance_to(now);
        for pipe in &mut open {
            let replies = self.hosts[pipe.host].node.receive(pipe.id);
            if !replies.is_empty() {
                let written = Pin::new(&mut pipe.stream).poll_write(cx, &replies);
                assert!(
                    matches!(written, Poll::Ready(Err(_)))
                        || matches!(written, Poll::Ready(Ok(len)) if len == replies.len())
                );
            }
        }
        self.pipes = open.into_iter().chain(blocked).collect();
        Poll::Pending
    }

    fn advance_to(&mut self, now: Duration) {
        let running = self.hosts.iter_mut().filter(|host| host.state == State::Running);
        running.for_each(|host| host.node.advance_to(now + host.skew));
    }
}

impl Pipe {
    /// Returns whether it stays open. What a client wrote before it closed still arrives.
    fn pass_requests(&mut self, node: &mut OfflineNode, cx: &mut Context<'_>) -> bool {
        loop {
            let mut bytes = [std::mem::MaybeUninit::uninit(); 4096];
            let mut read = ReadBuf::uninit(&mut bytes);
            match Pin::new(&mut self.stream).poll_read(cx, &mut read) {
                Poll::Pending => return true,
                Poll::Ready(Ok(())) if !read.filled().is_empty() => {
                    node.send(self.id, read.filled())
                }
                Poll::Ready(_) => {
                    node.disconnect(self.id);
                    return false;
                }
            }
        }
    }
}
