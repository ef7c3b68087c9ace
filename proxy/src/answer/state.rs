//! What the threads share, and what each has for itself.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use pith_client::Client;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, oneshot};

use super::failing_zones::FailingZones;
use super::failures::Failures;
use super::flights::Flights;
use super::near_cache::NearCache;
use super::places::Places;
use super::popularity::Popularity;
use super::question::QuestionId;
use crate::counts::Counts;
use crate::dnstap::Dnstap;
use crate::options::Options;
use crate::policy::Policy;
use crate::upstream::{Sockets, Upstreams};

/// The settings that a reload replaces, all at once.
pub struct Live {
    pub policy: Policy,
    pub upstreams: Upstreams,
    pub stale_after: Duration,
}

pub struct Shared {
    pub live: ArcSwap<Live>,
    pub near_cache: NearCache,
    pub dnstap: Option<Dnstap>,
    pub(super) flights: Mutex<Flights>,
    /// A place's holder learns of its loss when this sender is dropped.
    pub(super) places: Mutex<Places<oneshot::Sender<()>>>,
    pub(super) failures: Mutex<Failures<QuestionId>>,
    pub(super) failing_zones: Mutex<FailingZones>,
}

/// One thread's part.
pub struct Worker {
    pub shared: Arc<Shared>,
    pub client: Client,
    pub runtime: Handle,
    pub counts: Counts,
    /// Whether datagrams to one peer may pass through the kernel as one packet.
    pub may_merge: bool,
    /// The one turn for which TCP connections with much work queue.
    pub tcp_turn: Semaphore,
    pub(super) sockets: Sockets,
    pub(super) popularity: Mutex<Popularity>,
    pub(super) has_report: Notify,
}

impl Live {
    /// Needs a tokio runtime, on which upstreams will be probed.
    pub fn new(options: &Options, earlier: Option<&Self>) -> anyhow::Result<Self> {
        let policy = Policy::new(options)?;
        let upstreams = Upstreams::new(
            &options.upstream,
            options.upstream_timeout,
            options.upstream_proxy_protocol,
            earlier.map(|earlier| &earlier.upstreams),
        )?;
        Ok(Self { policy, upstreams, stale_after: options.stale_after })
    }
}

impl Shared {
    pub fn new(live: Live, near_cache: NearCache, dnstap: Option<Dnstap>, places: usize) -> Self {
        Self {
            live: ArcSwap::from_pointee(live),
            near_cache,
            dnstap,
            flights: Flights::new(places).into(),
            places: Places::new(places).into(),
            failures: Failures::new().into(),
            failing_zones: Mutex::default(),
        }
    }

    /// Puts new settings into effect. What the old upstreams failed at is forgotten.
    pub fn replace(&self, live: Live) {
        self.live.store(live.into());
        *self.failures.lock() = Failures::new();
        *self.failing_zones.lock() = FailingZones::default();
    }

    pub fn free_places(&self) -> usize {
        self.places.lock().free()
    }
}

impl Worker {
    /// For the calling thread, on which `client` must run too.
    pub fn new(shared: Arc<Shared>, client: Client, may_merge: bool) -> Self {
        Self {
            shared,
            client,
            runtime: Handle::current(),
            counts: Counts::default(),
            may_merge,
            tcp_turn: Semaphore::new(1),
            sockets: Sockets::new(may_merge),
            popularity: Popularity::new().into(),
            has_report: Notify::new(),
        }
    }
}
