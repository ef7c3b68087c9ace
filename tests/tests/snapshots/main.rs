//! Warm restarts of a real `pithd`.

mod crashes;
mod files;
mod loading;
mod purge_log;
mod redis_entries;
mod restarts;
mod support;
