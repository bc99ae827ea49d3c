//! Tests of racelab as its users meet it: through the binary and the library.

mod advise_command;
mod batches;
mod check_command;
mod cli;
mod conformance;
mod costs;
mod engines;
mod expressions;
mod fuzz;
mod handler_errors;
mod limits;
mod lone_worker;
mod lost_updates;
mod reductions;
mod reports;
mod run_command;
mod run_errors;
mod saved_files;
mod scenario;
mod scenario_errors;
mod schema;
mod servers;
mod services;
mod sweep_command;
mod test_command;
mod trials;
