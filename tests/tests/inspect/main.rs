//! `pith list` and `pith top`, on real nodes.

mod list;
mod support;
mod top;
