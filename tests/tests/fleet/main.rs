//! The client and `pith-proxy`, against real nodes.

mod calls;
mod faults;
mod front;
mod leases;
mod nodes;
mod proxy;
mod real;
mod settings;
mod stale;
mod tier;
mod upstream;
mod upstreams;
