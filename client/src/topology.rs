//! Which nodes there are, and which of them owns a name.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pith_protocol::route::Route;
use tokio::net::lookup_host;
use tokio::time::timeout;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::node::Node;
use crate::wire::Endpoint;
use crate::{Config, Error};

const DEFAULT_PORT: u16 = 7484;
const RESOLVE_DEADLINE: Duration = Duration::from_secs(5);

/// One item of [`Config::servers`].
#[derive(Clone)]
pub struct Server {
    text: Arc<str>,
    host: ServerName<'static>,
    port: u16,
    /// What it last resolved to. A failure changes that only if it never has.
    addresses: Result<Vec<SocketAddr>, Error>,
}

pub struct Topology {
    servers: Vec<Server>,
    pub nodes: Vec<Arc<Node>>,
}

impl Server {
    fn parse(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => {
                (host, port.parse().ok())
            }
            _ => (text, Some(DEFAULT_PORT)),
        };
        match (ServerName::try_from(host.trim_matches(['[', ']']).to_owned()), port) {
            (Ok(host), Some(port)) => {
                Ok(Self { text: text.into(), host, port, addresses: Ok(Vec::new()) })
            }
            _ => Err(Error::config(format!(
                "{text:?} is not a server's address, such as 10.0.0.1:7484 or cache.example:7484"
            ))),
        }
    }

    async fn resolve(&mut self) {
        let host = self.host.to_str();
        let found = timeout(RESOLVE_DEADLINE, lookup_host((&*host, self.port))).await;
        match found.unwrap_or_else(|late| Err(late.into())) {
            Ok(addresses) => {
                // A node with addresses of both families must count once.
                let (v4, v6): (Vec<_>, Vec<_>) =
                    addresses.partition(|address| matches!(address.ip(), IpAddr::V4(_)));
                self.addresses = Ok(if v4.is_empty() { v6 } else { v4 });
            }
            Err(_) if self.addresses.as_ref().is_ok_and(|known| !known.is_empty()) => {}
            Err(error) => {
                self.addresses = Err(Error::Unresolved {
                    server: Arc::clone(&self.text),
                    cause: error.to_string().into(),
                })
            }
        }
    }
}

impl Topology {
    pub async fn new(config: &Arc<Config>) -> Result<Self, Error> {
        let servers: Vec<_> =
            config.servers.iter().map(|text| Server::parse(text)).collect::<Result<_, _>>()?;
        if servers.is_empty() || config.connections_per_node == 0 {
            return Err(Error::config(
                "a client needs at least one server, and one connection to it",
            ));
        }
        Ok(Self { servers, nodes: Vec::new() }.resolved(config).await)
    }

    /// The nodes as DNS has them now. Those that stay keep their connections.
    pub async fn resolved(&self, config: &Arc<Config>) -> Self {
        let (mut servers, mut nodes) = (self.servers.clone(), Vec::<Arc<Node>>::new());
        join_all(servers.iter_mut().map(Server::resolve)).await;
        for server in &servers {
            for &address in server.addresses.iter().flatten() {
                let has_address = |node: &&Arc<Node>| node.endpoint.address == address;
                if nodes.iter().find(has_address).is_none() {
                    let endpoint = || Endpoint {
                        address,
                        host: server.host.clone(),
                        config: Arc::clone(config),
                    };
                    nodes.push(
                        self.nodes
                            .iter()
                            .find(has_address)
                            .cloned()
                            .unwrap_or_else(|| Node::new(endpoint()).into()),
                    );
                }
            }
        }
        Self { servers, nodes }
    }

    pub fn has_names(&self) -> bool {
        self.servers.iter().any(|server| matches!(server.host, ServerName::DnsName(_)))
    }

    /// The servers that stand for no node yet, and why.
    pub fn unresolved(&self) -> impl Iterator<Item = (&str, &Error)> {
        self.servers
            .iter()
            .filter_map(|server| Some((&*server.text, server.addresses.as_ref().err()?)))
    }

    /// A node that is down keeps its names: another could hold an answer that was since replaced.
    #[inline]
    pub fn owner(&self, route: Route) -> Result<&Node, Error> {
        match &self.nodes[..] {
            [only] => Ok(only),
            nodes => {
                nodes.iter().map(|node| &**node).max_by_key(|node| route.score(node.id)).ok_or_else(
                    || {
                        self.unresolved().next().map_or_else(
                            || Error::config("no server has an address"),
                            |(_, error)| error.clone(),
                        )
                    },
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_a_host_with_an_optional_port() {
        let cases = [
            ("10.0.0.1:1", Some(("10.0.0.1", 1))),
            (" 10.0.0.1 ", Some(("10.0.0.1", 7484))),
            ("[::1]:2", Some(("::1", 2))),
            ("[::1]", Some(("::1", 7484))),
            ("::1", Some(("::1", 7484))),
            ("cache.test:3", Some(("cache.test", 3))),
            ("cache.test:65536", None),
            ("tcp://cache.test:3", None),
            ("", None),
        ];
        for (text, want) in cases {
            let parsed = Server::parse(text)
                .ok()
                .map(|server| (server.host.to_str().into_owned(), server.port));
            assert_eq!(parsed, want.map(|(host, port)| (host.to_owned(), port)), "{text}");
        }
    }
}
