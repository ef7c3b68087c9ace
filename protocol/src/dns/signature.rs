//! What an RRSIG record says about how long its answer may be kept (RFC 4035, section 5.3.3).

/// The fields of an RRSIG's data that limit TTLs (RFC 4034, section 3.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    pub original_ttl: u32,
    /// Unix time, modulo 2³².
    pub expiration: u32,
}

impl Signature {
    /// Reads the data of an RRSIG record. Data that is too short counts as long expired.
    pub fn read(data: &[u8]) -> Self {
        let field = |at: usize| {
            data.get(at..).and_then(<[u8]>::first_chunk).copied().map_or(0, u32::from_be_bytes)
        };
        Self { original_ttl: field(4), expiration: field(8) }
    }

    /// The seconds from the Unix time `now` until it expires, or 0 if it has.
    pub fn seconds_left(self, now: u32) -> u32 {
        // Serial number arithmetic (RFC 1982): half of all times lie in the past.
        u32::try_from(self.expiration.wrapping_sub(now).cast_signed()).unwrap_or(0)
    }

    /// The longest TTL that the signed records may have at the Unix time `now`.
    pub fn max_ttl(self, now: u32) -> u32 {
        self.original_ttl.min(self.seconds_left(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ttl_ends_with_the_original_ttl_or_the_signature() {
        for (expiration, now, want) in
            [(1003, 1000, 3), (1000, 1000, 0), (999, 1000, 0), (9000, 1000, 300), (5, u32::MAX, 6)]
        {
            let data = [[0; 4], 300_u32.to_be_bytes(), u32::to_be_bytes(expiration)].concat();
            assert_eq!(Signature::read(&data).max_ttl(now), want, "{expiration} at {now}");
        }
    }
}
