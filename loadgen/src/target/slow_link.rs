//! A TCP relay that puts a server some way off, on a machine that has only loopback.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::ANY_PORT;

/// An address that leads to `server`, with `delay` added to each round trip.
pub fn to(server: SocketAddr, delay: Duration) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind(ANY_PORT)?;
    let address = listener.local_addr()?;
    // It ends with the first connection that comes after the server has gone.
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (near, far) = (listener.accept()?.0, TcpStream::connect(server)?);
            near.set_nodelay(true)?;
            far.set_nodelay(true)?;
            relay(near.try_clone()?, far.try_clone()?, delay);
            relay(far, near, Duration::ZERO);
        }
    });
    Ok(address)
}

/// Each piece waits for its own delay only, as on a long wire.
fn relay(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    let (sender, pieces) = mpsc::sync_channel(1024);
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..count].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || -> io::Result<()> {
        for (due, piece) in pieces {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&piece)?;
        }
        to.shutdown(Shutdown::Both)
    });
}
