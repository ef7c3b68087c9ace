//! What an operator works with: the `pith` command on a tier, and the files in `deploy/`.

mod command;
mod deploy;
