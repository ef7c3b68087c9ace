//! Keeps one member for each address that the list of servers stands for.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use pith_protocol::route::NodeId;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout};

use super::member::{Changes, Member};
use super::purges::Purges;
use super::recent_writes::RecentWrites;
use super::servers::Servers;
use super::session::Session;
use crate::address::NodeAddress;
use crate::config::Config;
use crate::connection::Endpoint;
use crate::error::Error;

/// How often host names are looked up while a node is down, in case it has moved.
const LOOKUP_RETRY: Duration = Duration::from_secs(1);

/// How long a new client waits for a silent node, which may know of purges that the others lack.
const FIRST_WAIT: Duration = Duration::from_secs(1);

pub struct Tier {
    pub config: Arc<Config>,
    pub purges: Arc<Purges>,
    pub changes: Arc<Changes>,
    pub writes: RecentWrites,
    list: Mutex<List>,
    /// Held while host names are looked up, so that an old list cannot replace a new one.
    updating: tokio::sync::Mutex<()>,
    runtime: Handle,
}

struct List {
    servers: Servers,
    members: BTreeMap<NodeAddress, Arc<Member>>,
}

/// One node, as a client sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeState {
    pub address: NodeAddress,
    /// The name that it last gave.
    pub name: Option<String>,
    pub health: Result<(), Error>,
}

impl Tier {
    /// Returns once the purge log of every node that answers has been heard.
    pub async fn join(config: Config) -> Result<Arc<Self>, Error> {
        let servers = Servers::parse(&config.servers)?;
        let tier = Arc::new(Self {
            config: Arc::new(config),
            purges: Arc::new(Purges::new()),
            changes: Arc::default(),
            writes: RecentWrites::new(),
            list: Mutex::new(List { servers, members: BTreeMap::new() }),
            updating: tokio::sync::Mutex::new(()),
            runtime: Handle::current(),
        });
        tier.update(None).await;
        tier.hear_out().await;
        tokio::spawn(watch(Arc::downgrade(&tier), Arc::clone(&tier.changes)));
        Ok(tier)
    }

    pub async fn set_servers(&self, servers: &[String]) -> Result<(), Error> {
        self.update(Some(Servers::parse(servers)?)).await;
        self.changes.note();
        Ok(())
    }

    /// Looks the host names up again, for a call that must also reach a node that has just joined.
    pub async fn refresh(&self) {
        if self.update(None).await {
            self.hear_out().await;
        }
    }

    /// In the order of their addresses.
    pub fn members(&self) -> Vec<Arc<Member>> {
        self.list().members.values().cloned().collect()
    }

    /// One for each node, also where a node has several addresses.
    pub fn sessions(&self) -> Vec<Arc<Session>> {
        let mut sessions: Vec<Arc<Session>> = Vec::new();
        for session in self.members().iter().filter_map(|member| member.session().ok()) {
            if sessions.iter().all(|other| other.info.incarnation != session.info.incarnation) {
                sessions.push(session);
            }
        }
        sessions
    }

    /// The servers that stand for no node yet, and why.
    pub fn unresolved(&self) -> Vec<(Arc<str>, Error)> {
        self.list().servers.unresolved().collect()
    }

    pub fn states(&self) -> Vec<NodeState> {
        let state = |member: &Arc<Member>| NodeState {
            address: member.endpoint.address.clone(),
            name: member.name(),
            health: member.health(),
        };
        self.members().iter().map(state).collect()
    }

    /// Why no node can take a call.
    pub fn failure(&self) -> Error {
        let of_node = self.members().iter().find_map(|member| member.health().err());
        let of_server = || self.unresolved().into_iter().next().map(|(_, error)| error);
        of_node.or_else(of_server).unwrap_or_else(|| Error::config("no node is answering"))
    }

    pub fn check_names(&self) -> Result<(), Error> {
        let mut seen = BTreeMap::new();
        for session in self.sessions().iter().filter(|session| session.is_answering()) {
            let second = session.endpoint.address.clone();
            if let Some(name) = session.info.name.clone()
                && let Some(first) = seen.insert(name.clone(), second.clone())
            {
                return Err(Error::DuplicateName { name: name.into(), first, second });
            }
        }
        Ok(())
    }

    pub fn fingerprint(&self) -> u32 {
        let id = |state: NodeState| NodeId::of(&state.name.unwrap_or(state.address.to_string()));
        self.states().into_iter().map(id).fold(0, |sum, id| sum.wrapping_add(id.0 as u32))
    }

    async fn hear_out(&self) {
        let limit = FIRST_WAIT.max(self.config.deadline);
        join_all(self.members().iter().map(|member| member.heard_out(limit))).await;
    }

    /// Takes a new list of servers, or looks up the present one. Returns whether a node was added.
    async fn update(&self, new_servers: Option<Servers>) -> bool {
        let _turn = self.updating.lock().await;
        let present = self.list().servers.clone();
        let mut servers = new_servers.unwrap_or_else(|| present.clone());
        servers.inherit(&present);
        servers.look_up().await;

        let mut list = self.list();
        let (mut leaving, mut has_grown) = (std::mem::take(&mut list.members), false);
        for (address, host) in servers.addresses() {
            list.members.entry(address.clone()).or_insert_with(|| {
                leaving.remove(address).unwrap_or_else(|| {
                    has_grown = true;
                    let (address, config) = (address.clone(), Arc::clone(&self.config));
                    self.start_member(Endpoint { address, host: host.clone(), config })
                })
            });
        }
        list.servers = servers;
        for (node, member) in leaving {
            tracing::info!(%node, name = member.name(), "node left");
            self.changes.note();
        }
        has_grown
    }

    fn start_member(&self, endpoint: Endpoint) -> Arc<Member> {
        let (purges, changes) = (Arc::clone(&self.purges), Arc::clone(&self.changes));
        Arc::new(Member::start(endpoint, purges, changes, &self.runtime))
    }

    /// How long the addresses of host names are trusted, or `None` if there are no such names.
    fn lookup_interval(&self) -> Option<Duration> {
        let is_whole = self.unresolved().is_empty()
            && self.members().iter().all(|member| member.session().is_ok());
        let longest = self.config.resolve_interval;
        let interval = if is_whole { longest } else { longest.min(LOOKUP_RETRY) };
        self.list().servers.has_host_names().then_some(interval)
    }

    fn list(&self) -> MutexGuard<'_, List> {
        self.list.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Tier {
    fn drop(&mut self) {
        // Lets `watch` see that it is done.
        self.changes.note();
    }
}

/// Looks host names up when that is due, and reports nodes that share a name.
async fn watch(tier: Weak<Tier>, changes: Arc<Changes>) {
    let (mut looked_up_at, mut reported) = (Instant::now(), Ok(()));
    while let Some(tier) = tier.upgrade() {
        let names = tier.check_names();
        if let Err(error) = &names
            && names != reported
        {
            tracing::error!("{error}");
        }
        reported = names;
        if tier.lookup_interval().is_some_and(|interval| looked_up_at.elapsed() >= interval) {
            tier.update(None).await;
            looked_up_at = Instant::now();
        }
        let interval = tier.lookup_interval().unwrap_or(Duration::MAX);
        drop(tier);
        let _ =
            timeout(interval.saturating_sub(looked_up_at.elapsed()), changes.happened.notified())
                .await;
    }
}
