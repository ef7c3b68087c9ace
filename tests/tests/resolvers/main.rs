//! `pith-proxy` before real BIND, Knot Resolver, PowerDNS Recursor and Unbound.

mod purges;
