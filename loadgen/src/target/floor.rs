//! A server that does no work: the least that any server can cost.
//!
//! It answers each native frame with one fixed hit, and each DNS query with the query's id and zeros.

use std::io::{IoSlice, IoSliceMut};
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use anyhow::Result;
use nix::sys::socket::{MsgFlags, MultiHeaders, SockaddrIn, recvmmsg, sendmmsg};
use pith_protocol::dns::Header;
use pith_protocol::frame::{Frame, MAX_REQUEST};
use pith_protocol::{Lookup, Reply, message_file};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::ANY_PORT;
use super::upstream::bind_tcp_and_udp;

/// How many datagrams one system call takes.
const BATCH: usize = 64;
/// More than any query of the generator has.
const QUERY_ROOM: usize = 512;

/// Each reply has `reply_len` bytes.
pub fn serve(reply_len: usize) -> Result<()> {
    let (dns, datagrams) = bind_tcp_and_udp()?;
    let reply_len = reply_len.max(Header::LEN);
    std::thread::spawn(move || answer_datagrams(&datagrams, reply_len));
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        dns.set_nonblocking(true)?;
        let (native, dns) = (TcpListener::bind(ANY_PORT).await?, TcpListener::from_std(dns)?);
        println!("ready native={} dns={}", native.local_addr()?, dns.local_addr()?);
        loop {
            tokio::select! {
                new = native.accept() => tokio::spawn(answer(new?.0, native_replies(reply_len))),
                new = dns.accept() => tokio::spawn(answer(new?.0, dns_replies(reply_len))),
            };
        }
    })
}

/// `reply` takes the whole requests off its input, and writes their replies.
async fn answer(
    mut socket: TcpStream,
    mut reply: impl FnMut(&mut &[u8], &mut Vec<u8>),
) -> Result<()> {
    socket.set_nodelay(true)?;
    let (mut input, mut output) = (Vec::with_capacity(1 << 14), Vec::new());
    while socket.read_buf(&mut input).await? > 0 {
        let mut rest = &input[..];
        reply(&mut rest, &mut output);
        input.drain(..input.len() - rest.len());
        socket.write_all(&output).await?;
        output.clear();
    }
    Ok(())
}

fn native_replies(len: usize) -> impl FnMut(&mut &[u8], &mut Vec<u8>) {
    let (fixed, mut welcome) = (vec![0; len], Some(Reply::Welcome { shards: 1, shard: 0 }));
    move |input, output| {
        while let Ok(Some(frame)) = Frame::peek(input, MAX_REQUEST) {
            match welcome.take() {
                Some(welcome) => welcome.write(frame.id, output),
                None => Lookup::hit(&fixed[..]).write(frame.id, output),
            }
            *input = &input[frame.wire_len()..];
        }
    }
}

fn dns_replies(len: usize) -> impl FnMut(&mut &[u8], &mut Vec<u8>) {
    let mut fixed = vec![0; len];
    move |input, output| {
        while let Some(id) = message_file::split(input).and_then(|query| query.get(..2)) {
            fixed[..2].copy_from_slice(id);
            message_file::write(&fixed, output);
        }
    }
}

fn answer_datagrams(socket: &UdpSocket, reply_len: usize) -> Result<()> {
    let mut buffers = vec![vec![0; reply_len.max(QUERY_ROOM)]; BATCH];
    let [mut incoming, mut outgoing] =
        [(); 2].map(|()| MultiHeaders::<SockaddrIn>::preallocate(BATCH, None));
    loop {
        let mut queries: Vec<_> = buffers.iter_mut().map(|b| [IoSliceMut::new(b)]).collect();
        let flags = MsgFlags::MSG_WAITFORONE;
        let received = recvmmsg(socket.as_raw_fd(), &mut incoming, &mut queries, flags, None)?;
        let askers: Vec<_> = received.map(|query| query.address).collect();
        let replies = buffers[..askers.len()].iter().map(|b| [IoSlice::new(&b[..reply_len])]);
        let replies: Vec<_> = replies.collect();
        sendmmsg(socket.as_raw_fd(), &mut outgoing, &replies, askers, [], MsgFlags::empty())?;
    }
}
