//! DNS over TCP (RFC 7766): queries are pipelined, and each is answered as soon as it can be.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use pith_protocol::message_file;
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::WriteHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::codec::LengthDelimitedCodec;

use crate::Transport;
use crate::metrics::Workers;
use crate::service::{Replies, Service};

/// For the next whole query, and for the peer to take a reply.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_QUERY: usize = 4096;
const BATCH: usize = 32;
/// A connection is not read while this many of its queries wait.
const MAX_PENDING: usize = 256;
/// For all the replies that peers have not taken. Past it, a peer that falls behind is dropped.
const MAX_UNSENT: usize = 64 << 20;
/// Keeps the kernel from holding megabytes for each peer that does not read.
const KERNEL_UNSENT: u32 = 128 << 10;

pub struct Limits {
    connections: Arc<Semaphore>,
    unsent: Semaphore,
}

impl Limits {
    pub fn new(connections: usize) -> Arc<Self> {
        let connections = Arc::new(Semaphore::new(connections));
        Arc::new(Self { connections, unsent: Semaphore::new(MAX_UNSENT) })
    }
}

/// Hands connections to the workers in turn.
pub async fn serve(listener: TcpListener, workers: Arc<Workers>, limits: Arc<Limits>) {
    for worker in workers.0.iter().cycle() {
        let Ok((socket, peer)) = listener.accept().await else {
            // Most likely the process is out of file descriptors.
            sleep(Duration::from_millis(20)).await;
            continue;
        };
        let permit = Arc::clone(&limits.connections).try_acquire_owned();
        let (true, Ok(permit)) = (worker.shared.allowed.admits(peer.ip()), permit) else {
            worker.figures.connections_refused.fetch_add(1, Relaxed);
            continue;
        };
        let (socket, service, limits) =
            (socket.into_std(), Arc::clone(worker), Arc::clone(&limits));
        worker.runtime.spawn(async move {
            let _permit = permit;
            converse(TcpStream::from_std(socket?)?, peer.ip(), &service, &limits).await
        });
    }
}

async fn converse(
    mut socket: TcpStream,
    asker: IpAddr,
    service: &Arc<Service>,
    limits: &Limits,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_notsent_lowat(KERNEL_UNSENT)?;
    let (reader, mut writer) = socket.split();
    let mut codec = LengthDelimitedCodec::builder();
    let frames = codec.length_field_type::<u16>().max_frame_length(MAX_QUERY).new_read(reader);
    let (mut batches, mut pending, mut is_open) =
        (frames.ready_chunks(BATCH), JoinSet::new(), true);
    while is_open || !pending.is_empty() {
        let mut out = Vec::new();
        tokio::select! {
            batch = batches.next(), if is_open && pending.len() < MAX_PENDING => {
                is_open = batch.is_some();
                let queries: Vec<_> = batch.into_iter().flatten().map_while(Result::ok).collect();
                let (batch, mut replies) = (queries.iter().map(|query| (&query[..], asker)), Replies::default());
                service.answer(batch, Transport::Tcp, &mut replies).await;
                for (_, query) in replies.pending {
                    pending.spawn(query.reply());
                }
                for (_, span) in replies.ready {
                    message_file::write(&replies.bytes[span], &mut out);
                }
            }
            Some(finished) = pending.join_next() => message_file::write(&finished?.0, &mut out),
            () = sleep(PATIENCE), if pending.is_empty() => break,
        }
        send(&mut writer, &out, limits).await?;
    }
    Ok(())
}

async fn send(writer: &mut WriteHalf<'_>, bytes: &[u8], limits: &Limits) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    let rest = match writer.try_write(bytes) {
        Ok(sent) if sent == bytes.len() => return Ok(()),
        sent => &bytes[sent.unwrap_or(0)..],
    };
    let _held = limits.unsent.try_acquire_many(bytes.len() as u32).map_err(io::Error::other)?;
    timeout(PATIENCE, writer.write_all(rest)).await?
}
