//! The byte streams that connections run on.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use crate::address::NodeAddress;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Opens a stream to a node. TLS, if there is any, runs on top of it.
pub type Dialer =
    Arc<dyn Fn(NodeAddress) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> + Send + Sync>;

pub fn sockets() -> Dialer {
    Arc::new(|address| Box::pin(open_socket(address)))
}

async fn open_socket(address: NodeAddress) -> io::Result<Box<dyn Stream>> {
    match address {
        NodeAddress::Tcp(address) => {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            Ok(Box::new(socket))
        }
        NodeAddress::Unix(path) => Ok(Box::new(UnixStream::connect(path).await?)),
    }
}
