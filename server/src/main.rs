//! `pithd`

use std::process::ExitCode;

use pith_server::allocator::Selectable;

#[global_allocator]
static ALLOCATOR: Selectable = Selectable;

fn main() -> ExitCode {
    pith_server::main(std::env::args_os())
}
