//! The handle to the tier, and what it tells about the nodes.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::join_all;
use pith_protocol::Request;

use crate::address::NodeAddress;
use crate::config::Config;
use crate::connection::Calls;
use crate::error::Error;
use crate::policy::Mirror;
use crate::routes::Router;
use crate::tier::{NodeState, Servers, Tier};

/// A handle to the tier. Its connections run on the runtime that made it, until the last clone is dropped.
#[derive(Clone)]
pub struct Client {
    pub(crate) router: Arc<Router>,
    /// With two copies.
    pub(crate) mirror: Option<Arc<Mirror>>,
}

impl Client {
    /// Finds the nodes and reads their purge logs. A node that is down is no error: its names go to
    /// the others until it is up.
    pub async fn connect(config: Config) -> Result<Self, Error> {
        config.check()?;
        Ok(Self::on(Router::new(Tier::join(config).await?, true)))
    }

    /// What [`connect`](Self::connect) would refuse in a configuration, found without connecting.
    pub fn check(config: &Config) -> Result<(), Error> {
        config.check().and(Servers::parse(&config.servers).map(drop))
    }

    /// A client for another thread, whose connections run on the current runtime. It shares this
    /// one's nodes and purges, so the runtime that called [`connect`](Self::connect) must go on.
    pub fn fork(&self) -> Self {
        Self::on(Router::new(Arc::clone(&self.router.tier), false))
    }

    /// Replaces the list of servers, for every fork. Nodes that stay keep their connections.
    pub async fn set_servers(&self, servers: &[String]) -> Result<(), Error> {
        self.tier().set_servers(servers).await
    }

    /// Waits until the nodes have taken what is queued for them, or until the deadline. Call it before
    /// exiting, since [`get_or_resolve`](Self::get_or_resolve) does not wait for its stores.
    pub async fn flush(&self) {
        let ping = |calls: &Arc<Calls>| calls.submit(&Request::Ping, None).ok();
        let mut pings: Vec<_> = {
            let routes = self.router.routes();
            routes
                .nodes
                .iter()
                .flat_map(|home| home.usable_connections())
                .filter_map(ping)
                .collect()
        };
        join_all(pings.iter_mut().map(|call| call.reply())).await;
    }

    /// Each node that has a network address, and whether it is answering.
    pub fn nodes(&self) -> Vec<(SocketAddr, bool)> {
        let brief = |state: NodeState| match state.address {
            NodeAddress::Tcp(address) => Some((address, state.health.is_ok())),
            NodeAddress::Unix(_) => None,
        };
        self.node_states().into_iter().filter_map(brief).collect()
    }

    /// Each node's address, name and health.
    pub fn node_states(&self) -> Vec<NodeState> {
        self.tier().states()
    }

    /// Fails if two answering nodes have one name. Only one of them then gets a share of the names.
    pub fn check_names(&self) -> Result<(), Error> {
        self.tier().check_names()
    }

    /// A hash of the nodes' names, or addresses where no name is known. Clients that share a tier
    /// should agree on it.
    pub fn fingerprint(&self) -> u32 {
        self.tier().fingerprint()
    }

    /// The least of the nodes' `--max-ttl`, in seconds.
    pub fn max_ttl(&self) -> u32 {
        self.router.routes().max_ttl
    }

    #[inline]
    pub(crate) fn tier(&self) -> &Tier {
        &self.router.tier
    }

    fn on(router: Router) -> Self {
        let router = Arc::new(router);
        let mirror = (router.tier.config.copies > 1).then(|| Mirror::start(&router).into());
        Self { router, mirror }
    }
}
