//! `pith-proxy` before real BIND, Knot Resolver, PowerDNS Recursor and Unbound.

mod agreement;
mod purges;
mod query;
mod sidecar;
