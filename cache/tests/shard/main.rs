//! Tests a shard through its public calls. `hickory-proto` judges the messages that it gives back.

mod batches;
mod corpus;
mod eviction;
mod leases;
mod model;
mod mutation;
mod pairs;
mod purges;
mod records;
mod rules;
mod shapes;
mod subnets;
mod support;
