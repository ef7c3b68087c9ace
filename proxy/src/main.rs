//! `pith-proxy`

use std::process::ExitCode;

fn main() -> ExitCode {
    pith_proxy::main(std::env::args_os())
}
