//! A server that does no work: the least that any server on tokio can cost.

use anyhow::Result;
use pith_protocol::frame::{Frame, MAX_REQUEST};
use pith_protocol::{Lookup, Reply};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// Welcomes each connection, then answers every frame with a hit of `reply_len` bytes.
pub fn serve(reply_len: usize) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let listener = TcpListener::bind(super::launch::ANY_PORT).await?;
        println!("ready native={}", listener.local_addr()?);
        loop {
            tokio::spawn(answer(listener.accept().await?.0, vec![0; reply_len]));
        }
    })
}

async fn answer(mut socket: TcpStream, fixed: Vec<u8>) -> Result<()> {
    socket.set_nodelay(true)?;
    let (mut input, mut output) = (Vec::with_capacity(1 << 14), Vec::new());
    let mut welcome = Some(Reply::Welcome { shards: 1, shard: 0 });
    while socket.read_buf(&mut input).await? > 0 {
        let mut at = 0;
        while let Some(frame) = Frame::peek(&input[at..], MAX_REQUEST)? {
            match welcome.take() {
                Some(welcome) => welcome.write(frame.id, &mut output),
                None => Lookup::hit(&fixed[..]).write(frame.id, &mut output),
            }
            at += frame.wire_len();
        }
        input.drain(..at);
        socket.write_all(&output).await?;
        output.clear();
    }
    Ok(())
}
