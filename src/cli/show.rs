//! `racelab show`.

use std::path::PathBuf;

use clap::Args;

use super::database::DatabaseFlag;
use super::exit::{Exit, Failure};
use super::flags::Shared;
use super::input::Input;
use crate::report::Block;
use crate::server::{Kind, SQLITE_LOCKS};
use crate::{experiment, report};

const EXAMPLES: &str = "\
Examples:
  racelab show scenarios/double_submit.toml
  racelab show scenarios/double_submit.toml -s occ
  racelab show scenarios/inventory.toml -s pessimistic --set wait=nowait";

/// Print the scripts as each strategy rewrites them
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Show {
    /// The scenario: a file, or a built-in one's name
    file: PathBuf,

    #[command(flatten)]
    database: DatabaseFlag,

    #[command(flatten)]
    shared: Shared,
}

impl Show {
    pub fn execute(&self) -> Result<Exit, Failure> {
        let (input, address) =
            Input::for_address(&self.file, &self.shared, self.shared.overrides()?, &self.database)?;
        let scenario = &input.scenario;
        let rewrites = scenario.strategies.iter().map(|strategy| experiment::rewrite(scenario, strategy));
        let rewrites = rewrites.collect::<Result<Vec<_>, _>>().map_err(|error| input.failure(error))?;
        let mut report = report::show::report(scenario, &rewrites);
        if address.is_some_and(|address| address.kind == Kind::Sqlite) && scenario.opaque_because.is_none() {
            report
                .blocks
                .insert(0, Block::Code("sql", textwrap::indent(&textwrap::fill(SQLITE_LOCKS, 96), "-- ")));
        }
        self.shared.emit(&report, Some(&input.scenario))?;
        Ok(Exit::Done)
    }
}
