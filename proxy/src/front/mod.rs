//! The sockets on which askers reach the sidecar.

mod connection;
pub mod handover;
pub mod listen;
pub mod stop;
pub mod tcp;
pub mod udp;
