//! The calls that concern one entry.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::future::join_all;
use pith_protocol::dns::MAX_MESSAGE;
use pith_protocol::route::Route;
use pith_protocol::{Generation, GetOptions, Key, Lookup, Refusal, Reply, Request};

use crate::calls::Call;
use crate::topology::Topology;
use crate::wire::unexpected;
use crate::{Config, Error};

/// An explicit batch has this many calls, or bytes, under way, so that each meets its deadline.
const WINDOW: usize = 512;
const WINDOW_BYTES: usize = 1 << 20;

/// How soon a name that has never resolved is tried again.
const RESOLVE_RETRY: Duration = Duration::from_secs(1);

/// A handle to the tier. Its connections run on the runtime that made it, until the last clone is dropped.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub config: Arc<Config>,
    pub topology: ArcSwap<Topology>,
}

impl Client {
    /// Finds the nodes and greets each. A node that is down is no error: its calls fail until it is up.
    pub async fn connect(config: Config) -> Result<Self, Error> {
        let config = Arc::new(config);
        let topology = Arc::new(Topology::new(&config).await?);
        let greetings = topology
            .nodes
            .iter()
            .map(async |node| done(node.connection(Route(0))?.submit(&Request::Ping, None)).await);
        join_all(greetings).await;
        let shared = Arc::new(Shared { config, topology: ArcSwap::new(Arc::clone(&topology)) });
        if topology.has_names() {
            tokio::spawn(follow_names(Arc::downgrade(&shared)));
        }
        Ok(Self(shared))
    }

    /// The fresh answer: a whole response with id 0, the question as `key` spells it, and aged TTLs.
    pub async fn get(&self, key: &Key<'_>) -> Result<Option<Bytes>, Error> {
        answer(self.start_get(key, GetOptions::default())).await
    }

    /// Stores a response under the key that it was fetched for.
    ///
    /// After a miss, prefer [`lookup`](Self::lookup) and [`fill`](Self::fill), which a purge can stop.
    pub async fn put(&self, key: &Key<'_>, response: &[u8]) -> Result<(), Error> {
        self.fill(key, response, Generation::ANY).await
    }

    /// A put that is refused if a purge has come since the lookup that gave `generation`.
    pub async fn fill(
        &self,
        key: &Key<'_>,
        response: &[u8],
        generation: Generation,
    ) -> Result<(), Error> {
        done(self.start_put(key, response, generation)).await
    }

    /// Removes whatever could serve the key, and returns whether there was anything.
    pub async fn delete(&self, key: &Key<'_>) -> Result<bool, Error> {
        let mut call = self.start(key, &Request::Delete { key: *key }, None)?;
        match call.reply().await?.reply(call.calls.node)? {
            Reply::Deleted { existed } => Ok(existed),
            _ => Err(unexpected(call.calls.node)),
        }
    }

    /// [`get`](Self::get) for each key, in order.
    pub async fn get_many(&self, keys: &[Key<'_>]) -> Vec<Result<Option<Bytes>, Error>> {
        let start = |key| (self.start_get(key, GetOptions::default()), 0);
        pipeline(keys, start, |_, call| answer(call)).await
    }

    /// [`put`](Self::put) for each key and response, in order.
    pub async fn put_many(&self, responses: &[(Key<'_>, &[u8])]) -> Vec<Result<(), Error>> {
        pipeline(
            responses,
            |(key, response)| (self.start_put(key, response, Generation::ANY), response.len()),
            |_, call| done(call),
        )
        .await
    }

    /// Waits until the nodes have taken what is queued for them, or until the deadline. Call it before
    /// exiting, since [`get_or_resolve`](Self::get_or_resolve) does not wait for its stores.
    pub async fn flush(&self) {
        let topology = self.0.topology.load_full();
        let open = topology.nodes.iter().filter(|node| node.is_up()).flat_map(|node| node.opened());
        join_all(open.map(|calls| done(calls.submit(&Request::Ping, None)))).await;
    }

    /// Each node, and whether it is answering.
    pub fn nodes(&self) -> Vec<(SocketAddr, bool)> {
        self.0
            .topology
            .load()
            .nodes
            .iter()
            .map(|node| (node.endpoint.address, node.is_up()))
            .collect()
    }

    #[inline]
    pub(crate) fn start_get<'k>(
        &self,
        key: &'k Key<'k>,
        options: GetOptions,
    ) -> Result<Call<'k>, Error> {
        self.start(key, &Request::Get { key: *key, options }, options.want_lease.then_some(key))
    }

    #[inline]
    pub(crate) fn start_put<'k>(
        &self,
        key: &Key<'_>,
        message: &[u8],
        generation: Generation,
    ) -> Result<Call<'k>, Error> {
        if message.len() > MAX_MESSAGE {
            return Err(Refusal::TooLarge.into());
        }
        self.start(key, &Request::Put { key: *key, generation, message }, None)
    }

    #[inline]
    fn start<'k>(
        &self,
        key: &Key<'_>,
        request: &Request<'_>,
        lease_key: Option<&'k Key<'k>>,
    ) -> Result<Call<'k>, Error> {
        let route = Route::of(key.question.name);
        self.0.topology.load().owner(route)?.connection(route)?.submit(request, lease_key)
    }
}

/// Keeps a window of calls under way. Half is collected at a time, while the server has the rest.
pub(crate) async fn pipeline<'k, I, T, F: Future<Output = T>>(
    items: &'k [I],
    start: impl Fn(&'k I) -> (Result<Call<'k>, Error>, usize),
    finish: impl Fn(&'k I, Result<Call<'k>, Error>) -> F,
) -> Vec<T> {
    let mut results = Vec::with_capacity(items.len());
    let (mut window, mut bytes) = (VecDeque::with_capacity(items.len().min(WINDOW)), 0);
    while results.len() < items.len() {
        while window.len() < WINDOW
            && bytes < WINDOW_BYTES
            && let Some(item) = items.get(results.len() + window.len())
        {
            let (call, size) = start(item);
            window.push_back((call, size));
            bytes += size;
        }
        for (call, size) in window.drain(..window.len().div_ceil(2)) {
            results.push(finish(&items[results.len()], call).await);
            bytes -= size;
        }
    }
    results
}

#[inline]
pub(crate) async fn looked_up(call: &mut Call<'_>) -> Result<Lookup<Bytes>, Error> {
    let received = call.reply().await?;
    let Reply::Lookup(lookup) = received.reply(call.calls.node)? else {
        return Err(unexpected(call.calls.node));
    };
    let lookup = lookup.map(<[u8]>::len);
    Ok(lookup.map(|len| received.into_tail(len)))
}

async fn answer(call: Result<Call<'_>, Error>) -> Result<Option<Bytes>, Error> {
    Ok(looked_up(&mut call?).await?.answer)
}

pub(crate) async fn done(call: Result<Call<'_>, Error>) -> Result<(), Error> {
    let mut call = call?;
    match call.reply().await?.reply(call.calls.node)? {
        Reply::Done => Ok(()),
        _ => Err(unexpected(call.calls.node)),
    }
}

async fn follow_names(client: Weak<Shared>) {
    let pause = |shared: Arc<Shared>| match shared.topology.load().unresolved().next() {
        Some(_) => RESOLVE_RETRY.min(shared.config.resolve_interval),
        None => shared.config.resolve_interval,
    };
    while let Some(pause) = client.upgrade().map(pause) {
        tokio::time::sleep(pause).await;
        let Some(shared) = client.upgrade() else { return };
        shared.topology.store(shared.topology.load_full().resolved(&shared.config).await.into());
    }
}
