//! `--db`: a real database in place of the model.

use std::collections::hash_map::{Entry, HashMap};
use std::io::Write;
use std::sync::Mutex;

use clap::Args;

use super::exit::{Exit, Failure};
use super::interrupt;
use crate::scenario::{Engine, Overrides, ScenarioFile};
use crate::server::{self, Address, Durability, Freeze, Kind, Server};
use crate::source::{Diagnostic, Sources, printable};
use crate::sql::Isolation;

const VARIABLE: &str = "RACELAB_DB";

#[derive(Args)]
pub struct DatabaseFlag {
    /// Use a real database: a throwaway one (postgres:, mysql:, mariadb: or sqlite:), or yours
    /// (postgres://… or mysql://…) [default: $RACELAB_DB, then the file's db]
    #[arg(long, value_name = "URL")]
    db: Option<String>,

    /// The servers in use, by their public URL. Each serves the whole command, and goes with it.
    #[arg(skip)]
    connected: Mutex<HashMap<String, Database>>,
}

/// A server that has answered.
#[derive(Clone)]
pub struct Database {
    pub server: Server,
    /// The server's name and version.
    pub product: String,
}

impl DatabaseFlag {
    /// What the flag names, or else the variable, or else the file, or else the one that its application needs.
    pub fn address(&self, file: Option<&ScenarioFile>) -> Result<Option<Address>, Failure> {
        let variable = std::env::var(VARIABLE).ok().filter(|url| !url.is_empty());
        let key = file.map(|file| file.db().map_err(|error| Failure::in_sources(file.sources(), error)));
        let url = self.db.as_deref().or(variable.as_deref()).or(key.transpose()?.flatten());
        let url = url.or_else(|| file?.app_dialect().map(server::throwaway_for));
        url.map(|url| Address::parse(url).map_err(Failure::bad_input)).transpose()
    }

    /// The flag's value for a command that is suggested. The variable and the file need no repeating.
    pub fn public_url(&self) -> Option<String> {
        Some(Address::parse(self.db.as_ref()?).ok()?.public_url)
    }

    /// From here on, Ctrl-C leaves time to clean up.
    pub fn connect(&self, address: Address, durability: Durability) -> Result<Database, Failure> {
        let mut connected = self.connected.lock().expect("connecting does not panic");
        Ok(match connected.entry(address.public_url.clone()) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                let database = unless_interrupted(&Sources::default(), Database::open(address, durability))?;
                entry.insert(database).clone()
            }
        })
    }
}

impl Database {
    /// Also reports the databases that killed runs have left on the server.
    fn open(address: Address, durability: Durability) -> server::Result<Self> {
        if address.throwaway.is_some() {
            interrupt::defer();
        }
        let server = Server::at(address, durability)?;
        let greeting = server.greet(give_up)?;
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
        Ok(Self { server, product: greeting.product })
    }
}

/// Ends the process, since the command's own thread is stuck on the server.
fn give_up(freeze: Freeze) {
    // The lock keeps back the errors that the server's end causes in other threads.
    let _stderr = std::io::stderr().lock();
    interrupt::leave_progress_line();
    failure(&Sources::default(), freeze.error).print();
    (freeze.clean_up)();
    std::process::exit(Exit::Unusable as i32);
}

/// The server picks the dialect.
pub fn overrides(kind: Option<Kind>, overrides: Overrides) -> Result<Overrides, Failure> {
    let Some(kind) = kind else { return Ok(overrides) };
    let dialect = kind.dialect();
    if overrides.model.is_some_and(|model| model != dialect) {
        let error = Diagnostic::new(format!("{kind} takes the `{dialect}` dialect"));
        return Err(Failure::bad_input(error.help("leave out `--model`")));
    }
    // SQLite has one isolation level.
    let isolation = if kind == Kind::Sqlite { Some(Isolation::Serializable) } else { overrides.isolation };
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
        server::Error::NotApplicable(why) => {
            Failure::bad_input(Diagnostic::new(format!("the strategy does not apply: {why}")))
        }
        server::Error::Statement(error) => Failure::unusable(format!("the server fails: {error}")),
    }
}
