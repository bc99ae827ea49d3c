use std::process::ExitCode;

use racelab::cli::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> ExitCode {
    racelab::cli::main()
}
