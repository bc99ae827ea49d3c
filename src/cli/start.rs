//! The commands that help someone get started: `list`, `new`, `schema`, `completions` and `man`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use itertools::Itertools;

use super::exit::{Exit, Failure};
use super::{Cli, output};
use crate::report::{self, Format};
use crate::scenario::{self, Scenario, built_in};
use crate::source::Diagnostic;

/// List the built-in scenarios, whose names any command takes in place of a file
#[derive(Args)]
#[command(after_help = "Examples:\n  racelab list\n  racelab run double_submit")]
pub struct List {
    /// How to print them
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

impl List {
    pub fn execute(&self) -> Result<Exit, Failure> {
        let scenarios = built_in::all()
            .into_iter()
            .map(|(name, text)| Scenario::parse(text).map(|scenario| (name, scenario)));
        let scenarios: Vec<_> = scenarios.try_collect().map_err(Failure::bad_input)?;
        output::print(&report::list::report(&scenarios), self.format)?;
        Ok(Exit::Done)
    }
}

/// Write a starter scenario, with comments
#[derive(Args)]
#[command(
    after_help = "Examples:\n  racelab new checkout\n  racelab new coupon --app\n  racelab new my_outbox --from outbox"
)]
pub struct New {
    /// The file to write; `.toml` is added if it is missing
    name: PathBuf,

    /// Start from a built-in scenario instead
    #[arg(long, value_name = "NAME")]
    from: Option<String>,

    /// Write one that races your own application instead
    #[arg(long, conflicts_with = "from")]
    app: bool,
}

impl New {
    pub fn execute(&self) -> Result<Exit, Failure> {
        let path = if output::is_scenario(&self.name) {
            self.name.clone()
        } else {
            self.name.with_added_extension("toml")
        };
        let unknown = |name: &str| {
            Diagnostic::unknown("scenario", name, built_in::all().into_iter().map(|(name, _)| name))
        };
        let source = self
            .from
            .as_deref()
            .map(|name| built_in::find(name).ok_or_else(|| Failure::bad_input(unknown(name))))
            .transpose()?;
        let starter = if self.app { scenario::APP_STARTER } else { scenario::STARTER };
        let text = source.as_ref().map_or(starter, |file| file.text());
        File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| {
            match error.kind() {
                ErrorKind::AlreadyExists => {
                    Failure::unusable(format!("{} exists already, and is left as it is", path.display()))
                }
                _ => output::cannot_write(&path, error),
            }
        })?;
        let command = report::command_line([
            "racelab",
            if self.app { "check" } else { "run" },
            &path.to_string_lossy(),
        ]);
        let command = if self.app { format!("fill it in, and run {command}") } else { command };
        output::write(&crate::source::printable(&format!("Wrote {}. Next: {command}\n", path.display())))?;
        Ok(Exit::Done)
    }
}

/// Print the JSON Schema of scenario files, for an editor
#[derive(Args)]
#[command(
    after_help = "Examples:\n  racelab schema > racelab.schema.json\n\nThen start a scenario with the line `#:schema ./racelab.schema.json`."
)]
pub struct Schema;

impl Schema {
    pub fn execute(&self) -> Result<Exit, Failure> {
        output::write(scenario::JSON_SCHEMA).map(|()| Exit::Done)
    }
}

/// Print completions for a shell
#[derive(Args)]
#[command(
    after_help = "Examples:\n  source <(racelab completions bash)\n  racelab completions fish > ~/.config/fish/completions/racelab.fish"
)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn execute(&self) -> Result<Exit, Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "racelab", &mut script);
        output::write(&String::from_utf8_lossy(&script)).map(|()| Exit::Done)
    }
}

/// Print the manual page, or write one for each command into a folder
#[derive(Args)]
#[command(after_help = "Examples:\n  racelab man | man -l -\n  racelab man /usr/local/share/man/man1")]
pub struct Man {
    folder: Option<PathBuf>,
}

impl Man {
    pub fn execute(&self) -> Result<Exit, Failure> {
        if let Some(folder) = &self.folder {
            clap_mangen::generate_to(Cli::command(), folder)
                .map_err(|error| output::cannot_write(folder, error))?;
            return Ok(Exit::Done);
        }
        let mut page = Vec::new();
        clap_mangen::Man::new(Cli::command()).render(&mut page).map_err(Failure::unusable)?;
        output::write(&String::from_utf8_lossy(&page)).map(|()| Exit::Done)
    }
}
