//! Opens each address for TCP, and once per thread for UDP.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use anyhow::bail;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use super::handover::Handover;
use crate::datagrams;

/// Holds the queries of a burst, if `net.core.rmem_max` allows.
const UDP_BUFFER: usize = 4 << 20;
const PENDING_CONNECTIONS: i32 = 1024;

pub struct Listener {
    pub address: SocketAddr,
    pub tcp: TcpListener,
    /// At least one for each thread. A sidecar with more threads may have handed over more.
    pub udp: Vec<UdpSocket>,
}

pub fn for_dns(
    addresses: &[SocketAddr],
    threads: usize,
    handover: &mut Handover,
) -> anyhow::Result<Vec<Listener>> {
    // `[::]` serves IPv4 too, unless IPv4 has an address of its own.
    let only_v6 = addresses.iter().any(SocketAddr::is_ipv4);
    let listen = |(index, &address): (usize, &SocketAddr)| {
        if address.port() != 0 && addresses[..index].contains(&address) {
            bail!("--listen has {address} twice");
        }
        let mut sockets = handover.obtain(address, |sockets| {
            add_tcp(sockets, address, only_v6)?;
            add_udp(sockets, threads, only_v6)
        })?;
        let tcp = TcpListener::from_std(sockets.remove(0).into())?;
        let udp = sockets.into_iter().map(UdpSocket::from).collect();
        Ok(Listener { address: tcp.local_addr()?, tcp, udp })
    };
    addresses.iter().enumerate().map(listen).collect()
}

/// A listener for another protocol than DNS, which a new sidecar can take over in the same way.
pub fn for_tcp(address: SocketAddr, handover: &mut Handover) -> anyhow::Result<TcpListener> {
    let mut sockets = handover.obtain(address, |sockets| add_tcp(sockets, address, false))?;
    Ok(TcpListener::from_std(sockets.remove(0).into())?)
}

pub fn refuse_loops(listeners: &[SocketAddr], upstreams: &[SocketAddr]) -> anyhow::Result<()> {
    let only_v6 = listeners.iter().any(SocketAddr::is_ipv4);
    for upstream in upstreams {
        let ip = upstream.ip().to_canonical();
        let is_local = ip.is_loopback() || source_for(*upstream).is_ok_and(|source| source == ip);
        let is_own = |address: &SocketAddr| {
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

/// Makes the first socket a TCP listener, unless there is one.
fn add_tcp(sockets: &mut Vec<Socket>, address: SocketAddr, only_v6: bool) -> io::Result<()> {
    if sockets.is_empty() {
        let tcp = open(address, Type::STREAM, only_v6)?;
        tcp.set_reuse_address(true)?;
        tcp.bind(&address.into())?;
        tcp.listen(PENDING_CONNECTIONS)?;
        sockets.push(tcp);
    }
    Ok(())
}

/// Adds UDP sockets at the address of the TCP listener, until each thread has one.
fn add_udp(sockets: &mut Vec<Socket>, threads: usize, only_v6: bool) -> io::Result<()> {
    let address = sockets[0].local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?;
    while sockets.len() <= threads {
        let socket = open(address, Type::DGRAM, only_v6)?;
        socket.set_recv_buffer_size(UDP_BUFFER)?;
        if address.ip().is_unspecified() {
            datagrams::note_destinations(&socket, address.is_ipv6())?;
        }
        // The first is bound alone, so that a port in use is an error and is not quietly shared.
        if let Some(first) = sockets.get(1) {
            first.set_reuse_port(true)?;
            socket.set_reuse_port(true)?;
        }
        socket.bind(&address.into())?;
        sockets.push(socket);
    }
    Ok(())
}

fn open(address: SocketAddr, kind: Type, only_v6: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(only_v6)?;
    }
    Ok(socket)
}
