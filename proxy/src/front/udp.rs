//! DNS over UDP, a batch at a time.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Instant;

use arrayvec::ArrayVec;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::yield_now;
use tracing::warn;

use super::stop::Stop;
use crate::answer::intake::{Incoming, Replies};
use crate::answer::state::Worker;
use crate::answer::{Delivery, Mailbox};
use crate::asker::Asker;
use crate::counts::Occasional;
use crate::datagrams::{BATCH, Peer, Socket};
use crate::message::query::Transport;
use crate::message::reply::Outcome;
use crate::policy::Policy;

/// A longer query is cut, and so gets FORMERR.
const MAX_QUERY: usize = 1472;
/// More than is received at a time, so that a backlog of replies shrinks even under a flood.
const LATE_BATCH: usize = 4 * BATCH;

struct Port {
    socket: Socket,
    worker: Arc<Worker>,
}

/// Serves the socket on the calling thread's runtime. After a stop, only replies are sent.
pub fn start(socket: UdpSocket, worker: &Arc<Worker>, mut stop: Stop) -> io::Result<()> {
    let port = Arc::new(Port {
        socket: Socket::new(socket, worker.may_merge)?,
        worker: Arc::clone(worker),
    });
    let (mailbox, deliveries) = unbounded_channel();
    tokio::spawn(Arc::clone(&port).send_late_replies(deliveries, stop.clone()));
    let receiving = tokio::spawn(port.receive(mailbox));
    tokio::spawn(async move {
        stop.requested().await;
        receiving.abort();
    });
    Ok(())
}

impl Port {
    async fn receive(self: Arc<Self>, mailbox: Mailbox) {
        let mut replies = Replies::default();
        loop {
            let received = self.socket.receive(|datagrams| {
                let (live, mut batch) =
                    (self.worker.shared.live.load(), ArrayVec::<_, BATCH>::new());
                for (bytes, peer) in datagrams {
                    batch.extend(self.unwrap(bytes, peer, &live.policy));
                }
                self.worker.take_in(&batch, &live, &mailbox, &mut replies);
            });
            let count = received.await;
            self.send(&mut replies).await;
            // Under a flood the socket is always ready, and the other tasks must still run.
            if !matches!(count, Ok(..BATCH)) {
                yield_now().await;
            }
        }
    }

    /// Ends once nothing is received any more, and no query is left waiting.
    async fn send_late_replies(
        self: Arc<Self>,
        mut mailbox: UnboundedReceiver<Delivery>,
        _stop: Stop,
    ) {
        let (mut deliveries, mut replies) = (Vec::new(), Replies::default());
        while mailbox.recv_many(&mut deliveries, LATE_BATCH).await > 0 {
            let (now, is_full) = (Instant::now(), deliveries.len() == LATE_BATCH);
            deliveries.drain(..).for_each(|it| self.worker.finish(&it, now, &mut replies));
            self.send(&mut replies).await;
            if is_full {
                yield_now().await;
            }
        }
    }

    /// Finds a datagram's query and asker. One from a forwarder that lacks its header is dropped.
    #[inline]
    fn unwrap<'a>(&self, bytes: &'a [u8], peer: &Peer, policy: &Policy) -> Option<Incoming<'a>> {
        let bound = self.socket.address;
        let destination = peer.local.map_or(bound, |local| SocketAddr::new(local.ip, bound.port()));
        let (mut asker, mut start) = (Asker::new(peer.address, destination, Transport::Udp), 0);
        if policy.is_forwarder(asker.address.ip()) {
            let Ok(behind) = asker.behind_header(bytes) else {
                report_missing_header(&self.worker, &asker);
                return None;
            };
            (asker, start) = behind;
        }
        let wire = &bytes[start..bytes.len().min(start + MAX_QUERY)];
        Some(Incoming { wire, asker, peer: *peer })
    }

    async fn send(&self, replies: &mut Replies) {
        let Replies { framed, each, .. } = &*replies;
        // An error is about one asker alone, such as one with no route.
        let _ = self.socket.send(each, |(span, peer)| (&framed[span.clone()], Some(peer))).await;
        replies.clear();
    }
}

#[cold]
pub(super) fn report_missing_header(worker: &Worker, forwarder: &Asker) {
    static WARNING: Occasional = Occasional::new();
    worker.counts.count_query(Outcome::Rejected);
    WARNING.then(|| {
        let from = forwarder.address.ip();
        warn!(%from, "an address in --proxy-protocol-from sent no PROXY protocol version 2 header");
    });
}
