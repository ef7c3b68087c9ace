//! End-to-end tests of the pith programs.
