//! Finds a name's two homes among the nodes that are answering.

use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::{ArcSwap, Guard};
use pith_protocol::route::Route;
use tokio::runtime::Handle;

use crate::link::Link;
use crate::tier::Tier;

/// One client's links, which follow the tier's sessions.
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
    pub links: Vec<Arc<Link>>,
    /// The least of the nodes' longest TTLs. It outlasts the nodes.
    pub max_ttl: u32,
}

/// Tells one run of one node from all others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Incarnation(u64);

impl Incarnation {
    #[inline]
    pub fn of(link: &Link) -> Self {
        Self(link.session.info.incarnation)
    }
}

impl Router {
    /// Its connections will run on the current runtime.
    pub fn new(tier: Arc<Tier>, is_first_client: bool) -> Self {
        let routes = Routes { version: 0, links: Vec::new(), max_ttl: u32::MAX };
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
        let link = |session| {
            let kept = old.links.iter().find(|link| Arc::ptr_eq(&link.session, &session)).cloned();
            kept.unwrap_or_else(|| {
                Link::new(session, self.is_first_client, self.runtime.clone()).into()
            })
        };
        let links: Vec<_> = self.tier.sessions().into_iter().map(link).collect();
        let max_ttl = links.iter().map(|link| link.session.info.max_ttl).min();
        self.routes
            .store(Routes { version, links, max_ttl: max_ttl.unwrap_or(old.max_ttl) }.into());
    }
}

impl Routes {
    /// The first and the second home, leaving out the node `avoided`.
    #[inline]
    pub fn homes(&self, route: Route, avoided: Option<Incarnation>) -> [Option<&Link>; 2] {
        let is_candidate =
            |link: &&Link| link.session.is_answering() && Some(Incarnation::of(link)) != avoided;
        let mut candidates = self.links.iter().map(|link| &**link).filter(is_candidate);
        match self.links.len() {
            1 => [candidates.next(), None],
            _ => route.homes(candidates.map(|link| (link.session.id, link))),
        }
    }

    /// The home beside `first`.
    #[inline]
    pub fn other_home(&self, route: Route, first: Incarnation) -> Option<&Link> {
        self.homes(route, Some(first))[0]
    }

    /// That node, if it is still answering.
    #[inline]
    pub fn find(&self, node: Incarnation) -> Option<&Link> {
        let link = self.links.iter().find(|link| Incarnation::of(link) == node)?;
        link.session.is_answering().then_some(link)
    }
}
