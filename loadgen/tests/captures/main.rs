//! Every way of wrapping the same DNS traffic reads the same.

mod counting;
mod craft;
mod files;
mod lists;
mod packets;
mod reading;
mod wrappings;
