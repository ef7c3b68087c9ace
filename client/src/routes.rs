//! Finds a name's two homes among the nodes that are answering.

use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::{ArcSwap, Guard};
use pith_protocol::route::Route;
use tokio::runtime::Handle;

use crate::node_connections::NodeConnections;
use crate::tier::Tier;

/// One client's connections to each node, which follow the tier's sessions.
pub struct Router {
    pub tier: Arc<Tier>,
    pub runtime: Handle,
    is_first_client: bool,
    routes: ArcSwap<Routes>,
    rebuilding: Mutex<()>,
}

pub struct Routes {
    /// The count of the tier's changes that it reflects.
    pub version: u64,
    pub nodes: Vec<Arc<NodeConnections>>,
    /// The least of the nodes' longest TTLs. It outlasts the nodes.
    pub max_ttl: u32,
}

/// Tells one run of one node from all others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Incarnation(u64);

impl Incarnation {
    #[inline]
    pub fn of(home: &NodeConnections) -> Self {
        Self(home.session.info.incarnation)
    }
}

impl Router {
    /// Its connections will run on the current runtime.
    pub fn new(tier: Arc<Tier>, is_first_client: bool) -> Self {
        let routes = Routes { version: 0, nodes: Vec::new(), max_ttl: u32::MAX };
        let router = Self {
            tier,
            runtime: Handle::current(),
            is_first_client,
            routes: ArcSwap::from_pointee(routes),
            rebuilding: Mutex::new(()),
        };
        router.rebuild();
        router
    }

    #[inline]
    pub fn routes(&self) -> Guard<Arc<Routes>> {
        let routes = self.routes.load();
        if routes.version == self.tier.changes.count() {
            return routes;
        }
        self.rebuild();
        self.routes.load()
    }

    #[cold]
    fn rebuild(&self) {
        let _turn = self.rebuilding.lock().unwrap_or_else(PoisonError::into_inner);
        let (version, old) = (self.tier.changes.count(), self.routes.load());
        let home = |session| {
            let kept = old.nodes.iter().find(|home| Arc::ptr_eq(&home.session, &session)).cloned();
            kept.unwrap_or_else(|| {
                NodeConnections::new(session, self.is_first_client, self.runtime.clone()).into()
            })
        };
        let nodes: Vec<_> = self.tier.sessions().into_iter().map(home).collect();
        let max_ttl = nodes.iter().map(|home| home.session.info.max_ttl).min();
        self.routes
            .store(Routes { version, nodes, max_ttl: max_ttl.unwrap_or(old.max_ttl) }.into());
    }
}

impl Routes {
    /// The first and the second home, leaving out the node `avoided`.
    #[inline]
    pub fn homes(
        &self,
        route: Route,
        avoided: Option<Incarnation>,
    ) -> [Option<&NodeConnections>; 2] {
        let is_candidate = |home: &&NodeConnections| {
            home.session.is_answering() && Some(Incarnation::of(home)) != avoided
        };
        let mut candidates = self.nodes.iter().map(|home| &**home).filter(is_candidate);
        match self.nodes.len() {
            1 => [candidates.next(), None],
            _ => route.homes(candidates.map(|home| (home.session.id, home))),
        }
    }

    /// The home beside `first`.
    #[inline]
    pub fn other_home(&self, route: Route, first: Incarnation) -> Option<&NodeConnections> {
        self.homes(route, Some(first))[0]
    }

    /// That node, if it is still answering.
    #[inline]
    pub fn find(&self, node: Incarnation) -> Option<&NodeConnections> {
        let home = self.nodes.iter().find(|home| Incarnation::of(home) == node)?;
        home.session.is_answering().then_some(home)
    }
}
