//! Opens each address for TCP, and once per thread for UDP.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use anyhow::{Context, bail};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use crate::udp;

/// Holds the queries of a burst, or of one deadline of a frozen node, if `net.core.rmem_max` allows.
const UDP_BUFFER: usize = 4 << 20;
const PENDING_CONNECTIONS: i32 = 1024;
/// The port that the kernel chooses for TCP may be taken for UDP.
const PORT_TRIES: usize = 16;

pub struct Listener {
    pub address: SocketAddr,
    pub tcp: TcpListener,
    pub udp: Vec<UdpSocket>,
}

pub fn bind(addresses: &[SocketAddr], threads: usize) -> anyhow::Result<Vec<Listener>> {
    // `[::]` serves IPv4 too, unless IPv4 has an address of its own.
    let only_v6 = addresses.iter().any(SocketAddr::is_ipv4);
    let listeners = addresses.iter().map(|&address| {
        let mut bound = bind_one(address, threads, only_v6);
        for _ in 0..if address.port() == 0 { PORT_TRIES } else { 0 } {
            bound = bound.or_else(|_| bind_one(address, threads, only_v6));
        }
        bound.with_context(|| format!("cannot listen on {address}"))
    });
    listeners.collect()
}

pub fn refuse_loops(listeners: &[Listener], upstreams: &[SocketAddr]) -> anyhow::Result<()> {
    let only_v6 = listeners.iter().any(|listener| listener.address.is_ipv4());
    for upstream in upstreams {
        let ip = upstream.ip().to_canonical();
        let is_local = ip.is_loopback() || source_for(*upstream).is_ok_and(|source| source == ip);
        let is_own = |&Listener { address, .. }: &Listener| {
            let has_family = address.is_ipv4() == ip.is_ipv4() || (address.is_ipv6() && !only_v6);
            let covers = address.ip().is_unspecified() && has_family && is_local;
            address.port() == upstream.port() && (covers || address.ip().to_canonical() == ip)
        };
        if listeners.iter().any(is_own) {
            bail!("the upstream {upstream} is this proxy itself; give the resolver's address");
        }
    }
    Ok(())
}

/// The address that packets to `peer` would come from. None is sent.
fn source_for(peer: SocketAddr) -> io::Result<IpAddr> {
    let socket = Socket::new(Domain::for_address(peer), Type::DGRAM, None)?;
    socket.connect(&peer.into())?;
    Ok(UdpSocket::from(socket).local_addr()?.ip().to_canonical())
}

fn bind_one(address: SocketAddr, threads: usize, only_v6: bool) -> io::Result<Listener> {
    let open = |kind| {
        let socket = Socket::new(Domain::for_address(address), kind, None)?;
        socket.set_nonblocking(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(only_v6)?;
        }
        io::Result::Ok(socket)
    };
    let tcp = open(Type::STREAM)?;
    tcp.set_reuse_address(true)?;
    tcp.bind(&address.into())?;
    tcp.listen(PENDING_CONNECTIONS)?;
    let tcp = TcpListener::from_std(tcp.into())?;
    let address = tcp.local_addr()?;

    let udp = (0..threads).map(|index| {
        let socket = open(Type::DGRAM)?;
        socket.set_recv_buffer_size(UDP_BUFFER)?;
        if address.ip().is_unspecified() {
            udp::note_destinations(&socket, address.is_ipv6())?;
        }
        // The first is bound alone, so that a port in use is an error and is not quietly shared.
        socket.set_reuse_port(index > 0)?;
        socket.bind(&address.into())?;
        socket.set_reuse_port(threads > 1)?;
        Ok(socket.into())
    });
    Ok(Listener { address, tcp, udp: udp.collect::<io::Result<_>>()? })
}
