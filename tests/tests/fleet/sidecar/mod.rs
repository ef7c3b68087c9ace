//! What only `pith-proxy` does.

mod answers;
mod askers;
mod changes;
mod dnstap;
mod floods;
mod near_cache;
mod on_purge;
mod real;
mod settings;
mod upstreams;
mod views;
