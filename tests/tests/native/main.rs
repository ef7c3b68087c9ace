//! `pithd` and the `pith` command, over the native protocol.

mod access;
mod bad_input;
mod commands;
mod limits;
mod process;
mod round_trip;
mod tls;
