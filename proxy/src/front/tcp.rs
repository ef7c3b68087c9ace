//! Accepts TCP connections, within the limits that all of them share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::connection::{self, Backlogs};
use super::stop::Stop;
use crate::answer::state::Worker;

/// How long a new connection waits for one that does not read to be closed.
const EVICTION_WAIT: Duration = Duration::from_millis(100);

pub struct Connections {
    places: Arc<Semaphore>,
    backlogs: Backlogs,
    next_worker: AtomicUsize,
    pub refused: AtomicU64,
}

impl Connections {
    pub fn new(limit: usize) -> Arc<Self> {
        let (places, backlogs) = (Arc::new(Semaphore::new(limit)), Backlogs::new());
        Arc::new(Self { places, backlogs, next_worker: 0.into(), refused: 0.into() })
    }

    /// Hands connections to the workers in turn, until a stop.
    pub async fn accept(
        self: Arc<Self>,
        listener: TcpListener,
        workers: Arc<[Arc<Worker>]>,
        mut stop: Stop,
    ) {
        while let Some(accepted) = stop.unless_requested(listener.accept()).await {
            let Ok((socket, peer)) = accepted else {
                // Most likely the process is out of file descriptors.
                sleep(Duration::from_millis(20)).await;
                continue;
            };
            let worker = &workers[self.next_worker.fetch_add(1, Relaxed) % workers.len()];
            let (live, ip) = (worker.shared.live.load_full(), peer.ip().to_canonical());
            let is_welcome = live.policy.admits(ip) || live.policy.is_forwarder(ip);
            let Some(place) = (if is_welcome { self.take_place().await } else { None }) else {
                self.refused.fetch_add(1, Relaxed);
                continue;
            };
            let (socket, all, stop) = (socket.into_std(), Arc::clone(&self), stop.clone());
            let own = Arc::clone(worker);
            worker.runtime.spawn(async move {
                let _place = place;
                connection::serve(TcpStream::from_std(socket?)?, &own, &all.backlogs, stop).await
            });
        }
    }

    /// When all are taken, a connection whose peer does not read gives up its own.
    async fn take_place(&self) -> Option<OwnedSemaphorePermit> {
        match Arc::clone(&self.places).try_acquire_owned() {
            Ok(place) => Some(place),
            Err(_) if self.backlogs.close_one() => {
                timeout(EVICTION_WAIT, Arc::clone(&self.places).acquire_owned()).await.ok()?.ok()
            }
            Err(_) => None,
        }
    }
}
