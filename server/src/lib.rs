//! pithd, the thread-per-core server of the pith DNS cache tier.
