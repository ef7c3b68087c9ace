//! A compact, embeddable DNS cache: one shard of pith.
