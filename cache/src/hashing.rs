//! The hash that places keys in the index.
//!
//! It is keyed by a secret, so names that collide cannot be worked out in advance. It is not
//! cryptographic: someone who can time many lookups might still find some. That gains them little,
//! because the store keeps only a few keys for each hash, and a hit always compares the whole key.

use std::hash::Hasher;

use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;

#[derive(Clone)]
pub struct KeyHasher {
    secret: u64,
    seed: SharedSeed,
}

impl KeyHasher {
    pub fn new(secret: u64) -> Self {
        Self { secret, seed: SharedSeed::from_u64(secret) }
    }

    /// Hashes a key that is made of `bytes` and some small fields.
    #[inline(always)]
    pub fn hash(&self, bytes: &[u8], fields: u128) -> u64 {
        let mut hasher = FoldHasher::with_seed(self.secret, &self.seed);
        hasher.write(bytes);
        hasher.write_u128(fields);
        hasher.finish()
    }
}
