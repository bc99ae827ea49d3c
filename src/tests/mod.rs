//! Tests that span the crate's modules, and need more than the library's interface.

mod conformance;
mod fuzz;
mod plain_search;
mod reductions;
mod serial_orders;
