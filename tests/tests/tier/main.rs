//! The tier as a whole: nodes that die, move and join, and purges that must hold.

mod cluster;
mod health;
mod membership;
mod mock;
mod purges;
mod simulation;
