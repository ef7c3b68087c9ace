//! Who sent a query, and the PROXY protocol header (version 2) that carries this past a forwarder.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ppp::v2::{Addresses, Builder, Command, Header, ParseError, Protocol, Version};

use crate::message::query::Transport;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Asker {
    /// Never an IPv4 address in IPv6 form.
    pub address: SocketAddr,
    /// Where it sent the query.
    pub destination: SocketAddr,
    /// How the query reached this sidecar.
    pub transport: Transport,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderError {
    /// More bytes may complete it.
    Incomplete,
    Invalid,
}

impl Asker {
    #[inline]
    pub fn new(address: SocketAddr, destination: SocketAddr, transport: Transport) -> Self {
        let canonical = |address: SocketAddr| (address.ip().to_canonical(), address.port()).into();
        Self { address: canonical(address), destination: canonical(destination), transport }
    }

    /// Reads the header that this forwarder put first. Returns whom it speaks for, and the header's length.
    pub fn behind_header(self, bytes: &[u8]) -> Result<(Self, usize), HeaderError> {
        let header = Header::try_from(bytes).map_err(|error| match error {
            ParseError::Incomplete(_) | ParseError::Partial(..) => HeaderError::Incomplete,
            _ => HeaderError::Invalid,
        })?;
        let (address, destination) = match (header.command, header.addresses) {
            // The forwarder asks for itself, as in a health check.
            (Command::Local, _) | (_, Addresses::Unspecified) => (self.address, self.destination),
            (_, Addresses::IPv4(v4)) => (
                (v4.source_address, v4.source_port).into(),
                (v4.destination_address, v4.destination_port).into(),
            ),
            (_, Addresses::IPv6(v6)) => (
                (v6.source_address, v6.source_port).into(),
                (v6.destination_address, v6.destination_port).into(),
            ),
            (_, Addresses::Unix(_)) => return Err(HeaderError::Invalid),
        };
        Ok((Self::new(address, destination, self.transport), header.len()))
    }

    /// The destination, or no address if that is of another family than the asker's.
    pub fn destination_in_family(&self) -> SocketAddr {
        let ip = match (self.address.ip(), self.destination.ip()) {
            (IpAddr::V4(_), IpAddr::V6(_)) => Ipv4Addr::UNSPECIFIED.into(),
            (IpAddr::V6(_), IpAddr::V4(_)) => Ipv6Addr::UNSPECIFIED.into(),
            (_, ip) => ip,
        };
        SocketAddr::new(ip, self.destination.port())
    }
}

/// The header for a query that is sent on behalf of `asker`, or of the sidecar itself.
pub fn header_for(asker: Option<&Asker>) -> Vec<u8> {
    let builder = match asker {
        None => Builder::with_addresses(
            Version::Two | Command::Local,
            Protocol::Unspecified,
            Addresses::Unspecified,
        ),
        Some(asker) => Builder::with_addresses(
            Version::Two | Command::Proxy,
            if asker.transport == Transport::Udp { Protocol::Datagram } else { Protocol::Stream },
            (asker.address, asker.destination_in_family()),
        ),
    };
    builder.build().expect("two addresses fit in a header")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asker(address: &str, destination: &str) -> Asker {
        Asker::new(address.parse().unwrap(), destination.parse().unwrap(), Transport::Udp)
    }

    #[test]
    fn a_header_carries_the_asker_and_every_part_of_one_is_incomplete() {
        let forwarder = asker("127.0.0.1:9", "127.0.0.1:53");
        for (sent, want) in [
            (Some(asker("192.0.2.1:7", "192.0.2.2:53")), asker("192.0.2.1:7", "192.0.2.2:53")),
            (Some(asker("[fd00::1]:7", "192.0.2.2:53")), asker("[fd00::1]:7", "[::]:53")),
            (Some(asker("[::ffff:10.0.0.1]:7", "[::]:53")), asker("10.0.0.1:7", "0.0.0.0:53")),
            (None, forwarder),
        ] {
            let header = header_for(sent.as_ref());
            let whole = [&header[..], b"query"].concat();
            assert_eq!(forwarder.behind_header(&whole), Ok((want, header.len())));
            for len in 0..header.len() {
                assert_eq!(forwarder.behind_header(&header[..len]), Err(HeaderError::Incomplete));
            }
        }
        assert_eq!(forwarder.behind_header(b"PROXY TCP4 "), Err(HeaderError::Invalid));
    }
}
