//! Puts DNS traffic on pith and its peers, checks every answer, and reports what it cost.

pub mod traffic;
