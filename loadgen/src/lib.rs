//! Puts DNS traffic on pith and its peers, checks every answer, and reports what it cost.
//!
//! [`traffic`] and [`capture`] supply requests. The [`driver`] sends them, in a [`dialect`], to a
//! [`target`]. What it counts becomes [`figures`], then [`ratio`]s, then a [`report`].
//! The [`layouts`] are other ways to hold entries, which are measured without a server.

pub mod capture;
mod commands;
pub mod dialect;
pub mod driver;
pub mod figures;
mod files;
pub mod layouts;
pub mod process;
pub mod progress;
pub mod ratio;
pub mod report;
pub mod target;
pub mod traffic;

pub use commands::main;
