//! Tests of racelab as its users meet it: through the binary and the library.

mod cli;
mod expressions;
mod lone_worker;
mod run_command;
mod scenario;
mod scenario_errors;
mod schema;
mod test_command;
