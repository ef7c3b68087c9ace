//! `pith-proxy`

use std::process::ExitCode;

/// A miss makes some twenty short-lived allocations, several too large for glibc's fast path.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    pith_proxy::main(std::env::args_os())
}
