//! The client and `pith-proxy`, against real nodes.

mod calls;
mod faults;
mod front;
mod leases;
mod nodes;
mod sidecar;
mod soak;
mod stale;
mod tier;
mod upstream;
