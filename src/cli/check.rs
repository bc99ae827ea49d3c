//! `racelab check`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use itertools::Itertools;
use strum::IntoEnumIterator;

use super::database::{self, DatabaseFlag};
use super::exit::{Exit, Failure};
use super::flags::{Levels, Shared};
use super::input::Input;
use super::{interrupt, progress};
use crate::analysis::{CheckResult, Verdict};
use crate::report::{self, Rerun};
use crate::scenario::{Overrides, Scenario, Strategy};
use crate::scheduler::{Progress, check};
use crate::script::Delay;
use crate::server::Durability;
use crate::sql::{Dialect, Isolation};

const EXAMPLES: &str = "\
Examples:
  racelab check scenarios/double_submit.toml
  racelab check scenarios/inventory.toml -s occ -w 4 --repeat 2
  racelab check scenarios/write_skew.toml --isolation all
  racelab check scenarios/double_submit.toml --db postgres:

Exit codes: 0 all safe, 1 something is broken, 3 unknown.";

/// Try every interleaving, and show the shortest one that breaks
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Check {
    /// The scenario: a file, or a built-in one's name
    file: PathBuf,

    /// Show every step of a timeline, with whole statements and results
    #[arg(long)]
    full: bool,

    #[command(flatten)]
    database: DatabaseFlag,

    #[command(flatten)]
    limits: Limits,

    #[command(flatten)]
    shared: Shared,
}

/// Where a search gives up and says `unknown`.
#[derive(Args)]
#[command(next_help_heading = "Limits of the search, for each strategy")]
pub struct Limits {
    /// The most states to visit or, on a server, orders to run
    #[arg(long, value_name = "N", default_value_t = check::Options::default().max_states as u32)]
    max_states: u32,

    /// The most time to take, such as 30s
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    timeout: Duration,

    /// The most memory to use, in MiB
    #[arg(long, value_name = "MIB", default_value_t = check::Options::default().max_memory >> 20)]
    max_memory: usize,

    /// Go on to the end after a violation, so that the list of them is complete
    #[arg(long)]
    all_violations: bool,

    /// Also try the orders of steps that cannot matter; slower, with the same verdict
    #[arg(long)]
    no_reduction: bool,
}

impl Limits {
    pub fn options(&self, seed: u64) -> check::Options {
        let (max_states, max_memory) = (self.max_states as usize, self.max_memory.saturating_mul(1 << 20));
        check::Options {
            max_states,
            timeout: self.timeout,
            max_memory,
            seed,
            reduces: !self.no_reduction,
            stops_early: !self.all_violations,
        }
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    let with_unit = if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.to_owned() };
    with_unit.parse().map(|delay: Delay| delay.mean())
}

impl Check {
    pub fn execute(&self) -> Result<Exit, Failure> {
        let overrides = self.shared.overrides_of_any_level();
        let input =
            Input::for_database(&self.file, &self.shared, overrides, &self.database, Durability::None)?;
        let options = self.limits.options(self.shared.seed);
        let (results, report) = if self.shared.isolation == Some(Levels::All) {
            let at_level = |isolation| {
                let scenario =
                    input.reread(|overrides| Overrides { isolation: Some(isolation), ..overrides })?;
                let is_optional = |strategy: &Strategy| {
                    strategy.own_level().unwrap_or(isolation) == Isolation::Serializable
                };
                Ok::<_, Failure>((isolation, check_all(&input, &scenario, &options, is_optional)?))
            };
            let by_level: Vec<_> = levels(input.scenario.dialect).map(at_level).try_collect()?;
            let report = report::check::by_level(&input.scenario, &by_level);
            (by_level.into_iter().flat_map(|(_, results)| results).collect(), report)
        } else {
            let results = check_all(&input, &input.scenario, &options, |_| false)?;
            let command = Rerun { db: self.database.public_url(), ..self.shared.rerun("replay", &self.file) };
            let report =
                report::check::report(&input.scenario, input.file.sources(), &command, &results, self.full);
            (results, report)
        };
        self.shared.emit(&report.with("seed", self.shared.seed), Some(&input.scenario))?;
        Ok(exit(&results))
    }
}

/// PostgreSQL's read uncommitted is its read committed.
pub fn levels(dialect: Dialect) -> impl Iterator<Item = Isolation> {
    Isolation::iter().filter(move |&level| dialect == Dialect::Mysql || level != Isolation::ReadUncommitted)
}

/// Checks one strategy after another, since each search uses all cores and may use much memory.
pub fn check_all(
    input: &Input,
    scenario: &Scenario,
    options: &check::Options,
    is_optional: impl Fn(&Strategy) -> bool + Sync,
) -> Result<Vec<CheckResult>, Failure> {
    let (progress, unit) = (
        Progress::cancelled_by(interrupt::defer()),
        if input.database.is_some() { "orders" } else { "states" },
    );
    let check = |strategy: &Strategy| {
        progress::with_counter(
            &strategy.name,
            unit,
            || progress.done(),
            || check_one(input, scenario, strategy, options, &progress, is_optional(strategy)),
        )
    };
    scenario.strategies.iter().map(check).collect()
}

/// Checks a strategy on the input's server, or else on the model. One that `is_optional` is `n/a` where it needs
/// what the model lacks, as serializable can, so that the others still get their verdicts.
pub fn check_one(
    input: &Input,
    scenario: &Scenario,
    strategy: &Strategy,
    options: &check::Options,
    progress: &Progress,
    is_optional: bool,
) -> Result<CheckResult, Failure> {
    match &input.database {
        Some(database) => database::unless_interrupted(
            input.file.sources(),
            check::stateless::run(&database.server, scenario, strategy, options, progress),
        ),
        None => match check::run(scenario, strategy, options, progress) {
            Err(error) if is_optional && error.is_unsupported => {
                Ok(CheckResult::of(scenario, strategy).not_applicable(error))
            }
            other => other.map_err(|error| input.failure(error)),
        },
    }
}

fn exit(results: &[CheckResult]) -> Exit {
    let any = |verdict| results.iter().any(|result| result.verdict == verdict);
    match () {
        () if any(Verdict::Broken) => Exit::Failed,
        () if any(Verdict::Unknown) || !any(Verdict::Safe) => Exit::Unknown,
        () => Exit::Done,
    }
}
