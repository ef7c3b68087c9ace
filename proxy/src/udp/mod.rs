//! DNS over UDP, a batch at a time.

mod batch;

use std::io;
use std::sync::Arc;

pub use batch::note_destinations;
use batch::{Inbox, Peer};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::Mutex;

use crate::Transport;
use crate::service::{Replies, Service};

/// How many batches of one socket may be on their way to the tier at once.
const LANES: usize = 8;

struct Port {
    socket: UdpSocket,
    /// Only one lane waits for datagrams, so that one arrival wakes one task.
    turn: Mutex<()>,
}

/// Serves the socket on the calling thread's runtime.
pub fn start(socket: std::net::UdpSocket, service: &Arc<Service>) -> io::Result<()> {
    let port = Arc::new(Port { socket: UdpSocket::from_std(socket)?, turn: Mutex::new(()) });
    for _ in 0..LANES {
        tokio::spawn(serve(Arc::clone(&port), Arc::clone(service)));
    }
    Ok(())
}

async fn serve(port: Arc<Port>, service: Arc<Service>) {
    let (mut inbox, mut replies) = (Inbox::new(), Replies::default());
    loop {
        port.receive(&mut inbox).await;
        service.answer(inbox.datagrams(), Transport::Udp, &mut replies).await;
        for (index, query) in replies.pending.drain(..) {
            let (port, peer) = (Arc::clone(&port), *inbox.peer(index));
            tokio::spawn(async move {
                let (reply, _permit) = query.reply().await;
                port.send(&[()], |()| (&reply, &peer)).await;
            });
        }
        port.send(&replies.ready, |(index, span)| {
            (&replies.bytes[span.clone()], inbox.peer(*index))
        })
        .await;
    }
}

impl Port {
    async fn receive(&self, inbox: &mut Inbox) {
        let _turn = self.turn.lock().await;
        loop {
            // Under a flood the socket is always ready, and the other tasks must still run.
            tokio::task::coop::consume_budget().await;
            let _ = self.socket.readable().await;
            let mut count = 0;
            let _ = self.socket.try_io(Interest::READABLE, || {
                count = inbox.receive(&self.socket)?;
                // A short batch has emptied the socket. Saying so saves a system call.
                if inbox.is_full() { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) }
            });
            if count > 0 {
                return;
            }
        }
    }

    async fn send<'a, T>(&self, mut items: &[T], datagram: impl Fn(&T) -> (&'a [u8], &'a Peer)) {
        while !items.is_empty() {
            let send = || batch::send(&self.socket, items.iter().map(&datagram));
            // An error is about the first datagram alone, such as one to an address with no route.
            items = &items[self.socket.async_io(Interest::WRITABLE, send).await.unwrap_or(1)..];
        }
    }
}
