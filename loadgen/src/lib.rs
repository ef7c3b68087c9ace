//! Traffic models, capture replay and comparisons for the pith DNS cache tier.
