//! One call that does the whole job of a resolver's cache.
