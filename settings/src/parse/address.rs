//! Addresses to listen on and to connect to.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::path::PathBuf;

use tokio_rustls::rustls::pki_types::ServerName;

use super::invalid::{Invalid, invalid};
use super::name::to_ascii;

/// An IP address or a host name, with a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: ServerName<'static>,
    pub port: u16,
    /// The interface of a link-local IPv6 address, or 0.
    scope_id: u32,
}

/// A network address or a Unix socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Socket {
    Ip(SocketAddr),
    Unix(PathBuf),
}

/// Where to listen. A host name is looked up now, and port 0 lets the kernel choose.
pub fn listen(default_port: u16) -> impl Fn(&str) -> Result<SocketAddr, Invalid> + Clone {
    move |text| Address::read(text, default_port)?.only()
}

/// One peer to connect to. A host name is looked up now.
pub fn peer(default_port: u16) -> impl Fn(&str) -> Result<SocketAddr, Invalid> + Clone {
    move |text| Address::parse(text, default_port)?.only()
}

/// A Unix socket if the text has a `/`, and otherwise as [`listen`].
pub fn socket(default_port: u16) -> impl Fn(&str) -> Result<Socket, Invalid> + Clone {
    move |text| match text.trim() {
        text if text.starts_with("unix:") => Err(invalid("give the socket's path without unix:")),
        text if text.contains('/') && !text.contains("://") => Ok(Socket::Unix(text.into())),
        text if text.ends_with(".sock") => {
            Err(invalid(format_args!("a socket's path needs a /, as in ./{text}")))
        }
        text => listen(default_port)(text).map(Socket::Ip),
    }
}

/// An IP address or a host name, with no port.
pub fn host(text: &str) -> Result<ServerName<'static>, Invalid> {
    let text = text.trim();
    let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    // This refuses 7484 and 10.1, which the C library would take for IPv4 addresses.
    ServerName::try_from(to_ascii(bare)?.into_owned())
        .map_err(|_| invalid(format_args!("{text:?} is not an IP address or a host name")))
}

impl Address {
    /// Reads `10.0.0.1:53`, `[::1]:53` or `host.example:53` to connect to, with or without the port.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, Invalid> {
        Some(Self::read(text, default_port)?)
            .filter(|address| address.port != 0)
            .ok_or_else(|| invalid("nothing can be reached at port 0"))
    }

    fn read(text: &str, default_port: u16) -> Result<Self, Invalid> {
        let text = text.trim();
        let with_port = format!("{text}:{default_port}");
        if let Ok(address) = text.parse::<SocketAddrV6>().or_else(|_| with_port.parse()) {
            let host = IpAddr::from(*address.ip()).into();
            return Ok(Self { host, port: address.port(), scope_id: address.scope_id() });
        }
        let is_ipv6 = |text: &str| text.parse::<Ipv6Addr>().is_ok();
        let (name, port) = match text.rsplit_once(':') {
            Some((ip, port)) if is_ipv6(ip) && port.parse::<u16>().is_ok() => {
                return Err(invalid(format_args!(
                    "an IPv6 address needs brackets to show where it ends, as in [{ip}]:{port}"
                )));
            }
            Some((name, port)) if !is_ipv6(text) => (name, port.parse().ok()),
            _ => (text, Some(default_port)),
        };
        let (Ok(host), Some(port)) = (host(name), port) else {
            return Err(invalid(format_args!(
                "give an IP address or a host name, and a port up to 65535 if it is not {default_port}, as in 127.0.0.1:{default_port} or [::1]:{default_port}"
            )));
        };
        Ok(Self { host, port, scope_id: 0 })
    }

    /// The host's addresses. A host with both families gives only IPv4, so that it counts once.
    /// This blocks while a name is looked up.
    pub fn look_up(&self) -> std::io::Result<Vec<SocketAddr>> {
        let mut found: Vec<SocketAddr> = match &self.host {
            ServerName::IpAddress(ip) => match IpAddr::from(*ip) {
                IpAddr::V6(ip) => vec![SocketAddrV6::new(ip, self.port, 0, self.scope_id).into()],
                ip => vec![(ip, self.port).into()],
            },
            // RFC 6761, 6.3: this one needs no resolver.
            name if name.to_str().trim_end_matches('.').eq_ignore_ascii_case("localhost") => {
                vec![(Ipv4Addr::LOCALHOST, self.port).into()]
            }
            name => (&*name.to_str(), self.port).to_socket_addrs()?.collect(),
        };
        if found.iter().any(SocketAddr::is_ipv4) {
            found.retain(SocketAddr::is_ipv4);
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    fn only(&self) -> Result<SocketAddr, Invalid> {
        let problem = match self.look_up().as_deref() {
            Ok(&[address]) => return Ok(address),
            Ok(several) => format!("has {} addresses", several.len()),
            Err(error) => format!("cannot be looked up ({error})"),
        };
        Err(invalid(format_args!("{} {problem}; give an IP address", self.host.to_str())))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.to_str() {
            ipv6 if ipv6.contains(':') => write!(f, "[{ipv6}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::invalid::assert_reads;

    #[test]
    fn an_address_is_a_host_with_an_optional_port() {
        assert_reads(
            |text| Address::parse(text, 53).map(|address| address.to_string()),
            &[
                ("10.0.0.1:1", "10.0.0.1:1"),
                (" 10.0.0.1 ", "10.0.0.1:53"),
                ("[::1]:2", "[::1]:2"),
                ("[::1]", "[::1]:53"),
                ("::", "[::]:53"),
                ("2001:db8::53", "[2001:db8::53]:53"),
                ("cache.test", "cache.test:53"),
                ("bücher.test:3", "xn--bcher-kva.test:3"),
            ],
            &[
                ("::1:5353", "[::1]:5353"),
                ("5353", "127.0.0.1:53"),
                (":5353", "127.0.0.1:53"),
                ("10.1", "IP address"),
                ("010.0.0.1", "IP address"),
                ("10.0.0.1@53", "IP address"),
                ("cache.test:65536", "up to 65535"),
                ("tcp://cache.test:3", "IP address"),
                ("10.0.0.1:0", "port 0"),
                ("", "IP address"),
            ],
        );
    }

    #[test]
    fn a_socket_is_an_address_or_a_path() {
        assert_reads(
            |text| socket(6379)(text).map(|socket| socket.to_string()),
            &[
                ("localhost:0", "127.0.0.1:0"),
                ("LocalHost", "127.0.0.1:6379"),
                ("[fe80::1%2]", "[fe80::1%2]:6379"),
                ("/run/pith/redis.sock", "/run/pith/redis.sock"),
            ],
            &[
                ("redis.sock", "./redis.sock"),
                ("unix:/run/redis.sock", "without unix:"),
                ("redis://10.0.0.1", "IP address"),
            ],
        );
    }
}
