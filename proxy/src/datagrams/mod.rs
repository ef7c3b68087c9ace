//! A UDP socket that receives and sends many datagrams in one system call.

mod outgoing;
mod peer;

use std::cell::RefCell;
use std::io::{self, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arrayvec::ArrayVec;
use nix::cmsg_space;
use nix::errno::Errno;
use nix::libc::{in_pktinfo, in6_pktinfo};
use nix::sys::socket::{
    MsgFlags, MultiHeaders, SockaddrStorage, getsockopt, recvmmsg, setsockopt, sockopt,
};
use outgoing::{MAX_SENT, Outgoing};
pub use peer::Peer;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub const BATCH: usize = 64;
/// A longer datagram is cut to this. It is no multiple of a page, so that the buffers of a batch do
/// not compete for one set of the CPU's cache.
pub const MAX_DATAGRAM: usize = 4096 + 64;

/// How long to wait when the socket has no room for more.
const FULL_PAUSE: Duration = Duration::from_millis(1);

pub struct Socket {
    /// Watched only for reading, since every datagram sent would otherwise wake the thread.
    io: AsyncFd<UdpSocket>,
    pub address: SocketAddr,
    /// Whether datagrams to one peer may pass through the kernel as one packet.
    can_merge: AtomicBool,
}

/// The arguments of `recvmmsg`, for each family, without and with a control message. The kernel writes
/// lengths into them, so one kind of socket cannot use those of another.
struct Headers([[MultiHeaders<SockaddrStorage>; 2]; 2]);

thread_local! {
    static RECEIVING: RefCell<(Headers, Vec<u8>)> =
        RefCell::new((Headers::new(), vec![0; BATCH * MAX_DATAGRAM]));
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
    pub fn new(socket: UdpSocket, may_merge: bool) -> io::Result<Self> {
        let address = socket.local_addr()?;
        // A kernel without this option would ignore it, and send the datagrams as one.
        let can_merge = (may_merge && getsockopt(&socket, sockopt::UdpGsoSegment).is_ok()).into();
        // SAFETY: `io` owns the socket, and nothing replaces or closes it.
        let io = unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?;
        Ok(Self { io, address, can_merge })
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
        items: &'a [T],
        datagram: impl Fn(&'a T) -> (&'a [u8], Option<&'a Peer>),
    ) -> io::Result<()> {
        let mut result = Ok(());
        for mut chunk in items.chunks(MAX_SENT).map(|chunk| Outgoing::new(chunk, &datagram)) {
            while !chunk.is_sent() {
                match chunk.send_some(self.io.get_ref(), &self.can_merge) {
                    Ok(()) => {}
                    Err(Errno::EAGAIN) => Box::pin(tokio::time::sleep(FULL_PAUSE)).await,
                    Err(error) => result = Err(error.into()),
                }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn merged_datagrams_arrive_apart_and_one_that_fails_stops_no_other() {
        let bind = || UdpSocket::bind("127.0.0.1:0").unwrap();
        let (sender, receivers) = (Socket::new(bind(), true).unwrap(), [bind(), bind()]);
        let mut addresses = receivers.each_ref().map(|it| it.local_addr().unwrap()).to_vec();
        addresses.push("127.0.0.1:0".parse().unwrap());
        let datagram = |number: usize| {
            let peer = Peer { address: addresses[number % 3], local: None };
            (vec![number as u8; [40, 40, 41, 90, 40, 12, 1232][number % 7]], peer)
        };
        let datagrams: Vec<_> = (0..150).map(datagram).collect();
        let result = sender.send(&datagrams, |(bytes, peer)| (bytes, Some(peer))).await;
        assert_eq!(result.unwrap_err().kind(), io::ErrorKind::InvalidInput);

        for (index, receiver) in receivers.iter().enumerate() {
            receiver.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
            let mut buffer = [0; MAX_DATAGRAM];
            let mut receive =
                |_| receiver.recv(&mut buffer).map(|len| buffer[..len].to_vec()).unwrap();
            let mut received: Vec<_> = (0..50).map(&mut receive).collect();
            received.sort();
            assert!(
                received.iter().eq(datagrams[index..].iter().step_by(3).map(|(bytes, _)| bytes))
            );
        }
    }
}
