//! Real name servers and resolvers on loopback. No resolver asks anyone but the test's own server.
//!
//! They need `nsd`, the ldns tools, the programs of `tools/get-unbound.sh`, and Debian's `bind9`,
//! `knot-resolver`, `pdns-recursor` and `dnsdist` on `PATH`.

mod dnsdist;
mod loopback;
mod nsd;
mod resolver;
mod tailor;
mod unbound;

pub use dnsdist::Dnsdist;
pub use loopback::{ask, ask_within, free_address};
pub use nsd::Nsd;
pub use resolver::{Kind, Resolver};
pub use unbound::Unbound;
