//! `racelab calibrate`.

use clap::Args;

use super::database::{self, DatabaseFlag};
use super::exit::{Exit, Failure};
use super::{interrupt, output, progress};
use crate::report::{self, Format};
use crate::scheduler::calibrate;
use crate::server::Durability;
use crate::source::{Diagnostic, Sources};

const EXAMPLES: &str = "\
Examples:
  racelab calibrate --db postgres://localhost/scratch

It loads the server fully for a few seconds, through up to 50 connections.";

/// Measure a server, and print the [database] costs that make the simulator predict it
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Calibrate {
    #[command(flatten)]
    database: DatabaseFlag,

    /// How to print the results
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

impl Calibrate {
    pub fn execute(&self) -> Result<Exit, Failure> {
        let missing = || {
            Failure::bad_input(
                Diagnostic::new("there is no server to measure").help("name one with `--db URL`"),
            )
        };
        let address = self.database.address(None)?.ok_or_else(missing)?;
        let database = self.database.connect(address, Durability::Stock)?;
        let (server, done) = (&database.server, interrupt::progress());
        let costs =
            progress::with_counter("measuring", "requests", || done.done(), || calibrate::run(server, &done));
        let costs = database::unless_interrupted(&Sources::default(), costs)?;
        output::print(
            &report::calibrate::report(&database.product, server.kind.dialect(), &costs),
            self.format,
        )?;
        Ok(Exit::Done)
    }
}
