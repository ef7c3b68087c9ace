//! A DNS sidecar that gives any resolver the shared pith cache tier.
