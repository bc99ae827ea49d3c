//! The scenario that a command was given.

use std::path::Path;

use super::database::{self, Database, DatabaseFlag};
use super::exit::Failure;
use super::flags::Shared;
use crate::experiment::scenario_for_server;
use crate::scenario::{Engine, Overrides, Scenario, ScenarioFile};
use crate::server::{Address, Durability};
use crate::source::Diagnostic;

pub struct Input {
    pub file: ScenarioFile,
    pub scenario: Scenario,
    /// The real database to run on, in place of the model.
    pub database: Option<Database>,
    overrides: Overrides,
}

impl Input {
    pub fn read(path: &Path, flags: &Shared, overrides: &Overrides) -> Result<Self, Failure> {
        Self::of_file(Self::open(path, flags)?, overrides.clone(), ScenarioFile::scenario)
    }

    /// Reads a scenario for the real database that `flag` or the file names, if any, without connecting.
    pub fn for_address(
        path: &Path,
        flags: &Shared,
        overrides: Overrides,
        flag: &DatabaseFlag,
    ) -> Result<(Self, Option<Address>), Failure> {
        let file = Self::open(path, flags)?;
        let address = flag.address(Some(&file))?;
        let overrides = database::overrides(address.as_ref().map(|address| address.kind), overrides)?;
        let read = if address.is_some() { scenario_for_server } else { ScenarioFile::scenario };
        Ok((Self::of_file(file, overrides, read)?, address))
    }

    /// As [`Input::for_address`], and connects once the file has proved sound.
    pub fn for_database(
        path: &Path,
        flags: &Shared,
        overrides: Overrides,
        flag: &DatabaseFlag,
        durability: Durability,
    ) -> Result<Self, Failure> {
        let (mut input, address) = Self::for_address(path, flags, overrides, flag)?;
        input.database = address.map(|address| flag.connect(address, durability)).transpose()?;
        input.scenario.server = input.database.as_ref().map(|database| database.product.clone());
        Ok(input)
    }

    /// Every command starts here, so an `--html` file that must not be written is refused before any work.
    fn open(path: &Path, flags: &Shared) -> Result<ScenarioFile, Failure> {
        flags.check_html(path)?;
        Ok(ScenarioFile::open(path)?)
    }

    fn of_file(
        file: ScenarioFile,
        overrides: Overrides,
        read: impl FnOnce(&ScenarioFile, &Overrides) -> Result<Scenario, Diagnostic>,
    ) -> Result<Self, Failure> {
        let scenario = read(&file, &overrides).map_err(|error| Failure::in_sources(file.sources(), error))?;
        Ok(Self { file, scenario, database: None, overrides })
    }

    /// The same scenario for the same database, with other settings.
    pub fn reread(&self, change: impl FnOnce(Overrides) -> Overrides) -> Result<Scenario, Failure> {
        let read = if self.database.is_some() { scenario_for_server } else { ScenarioFile::scenario };
        let scenario =
            read(&self.file, &change(self.overrides.clone())).map_err(|error| self.failure(error))?;
        Ok(Scenario { server: self.scenario.server.clone(), ..scenario })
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
