//! Tests of racelab as its users meet it: through the binary and the library.

mod access_paths;
mod advise_command;
mod batches;
mod check_command;
mod cli;
mod costs;
mod engines;
mod first_use;
mod handler_errors;
mod limits;
mod lone_worker;
mod lost_updates;
mod models;
mod pages;
mod plans;
mod play;
mod reports;
mod run_command;
mod run_errors;
mod saved_files;
mod servers;
mod services;
mod stale_writes;
mod sweep_command;
mod test_command;
mod trials;
