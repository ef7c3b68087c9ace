//! The layout ladder and the in-process benchmarks of pith.
