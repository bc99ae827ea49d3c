//! The scenario that a command was given.

use std::path::Path;

use super::database::{self, Database};
use super::exit::Failure;
use super::flags::Shared;
use crate::scenario::{Engine, Overrides, Scenario, ScenarioFile};
use crate::source::Diagnostic;

pub struct Input {
    pub file: ScenarioFile,
    pub scenario: Scenario,
}

impl Input {
    /// Every command starts here, so an `--html` file that must not be written is refused before any work.
    pub fn read(path: &Path, flags: &Shared, overrides: &Overrides) -> Result<Self, Failure> {
        flags.check_html(path)?;
        let file = ScenarioFile::open(path)?;
        let scenario =
            file.scenario(overrides).map_err(|error| Failure::in_sources(file.sources(), error))?;
        Ok(Self { file, scenario })
    }

    /// Reads a scenario for a real database, if one is given. The server picks the dialect.
    pub fn for_database(
        path: &Path,
        flags: &Shared,
        overrides: Overrides,
        database: Option<&Database>,
    ) -> Result<Self, Failure> {
        let mut input = Self::read(
            path,
            flags,
            &database::overrides(database.map(|database| &database.server), overrides)?,
        )?;
        input.scenario.server = database.map(|database| database.product.clone());
        Ok(input)
    }

    /// Reads a scenario for the virtual clock, whichever engine the file names.
    pub fn simulated(path: &Path, flags: &Shared, overrides: Overrides) -> Result<Self, Failure> {
        Self::read(path, flags, &Overrides { engine: Some(Engine::Sim), ..overrides })
    }

    /// Shows an error at its place in this scenario.
    pub fn failure(&self, error: Diagnostic) -> Failure {
        Failure::in_sources(self.file.sources(), error)
    }
}
