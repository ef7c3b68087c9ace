//! Warm restarts of a real `pithd`.

mod crashes;
mod files;
mod loading;
mod pairs;
mod restarts;
mod support;
