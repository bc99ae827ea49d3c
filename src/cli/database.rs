//! `--db`: a real database in place of the model.

use std::io::Write;

use clap::Args;

use super::exit::{Exit, Failure};
use super::interrupt;
use crate::scenario::{Engine, Overrides};
use crate::server::{self, Kind, Server};
use crate::source::{Diagnostic, Sources, printable};
use crate::sql::Isolation;

const VARIABLE: &str = "RACELAB_DB";

#[derive(Args)]
pub struct DatabaseFlag {
    /// Use a real database: postgres://…, mysql://… or sqlite: [default: $RACELAB_DB]
    #[arg(long, value_name = "URL")]
    db: Option<String>,
}

/// A server that has answered.
pub struct Database {
    pub server: Server,
    /// The server's name and version.
    pub product: String,
}

impl DatabaseFlag {
    pub fn server(&self) -> Result<Option<Server>, Failure> {
        let url = self.db.clone().or_else(|| std::env::var(VARIABLE).ok().filter(|url| !url.is_empty()));
        url.map(|url| Server::parse(&url).map_err(Failure::bad_input)).transpose()
    }

    /// Also reports the databases that killed runs have left on the server. From here on, Ctrl-C leaves time to clean up.
    pub fn connect(&self) -> Result<Option<Database>, Failure> {
        let Some(server) = self.server()? else { return Ok(None) };
        let greeting = server.greet().map_err(|error| failure(&Sources::default(), error))?;
        if !greeting.leftovers.is_empty() {
            let commands: String =
                greeting.leftovers.iter().map(|line| format!("\n  {}", printable(line))).collect();
            writeln!(
                anstream::stderr(),
                "note: a run that was killed has left its database behind. To remove them:{commands}"
            )
            .ok();
        }
        interrupt::defer();
        Ok(Some(Database { server, product: greeting.product }))
    }
}

/// The server picks the dialect.
pub fn overrides(server: Option<&Server>, overrides: Overrides) -> Result<Overrides, Failure> {
    let Some(server) = server else { return Ok(overrides) };
    let dialect = server.kind.dialect();
    if overrides.model.is_some_and(|model| model != dialect) {
        let error = Diagnostic::new(format!("{} takes the `{dialect}` dialect", server.kind));
        return Err(Failure::bad_input(error.help("leave out `--model`")));
    }
    // SQLite has one isolation level.
    let isolation =
        if server.kind == Kind::Sqlite { Some(Isolation::Serializable) } else { overrides.isolation };
    Ok(Overrides { isolation, model: Some(dialect), engine: Some(Engine::Threads), ..overrides })
}

/// Ends a command on Ctrl-C, since what was cut short has no result.
pub fn unless_interrupted<T>(sources: &Sources, outcome: server::Result<T>) -> Result<T, Failure> {
    let outcome = outcome.map_err(|error| failure(sources, error))?;
    match interrupt::has_come() {
        true => Err(Failure::unusable("interrupted; nothing is left on the server")),
        false => Ok(outcome),
    }
}

fn failure(sources: &Sources, error: server::Error) -> Failure {
    match error {
        server::Error::Refused(error) => Failure::in_sources(sources, error),
        server::Error::Unusable(error) => {
            Failure { exit: Exit::Unusable, ..Failure::in_sources(sources, error) }
        }
        server::Error::Statement(error) => Failure::unusable(format!("the server fails: {error}")),
    }
}
