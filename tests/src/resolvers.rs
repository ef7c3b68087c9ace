//! Real name servers and resolvers on loopback.
