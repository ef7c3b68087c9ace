//! Receives and sends many datagrams in one system call. All of the proxy's `unsafe` is here.

use std::io;
use std::mem::{MaybeUninit, offset_of, zeroed};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;
use std::ptr::{from_mut, from_ref, null_mut};

use libc::{cmsghdr, in_pktinfo, in6_pktinfo, iovec, mmsghdr, sockaddr_in, sockaddr_in6};

const BATCH: usize = 64;
/// A longer datagram is cut, and so gets FORMERR.
const MAX_QUERY: usize = 1472;

/// Who sent a datagram and, on a wildcard socket, to which of the host's addresses.
#[derive(Clone, Copy)]
pub struct Peer {
    address: Address,
    control: Control,
    /// 0 if there is no control message.
    control_len: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
union Address {
    v4: sockaddr_in,
    v6: sockaddr_in6,
}

/// The one control message that [`note_destinations`] asks for. Sent back, it sets the source.
#[derive(Clone, Copy)]
#[repr(C)]
struct Control {
    header: cmsghdr,
    destination: Destination,
}

#[derive(Clone, Copy)]
#[repr(C)]
union Destination {
    v4: in_pktinfo,
    v6: in6_pktinfo,
}

pub struct Inbox {
    slots: Box<[Slot]>,
    count: usize,
}

#[derive(Clone)]
#[repr(C)]
struct Slot {
    peer: Peer,
    len: usize,
    bytes: [u8; MAX_QUERY],
}

/// Has the kernel say where each datagram was sent. Askers drop a reply from any other address.
pub fn note_destinations(socket: &impl AsRawFd, is_v6: bool) -> io::Result<()> {
    let (level, name) = match is_v6 {
        true => (libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO),
        false => (libc::IPPROTO_IP, libc::IP_PKTINFO),
    };
    let on: libc::c_int = 1;
    // SAFETY: the pointer and the length are those of `on`.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            name,
            from_ref(&on).cast(),
            size_of_val(&on) as _,
        )
    };
    checked(result).map(drop)
}

impl Inbox {
    pub fn new() -> Self {
        // SAFETY: a slot holds only integers.
        Self { slots: vec![unsafe { zeroed() }; BATCH].into(), count: 0 }
    }

    /// Replaces the datagrams with those that are waiting, and returns how many there are.
    pub fn receive(&mut self, socket: &impl AsRawFd) -> io::Result<usize> {
        let mut headers = Headers::new();
        for slot in &mut self.slots {
            headers.push(from_mut(&mut slot.bytes), from_mut(&mut slot.peer), size_of::<Control>());
        }
        self.count = 0;
        // SAFETY: each header points into a slot, with the lengths of its fields.
        self.count = checked(unsafe {
            libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), BATCH as _, 0, null_mut())
        })?;
        for (slot, header) in self.slots.iter_mut().zip(&headers.headers[..self.count]) {
            // SAFETY: every header was written above.
            let header = unsafe { header.assume_init_ref() };
            slot.len = header.msg_len as usize;
            slot.peer.control_len = header.msg_hdr.msg_controllen as _;
            // The reply takes whichever interface the routes choose.
            match slot.peer.control.header.cmsg_level {
                libc::IPPROTO_IP => slot.peer.control.destination.v4.ipi_ifindex = 0,
                _ => slot.peer.control.destination.v6.ipi6_ifindex = 0,
            }
        }
        Ok(self.count)
    }

    pub fn is_full(&self) -> bool {
        self.count == BATCH
    }

    pub fn datagrams(&self) -> impl ExactSizeIterator<Item = (&[u8], IpAddr)> {
        self.slots[..self.count].iter().map(Slot::datagram)
    }

    pub fn peer(&self, index: usize) -> &Peer {
        &self.slots[index].peer
    }
}

impl Slot {
    #[inline]
    fn datagram(&self) -> (&[u8], IpAddr) {
        // SAFETY: both hold only integers, and every byte of the union has been written.
        let (v4, v6) = unsafe { (self.peer.address.v4, self.peer.address.v6) };
        let asker = match v4.sin_family.into() {
            libc::AF_INET => Ipv4Addr::from_bits(u32::from_be(v4.sin_addr.s_addr)).into(),
            _ => v6.sin6_addr.s6_addr.into(),
        };
        (&self.bytes[..self.len], asker)
    }
}

/// Sends some of the datagrams, from the first on, and returns how many.
pub fn send<'a>(
    socket: &impl AsRawFd,
    datagrams: impl Iterator<Item = (&'a [u8], &'a Peer)>,
) -> io::Result<usize> {
    let mut headers = Headers::new();
    for (bytes, peer) in datagrams.take(BATCH) {
        headers.push(from_ref(bytes).cast_mut(), from_ref(peer).cast_mut(), peer.control_len);
    }
    let count = headers.count as _;
    // SAFETY: `count` headers point to borrowed bytes and peers, which the kernel only reads.
    checked(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count, 0) })
}

/// The arguments of one call. The memory that they point to must outlive it.
struct Headers {
    headers: [MaybeUninit<mmsghdr>; BATCH],
    buffers: [MaybeUninit<iovec>; BATCH],
    count: usize,
}

impl Headers {
    #[inline]
    fn new() -> Self {
        Self {
            headers: [MaybeUninit::uninit(); BATCH],
            buffers: [MaybeUninit::uninit(); BATCH],
            count: 0,
        }
    }

    #[inline]
    fn push(&mut self, bytes: *mut [u8], peer: *mut Peer, control_len: usize) {
        self.buffers[self.count].write(iovec { iov_base: bytes.cast(), iov_len: bytes.len() });
        // SAFETY: a header holds only integers and pointers.
        let header = &mut self.headers[self.count].write(unsafe { zeroed() }).msg_hdr;
        header.msg_name = peer.wrapping_byte_add(offset_of!(Peer, address)).cast();
        header.msg_namelen = size_of::<Address>() as _;
        header.msg_control = peer.wrapping_byte_add(offset_of!(Peer, control)).cast();
        header.msg_controllen = control_len as _;
        header.msg_iovlen = 1;
        self.count += 1;
    }

    /// Links the headers to their buffers, after which `self` must not move.
    #[inline]
    fn as_mut_ptr(&mut self) -> *mut mmsghdr {
        for (header, buffer) in self.headers[..self.count].iter_mut().zip(&mut self.buffers) {
            // SAFETY: `push` wrote the first `count` headers.
            unsafe { header.assume_init_mut() }.msg_hdr.msg_iov = buffer.as_mut_ptr();
        }
        self.headers.as_mut_ptr().cast()
    }
}

fn checked(result: libc::c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
