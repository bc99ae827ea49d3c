//! `racelab check`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use itertools::Itertools;
use strum::IntoEnumIterator;

use super::exit::{Exit, Failure};
use super::flags::{Levels, Shared};
use super::input::Input;
use super::{interrupt, progress};
use crate::analysis::{CheckResult, Verdict};
use crate::report;
use crate::scenario::{Overrides, Scenario};
use crate::scheduler::{Progress, check};
use crate::script::Delay;
use crate::source::Diagnostic;
use crate::sql::{Dialect, Isolation};

const EXAMPLES: &str = "\
Examples:
  racelab check scenarios/double_submit.toml
  racelab check scenarios/inventory.toml -s occ -w 4 --repeat 2
  racelab check scenarios/write_skew.toml --isolation all

Exit codes: 0 all safe, 1 something is broken, 3 unknown.";

/// Try every interleaving, and show the shortest one that breaks
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Check {
    /// The scenario: a file, or a built-in one's name
    file: PathBuf,

    #[command(flatten)]
    limits: Limits,

    #[command(flatten)]
    shared: Shared,
}

/// Where a search gives up and says `unknown`.
#[derive(Args)]
#[command(next_help_heading = "Limits of the search, for each strategy")]
pub struct Limits {
    /// The most states to visit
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
        let input = Input::read(&self.file, &self.shared, &overrides)?;
        let options = self.limits.options(self.shared.seed);
        let (results, report) = if self.shared.isolation == Some(Levels::All) {
            let at_level = |isolation| {
                let scenario =
                    input.file.scenario(&Overrides { isolation: Some(isolation), ..overrides.clone() })?;
                Ok((isolation, check_all(&scenario, &options)?))
            };
            let by_level: Vec<_> = levels(input.scenario.dialect)
                .map(at_level)
                .try_collect()
                .map_err(|error| input.failure(error))?;
            let report = report::check::by_level(&input.scenario, &by_level);
            (by_level.into_iter().flat_map(|(_, results)| results).collect(), report)
        } else {
            let results = check_all(&input.scenario, &options).map_err(|error| input.failure(error))?;
            let command = self.shared.rerun("replay", &self.file);
            let report = report::check::report(&input.scenario, input.file.sources(), &command, &results);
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
pub fn check_all(scenario: &Scenario, options: &check::Options) -> Result<Vec<CheckResult>, Diagnostic> {
    let progress = Progress::cancelled_by(interrupt::defer());
    let check = |strategy: &crate::scenario::Strategy| {
        progress::with_counter(
            &strategy.name,
            "states",
            || progress.done(),
            || check::run(scenario, strategy, options, &progress),
        )
    };
    scenario.strategies.iter().map(check).collect()
}

fn exit(results: &[CheckResult]) -> Exit {
    let any = |verdict| results.iter().any(|result| result.verdict == verdict);
    match () {
        () if any(Verdict::Broken) => Exit::Failed,
        () if any(Verdict::Unknown) || !any(Verdict::Safe) => Exit::Unknown,
        () => Exit::Done,
    }
}
