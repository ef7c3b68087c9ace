//! The other end of a datagram.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::sys::socket::{ControlMessageOwned, RecvMsg, SockaddrStorage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub address: SocketAddr,
    /// On a wildcard socket, the address that it was sent to. Askers drop a reply from any other.
    pub local: Option<Local>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Local {
    pub ip: IpAddr,
    /// 0 leaves the choice to the routes. Only a link-local address needs its own.
    pub(super) interface: u32,
}

impl Peer {
    #[inline]
    pub(super) fn of(message: &RecvMsg<'_, '_, SockaddrStorage>) -> Option<Self> {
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
