//! Why a response was not stored.

/// The numbers are those on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
pub enum Refusal {
    #[error("it is not a well-formed DNS message")]
    Malformed = 1,
    #[error("it is not a response to one ordinary question")]
    NotAnAnswer,
    #[error("it is truncated")]
    Truncated,
    #[error("it has a TSIG or SIG(0) signature, which holds for one hop only")]
    Signed,
    #[error("it is a zone transfer")]
    ZoneTransfer,
    #[error("its response code is neither NOERROR nor NXDOMAIN")]
    ResponseCode,
    #[error("it has a TTL of 0")]
    ZeroTtl,
    #[error("it is a referral")]
    Referral,
    #[error("it is a negative answer without an SOA record")]
    MissingSoa,
    #[error("its question differs from the key, or an answer record does not belong to it")]
    WrongQuestion,
    #[error("it echoes a subnet other than the key's")]
    WrongSubnet,
    #[error("it was fetched before a purge")]
    Purged,
    #[error("it would not fit in 65,535 bytes as a hit")]
    TooLarge,
    #[error("it was fetched with other DO or CD bits than the key has")]
    WrongFlags,
}

impl Refusal {
    /// In the order of their numbers.
    pub const ALL: [Self; 14] = [
        Self::Malformed,
        Self::NotAnAnswer,
        Self::Truncated,
        Self::Signed,
        Self::ZoneTransfer,
        Self::ResponseCode,
        Self::ZeroTtl,
        Self::Referral,
        Self::MissingSoa,
        Self::WrongQuestion,
        Self::WrongSubnet,
        Self::Purged,
        Self::TooLarge,
        Self::WrongFlags,
    ];

    /// A stable word for counters and JSON.
    pub fn label(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::NotAnAnswer => "not_an_answer",
            Self::Truncated => "truncated",
            Self::Signed => "signed",
            Self::ZoneTransfer => "zone_transfer",
            Self::ResponseCode => "response_code",
            Self::ZeroTtl => "zero_ttl",
            Self::Referral => "referral",
            Self::MissingSoa => "missing_soa",
            Self::WrongQuestion => "wrong_question",
            Self::WrongSubnet => "wrong_subnet",
            Self::Purged => "purged",
            Self::TooLarge => "too_large",
            Self::WrongFlags => "wrong_flags",
        }
    }
}
