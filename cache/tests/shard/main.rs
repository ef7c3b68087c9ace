//! Tests a shard through its public calls. `hickory-proto` judges the messages that it gives back.

mod batches;
mod corpus;
mod eviction;
mod hot_replies;
mod leases;
mod miss_causes;
mod model;
mod mutation;
mod purges;
mod records;
mod redis_entries;
mod restores;
mod rules;
mod shapes;
mod sharing;
mod signatures;
mod subnets;
mod support;
mod unbound;
