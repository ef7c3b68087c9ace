//! Sends datagrams with `sendmmsg`, merging those that go to one peer.
//!
//! Most of a reply's cost is its trip through the kernel's network stack. Datagrams of one length, and
//! one shorter one after them, can make that trip as one packet, which is cut up again as it leaves
//! (`UDP_SEGMENT`). Each packet then needs control messages of its own, which no library's `sendmmsg`
//! offers, so the call is made here.

use std::io::IoSlice;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use nix::errno::Errno;
use nix::libc::{self, c_int, cmsghdr, in_addr, in_pktinfo, in6_addr, in6_pktinfo, mmsghdr};
use socket2::SockAddr;

use super::peer::{Local, Peer};

/// How many datagrams are sorted together.
pub const MAX_SENT: usize = 128;
/// Packets in one call.
const MAX_PACKETS: usize = 64;
/// Datagrams in one packet. A longer run would gain little, and leave in a burst.
const MAX_MERGED: usize = 16;

type Datagram<'a> = (&'a [u8], Option<&'a Peer>);

/// Datagrams on their way out, by peer and then longest first.
pub struct Outgoing<'a, T, F> {
    items: &'a [T],
    datagram: F,
    /// Each is a port, a length with its bits flipped, and a place in `items`.
    order: ArrayVec<u64, MAX_SENT>,
    sent: usize,
    /// The kernel refused a merged packet, so its datagrams, which end here, go one by one.
    unmerged_until: usize,
}

/// What one packet's header points to, besides its bytes.
struct Packet {
    datagrams: usize,
    address: Option<SockAddr>,
    control: Control,
}

/// Room for a source address and a segment size, aligned as control messages must be.
#[derive(Default)]
struct Control {
    words: [usize; 16],
    len: usize,
}

impl<'a, T, F: Fn(&'a T) -> Datagram<'a>> Outgoing<'a, T, F> {
    pub fn new(items: &'a [T], datagram: F) -> Self {
        let rank = |(index, (bytes, peer)): (usize, Datagram<'_>)| {
            let port = peer.map_or(0, |peer| peer.address.port());
            u64::from(port) << 32 | u64::from(!(bytes.len() as u16)) << 16 | index as u64
        };
        let mut order: ArrayVec<_, _> = items.iter().map(&datagram).enumerate().map(rank).collect();
        order.sort_unstable();
        Self { items, datagram, order, sent: 0, unmerged_until: 0 }
    }

    pub fn is_sent(&self) -> bool {
        self.sent == self.order.len()
    }

    /// Makes one call. Any error but `EAGAIN` is about one datagram, which is given up.
    pub fn send_some(&mut self, socket: &UdpSocket, can_merge: &AtomicBool) -> nix::Result<()> {
        let mut slices = ArrayVec::<IoSlice<'_>, MAX_SENT>::new();
        let mut packets = ArrayVec::<Packet, MAX_PACKETS>::new();
        while !packets.is_full() && self.sent + slices.len() < self.order.len() {
            let at = self.sent + slices.len();
            let count = if at >= self.unmerged_until && can_merge.load(Relaxed) {
                self.run_at(at)
            } else {
                1
            };
            slices.extend((at..at + count).map(|at| IoSlice::new(self.get(at).0)));
            packets.push(Packet::new(self.get(at), count));
        }
        match (send_packets(socket, &packets, &slices), packets[0].datagrams) {
            (Ok(count), _) => {
                self.sent += packets[..count].iter().map(|it| it.datagrams).sum::<usize>()
            }
            (Err(error @ Errno::EAGAIN), _) => return Err(error),
            // An earlier datagram's, reported on a connected socket, and only once.
            (Err(error @ Errno::ECONNREFUSED), count) | (Err(error), count @ 1) => {
                self.sent += count;
                return Err(error);
            }
            (Err(error), count) => {
                self.unmerged_until = self.sent + count;
                // The network device cannot do it.
                can_merge.fetch_and(error != Errno::EIO, Relaxed);
            }
        }
        Ok(())
    }

    /// How many datagrams from this one on can share a packet.
    fn run_at(&self, start: usize) -> usize {
        let ((first, peer), mut count) = (self.get(start), 1);
        for (bytes, other) in
            (start + 1..self.order.len()).take(MAX_MERGED - 1).map(|at| self.get(at))
        {
            if other != peer || bytes.len() > first.len() {
                break;
            }
            count += 1;
            if bytes.len() < first.len() {
                break;
            }
        }
        count
    }

    #[inline]
    fn get(&self, at: usize) -> Datagram<'a> {
        (self.datagram)(&self.items[usize::from(self.order[at] as u16)])
    }
}

impl Packet {
    #[inline]
    fn new((first, peer): Datagram<'_>, datagrams: usize) -> Self {
        let mut control = Control::default();
        if datagrams > 1 {
            control.push(libc::SOL_UDP, libc::UDP_SEGMENT, first.len() as u16);
        }
        match peer.and_then(|peer| peer.local) {
            None => {}
            Some(Local { ip: IpAddr::V4(ip), .. }) => {
                let [ipi_spec_dst, ipi_addr] =
                    [ip.to_bits().to_be(), 0].map(|s_addr| in_addr { s_addr });
                let source = in_pktinfo { ipi_ifindex: 0, ipi_spec_dst, ipi_addr };
                control.push(libc::IPPROTO_IP, libc::IP_PKTINFO, source);
            }
            Some(Local { ip: IpAddr::V6(ip), interface }) => {
                let ipi6_addr = in6_addr { s6_addr: ip.octets() };
                let source = in6_pktinfo { ipi6_addr, ipi6_ifindex: interface };
                control.push(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, source);
            }
        }
        Self { datagrams, address: peer.map(|peer| peer.address.into()), control }
    }
}

impl Control {
    #[inline]
    fn push<T: Copy>(&mut self, level: c_int, kind: c_int, value: T) {
        let size = size_of::<T>() as u32;
        // SAFETY: these two only add sizes.
        let (len, space) = unsafe { (libc::CMSG_LEN(size), libc::CMSG_SPACE(size) as usize) };
        assert!(self.len + space <= size_of_val(&self.words));
        // SAFETY: the message lies within `words`, at a multiple of a word, and is all integers.
        unsafe {
            let header = self.words.as_mut_ptr().byte_add(self.len).cast::<cmsghdr>();
            ((*header).cmsg_len, (*header).cmsg_level, (*header).cmsg_type) =
                (len as _, level, kind);
            libc::CMSG_DATA(header).cast::<T>().write_unaligned(value);
        }
        self.len += space;
    }
}

/// `slices` has each packet's datagrams in turn. Returns how many packets were sent.
fn send_packets(
    socket: &UdpSocket,
    packets: &[Packet],
    mut slices: &[IoSlice<'_>],
) -> nix::Result<usize> {
    let mut headers = ArrayVec::<mmsghdr, MAX_PACKETS>::new();
    for Packet { datagrams, address, control } in packets {
        let own;
        (own, slices) = slices.split_at(*datagrams);
        // SAFETY: a header holds only integers and pointers.
        let mut header: mmsghdr = unsafe { std::mem::zeroed() };
        let message = &mut header.msg_hdr;
        if let Some(address) = address {
            (message.msg_name, message.msg_namelen) =
                (address.as_ptr().cast_mut().cast(), address.len());
        }
        // An `IoSlice` has the layout of an `iovec`.
        (message.msg_iov, message.msg_iovlen) = (own.as_ptr().cast_mut().cast(), own.len() as _);
        message.msg_control = control.words.as_ptr().cast_mut().cast();
        message.msg_controllen = control.len as _;
        headers.push(header);
    }
    // SAFETY: the headers point into `packets` and `slices`, with their lengths, and the kernel only reads those.
    let sent =
        unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), headers.len() as _, 0) };
    Errno::result(sent).map(|count| count as usize)
}
