//! Tests of racelab as its users meet it: through the binary and the library.

mod expressions;
mod scenario;
mod scenario_errors;
mod schema;
