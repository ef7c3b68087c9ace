//! The async client and the pith command for the pith DNS cache tier.
