//! Turns the list of servers into the addresses of nodes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pith_settings::parse::Address;
use tokio::time::timeout;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::address::NodeAddress;
use crate::error::Error;

const DEFAULT_PORT: u16 = 7484;
const LOOKUP_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Servers(Vec<Server>);

#[derive(Clone)]
struct Server {
    text: Arc<str>,
    /// What its certificate must name.
    host: ServerName<'static>,
    /// A host name and port, unless its address is fixed.
    to_look_up: Option<Address>,
    /// What it last stood for. A failed lookup changes that only if none has succeeded.
    addresses: Result<Vec<NodeAddress>, Error>,
}

impl Servers {
    pub fn parse(texts: &[String]) -> Result<Self, Error> {
        if texts.is_empty() {
            return Err(Error::config("a client needs at least one server"));
        }
        texts.iter().map(|text| Server::parse(text.trim())).collect::<Result<_, _>>().map(Self)
    }

    pub fn has_host_names(&self) -> bool {
        self.0.iter().any(|server| server.to_look_up.is_some())
    }

    /// Keeps the addresses of the servers that `earlier` had too, in case their lookup fails.
    pub fn inherit(&mut self, earlier: &Self) {
        for server in &mut self.0 {
            if let Some(same) = earlier.0.iter().find(|same| same.text == server.text) {
                server.addresses = same.addresses.clone();
            }
        }
    }

    pub async fn look_up(&mut self) {
        join_all(self.0.iter_mut().map(Server::look_up)).await;
    }

    /// Each address, with the name that its certificate must have. Some may repeat.
    pub fn addresses(&self) -> impl Iterator<Item = (&NodeAddress, &ServerName<'static>)> {
        self.0.iter().flat_map(|server| {
            server.addresses.iter().flatten().map(|address| (address, &server.host))
        })
    }

    /// The servers that stand for no node yet, and why.
    pub fn unresolved(&self) -> impl Iterator<Item = (Arc<str>, Error)> {
        let failure = |server: &Server| server.addresses.as_ref().err().cloned();
        self.0.iter().filter_map(move |server| Some((Arc::clone(&server.text), failure(server)?)))
    }
}

impl Server {
    fn parse(text: &str) -> Result<Self, Error> {
        if let Ok(path @ NodeAddress::Unix(_)) = text.parse() {
            let host = ServerName::try_from("localhost").map_err(Error::config)?;
            return Ok(Self {
                text: text.into(),
                host,
                to_look_up: None,
                addresses: Ok(vec![path]),
            });
        }
        let address = Address::parse(text, DEFAULT_PORT).map_err(|cause| {
            Error::config(format!("{text:?} is not a server's address: {cause}"))
        })?;
        let host = address.host.clone();
        let (to_look_up, known) = match host {
            ServerName::IpAddress(_) => (None, address.look_up().map_err(Error::config)?),
            _ => (Some(address), Vec::new()),
        };
        let addresses = Ok(known.into_iter().map(NodeAddress::Tcp).collect());
        Ok(Self { text: text.into(), host, to_look_up, addresses })
    }

    async fn look_up(&mut self) {
        let Some(address) = self.to_look_up.clone() else { return };
        let lookup = tokio::task::spawn_blocking(move || address.look_up());
        match async { timeout(LOOKUP_DEADLINE, lookup).await?? }.await {
            Ok(found) => self.addresses = Ok(found.into_iter().map(NodeAddress::Tcp).collect()),
            Err(_) if self.addresses.as_ref().is_ok_and(|known| !known.is_empty()) => {}
            Err(error) => {
                let (server, cause) = (Arc::clone(&self.text), error.to_string().into());
                self.addresses = Err(Error::Unresolved { server, cause });
            }
        }
    }
}
