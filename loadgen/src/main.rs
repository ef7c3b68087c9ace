//! The `pith-loadgen` command.

use pith_server::allocator::Selectable;

#[global_allocator]
static ALLOCATOR: Selectable = Selectable;

fn main() -> std::process::ExitCode {
    pith_loadgen::main(std::env::args_os())
}
