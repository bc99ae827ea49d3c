//! The flags that all commands on scenarios share.

use std::str::FromStr;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use strum::VariantNames;

use crate::limits;
use crate::report::Format;
use crate::scenario::{Overrides, parse_word};
use crate::sql::{Dialect, Isolation};

#[derive(Args)]
#[command(next_help_heading = "Shared options")]
pub struct Shared {
    /// The strategies to use, in place of the file's choice
    #[arg(short, long = "strategy", value_name = "A,B", value_delimiter = ',')]
    strategies: Vec<String>,

    /// Workers for each kind of request
    #[arg(short, long, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=limits::WORKERS as u64))]
    workers: Option<usize>,

    /// Requests for each worker
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=limits::REQUESTS))]
    repeat: Option<u64>,

    /// The seed of every random draw
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,

    /// Change a parameter, a load key, a cost or a strategy option; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,

    /// Whose SQL and locking rules to use: postgres or mysql
    #[arg(long, value_parser = word::<Dialect>("model"))]
    model: Option<Dialect>,

    /// read-uncommitted, read-committed, repeatable-read or serializable
    #[arg(long, value_name = "LEVEL", value_parser = word::<Isolation>("isolation level"))]
    isolation: Option<Isolation>,

    /// How to print the results
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
}

impl Shared {
    pub fn overrides(&self) -> Overrides {
        Overrides {
            strategies: self.strategies.clone(),
            workers: self.workers,
            repeat: self.repeat,
            model: self.model,
            isolation: self.isolation,
            engine: None,
            set: self.set.clone(),
        }
    }
}

/// Reads a flag's value as a scenario file would read the same word.
pub fn word<T: FromStr + VariantNames>(kind: &'static str) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| parse_word(kind, text).map_err(|error| error.help.unwrap_or(error.message))
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write a name, `=` and a value, such as think=5ms")?;
    Ok((name.to_owned(), value.to_owned()))
}
