//! A UDP socket that receives and sends many datagrams in one system call.

use std::cell::RefCell;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use arrayvec::ArrayVec;
use nix::cmsg_space;
use nix::errno::Errno;
use nix::libc::{in_addr, in_pktinfo, in6_addr, in6_pktinfo};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, MultiHeaders, RecvMsg, SockaddrStorage,
    recvmmsg, sendmmsg, setsockopt, sockopt,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub const BATCH: usize = 64;
/// A longer datagram is cut to this. It is no multiple of a page, so that the buffers of a batch do
/// not compete for one set of the CPU's cache.
pub const MAX_DATAGRAM: usize = 4096 + 64;

/// The other end of a datagram.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    /// On a wildcard socket, the address that it was sent to. Askers drop a reply from any other.
    pub local: Option<Local>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Local {
    pub ip: IpAddr,
    /// 0 leaves the choice to the routes. Only a link-local address needs its own.
    interface: u32,
}

pub struct Socket {
    /// Watched only for reading, since every datagram sent would otherwise wake the thread.
    io: AsyncFd<UdpSocket>,
    pub address: SocketAddr,
}

/// The arguments of one call, for each family, without and with a control message. The kernel
/// writes lengths into them, so one kind of socket cannot use those of another.
struct Headers([[MultiHeaders<SockaddrStorage>; 2]; 2]);

thread_local! {
    static RECEIVING: RefCell<(Headers, Vec<u8>)> =
        RefCell::new((Headers::new(), vec![0; BATCH * MAX_DATAGRAM]));
    static SENDING: RefCell<Headers> = RefCell::new(Headers::new());
}

/// Has the kernel say where each datagram was sent. Call it before binding to a wildcard address.
pub fn note_destinations(socket: &socket2::Socket, is_v6: bool) -> io::Result<()> {
    Ok(match is_v6 {
        true => setsockopt(socket, sockopt::Ipv6RecvPacketInfo, &true),
        false => setsockopt(socket, sockopt::Ipv4PacketInfo, &true),
    }?)
}

impl Socket {
    /// Takes a socket that does not block, for the calling thread's runtime.
    pub fn new(socket: UdpSocket) -> io::Result<Self> {
        let address = socket.local_addr()?;
        // SAFETY: `io` owns the socket, and nothing replaces or closes it.
        let io = unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?;
        Ok(Self { io, address })
    }

    /// Waits for datagrams, and shows `take` one batch of them.
    pub async fn receive(&self, mut take: impl FnMut(&[(&[u8], Peer)])) -> io::Result<usize> {
        loop {
            let mut ready = self.io.ready(Interest::READABLE | Interest::ERROR).await?;
            let result = self.receive_now(&mut take);
            // A short batch has emptied the socket. Knowing that saves a system call.
            if matches!(result, Ok(..BATCH) | Err(Errno::EAGAIN)) {
                ready.clear_ready();
            }
            if result != Err(Errno::EAGAIN) {
                return Ok(result?);
            }
        }
    }

    /// Sends a datagram for each item, with no peer on a connected socket. One that cannot be sent
    /// does not stop the others, and its error is returned.
    pub async fn send<'a, T>(
        &self,
        mut items: &'a [T],
        datagram: impl Fn(&'a T) -> (&'a [u8], Option<&'a Peer>),
    ) -> io::Result<()> {
        let mut result = Ok(());
        while !items.is_empty() {
            match self.send_now(items.iter().take(BATCH).map(&datagram)) {
                Ok(count) => items = &items[count..],
                Err(Errno::EAGAIN) => tokio::time::sleep(Duration::from_millis(1)).await,
                Err(error) => (result, items) = (Err(error.into()), &items[1..]),
            }
        }
        result
    }

    fn receive_now(&self, take: impl FnOnce(&[(&[u8], Peer)])) -> nix::Result<usize> {
        RECEIVING.with_borrow_mut(|(headers, buffer)| {
            let headers = headers.of(self.address.is_ipv6(), self.address.ip().is_unspecified());
            let mut slots = buffer.chunks_exact_mut(MAX_DATAGRAM);
            let mut slices: [_; BATCH] =
                std::array::from_fn(|_| [IoSliceMut::new(slots.next().unwrap_or_default())]);
            let fd = self.io.as_raw_fd();
            let (mut batch, mut count) = (ArrayVec::<_, BATCH>::new(), 0);
            for message in recvmmsg(fd, headers, &mut slices, MsgFlags::empty(), None)? {
                count += 1;
                if let Some(peer) = Peer::of(&message) {
                    batch.push((message.iovs().next().unwrap_or_default(), peer));
                }
            }
            take(&batch);
            Ok(count)
        })
    }

    /// Sends the first datagram, and some of those after it that leave from the same address.
    fn send_now<'a>(
        &self,
        datagrams: impl Iterator<Item = (&'a [u8], Option<&'a Peer>)>,
    ) -> nix::Result<usize> {
        let local_of = |peer: Option<&Peer>| peer?.local;
        let mut datagrams = datagrams.peekable();
        let local = datagrams.peek().and_then(|&(_, peer)| local_of(peer));
        let (mut slices, mut peers) = (ArrayVec::<_, BATCH>::new(), ArrayVec::<_, BATCH>::new());
        for (bytes, peer) in datagrams.take_while(|&(_, peer)| local_of(peer) == local) {
            slices.push([IoSlice::new(bytes)]);
            peers.push(peer.map(|peer| SockaddrStorage::from(peer.address)));
        }
        let (v4, v6);
        let source = local.map(|Local { ip, interface }| (ip, interface));
        let control = match source {
            None => None,
            Some((IpAddr::V4(ip), _)) => {
                let ipi_spec_dst = in_addr { s_addr: ip.to_bits().to_be() };
                v4 = in_pktinfo { ipi_ifindex: 0, ipi_spec_dst, ipi_addr: in_addr { s_addr: 0 } };
                Some(ControlMessage::Ipv4PacketInfo(&v4))
            }
            Some((IpAddr::V6(ip), ipi6_ifindex)) => {
                v6 = in6_pktinfo { ipi6_addr: in6_addr { s6_addr: ip.octets() }, ipi6_ifindex };
                Some(ControlMessage::Ipv6PacketInfo(&v6))
            }
        };
        SENDING.with_borrow_mut(|headers| {
            let headers = headers.of(self.address.is_ipv6(), control.is_some());
            let (fd, flags) = (self.io.as_raw_fd(), MsgFlags::empty());
            Ok(sendmmsg(fd, headers, &slices, &peers, control.as_slice(), flags)?.count())
        })
    }
}

impl Peer {
    #[inline]
    fn of(message: &RecvMsg<'_, '_, SockaddrStorage>) -> Option<Self> {
        let sender = message.address.as_ref()?;
        let address = match sender.as_sockaddr_in() {
            Some(&v4) => v4.into(),
            None => (*sender.as_sockaddr_in6()?).into(),
        };
        let local = match message.cmsgs().ok()?.next() {
            Some(ControlMessageOwned::Ipv4PacketInfo(info)) => {
                let ip = Ipv4Addr::from_bits(u32::from_be(info.ipi_spec_dst.s_addr));
                Some(Local { ip: ip.into(), interface: 0 })
            }
            Some(ControlMessageOwned::Ipv6PacketInfo(info)) => {
                let ip = Ipv6Addr::from(info.ipi6_addr.s6_addr);
                let interface = if ip.is_unicast_link_local() { info.ipi6_ifindex } else { 0 };
                Some(Local { ip: ip.into(), interface })
            }
            _ => None,
        };
        Some(Self { address, local })
    }
}

impl Headers {
    fn new() -> Self {
        let pair = |control| [None, Some(control)].map(|it| MultiHeaders::preallocate(BATCH, it));
        Self([pair(cmsg_space!(in_pktinfo)), pair(cmsg_space!(in6_pktinfo))])
    }

    fn of(&mut self, is_v6: bool, has_control: bool) -> &mut MultiHeaders<SockaddrStorage> {
        &mut self.0[usize::from(is_v6)][usize::from(has_control)]
    }
}
