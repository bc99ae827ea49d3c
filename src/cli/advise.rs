//! `racelab advise`.

use std::path::PathBuf;

use clap::Args;
use indexmap::IndexMap;

use super::check::{Limits, check_all};
use super::database::{self, DatabaseFlag};
use super::exit::{Exit, Failure};
use super::flags::{Shared, word};
use super::input::Input;
use super::interrupt;
use super::job::Job;
use crate::analysis::{self, Candidate, Metric, Remedy, RunResult, Verdict};
use crate::experiment;
use crate::report;
use crate::scenario::{Engine, Overrides, Scenario, Strategy};
use crate::scheduler::Progress;
use crate::server::Durability;
use crate::source::Diagnostic;
use crate::sql::Isolation;

const EXAMPLES: &str = "\
Examples:
  racelab advise scenarios/inventory.toml
  racelab advise scenarios/inventory.toml -w 50 --set connections=10
  racelab advise scenarios/ticket_rush.toml --metric p99

Here -w and --repeat size the load; the search keeps to its small scope.
Exit codes: 0 there is a winner, 1 every strategy fell, 3 no winner but a search ended unknown.";

/// Check every strategy, load the safe ones, and print the best as a diff
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Advise {
    /// The scenario: a file, or a built-in one's name
    file: PathBuf,

    /// What to rank by: throughput, goodput, p50, p99 or retries
    #[arg(long, default_value_t, value_parser = word::<Metric>("metric"))]
    metric: Metric,

    #[command(flatten)]
    database: DatabaseFlag,

    #[command(flatten)]
    limits: Limits,

    #[command(flatten)]
    shared: Shared,
}

impl Advise {
    pub fn execute(&self) -> Result<Exit, Failure> {
        let input = Input::for_database(
            &self.file,
            &self.shared,
            self.overrides()?,
            &self.database,
            Durability::Stock,
        )?;
        let is_optional = |strategy: &Strategy| strategy.own_level() == Some(Isolation::Serializable);
        let checks = check_all(&input, &input.scenario, &self.limits.options(self.shared.seed), is_optional)?;
        let is_open = |name: &str| checks.iter().any(|check| check.strategy == name && check.may_be_sound());
        let open = narrowed(&input.scenario, is_open);
        let loads = self.load(&input, &open)?;
        let remedies = remedies(&input.scenario, &open.strategies).map_err(|error| input.failure(error))?;
        let candidates = analysis::advise(checks, &loads, &remedies, self.metric);
        let winner = candidates.iter().find(|candidate| candidate.rank == Some(1));
        let fix = winner.map(|winner| &remedies[&winner.strategy]);
        let (sources, seed) = (input.file.sources(), self.shared.seed);
        let report = report::advise::report(&input.scenario, sources, seed, self.metric, &candidates, fix);
        self.shared.emit(&report, Some(&input.scenario))?;
        Ok(match winner {
            Some(_) => Exit::Done,
            None if candidates.iter().any(Candidate::is_undecided) => Exit::Unknown,
            None => Exit::Failed,
        })
    }

    /// `-w` and `--repeat` go to `[load]` alone: no search would end at a load's size.
    fn overrides(&self) -> Result<Overrides, Failure> {
        let mut overrides = self.shared.overrides()?;
        let workers = overrides.workers.take().map(|count| ("load.workers".to_owned(), count.to_string()));
        let repeat = overrides.repeat.take().map(|count| ("load.repeat".to_owned(), count.to_string()));
        overrides.set.splice(..0, workers.into_iter().chain(repeat));
        Ok(Overrides { engine: Some(Engine::Sim), seeks_advice: true, ..overrides })
    }

    fn load(&self, input: &Input, scenario: &Scenario) -> Result<Vec<RunResult>, Failure> {
        let (mut jobs, seed) =
            (Job::prepare_all(scenario).map_err(|error| input.failure(error))?, self.shared.seed);
        for job in &mut jobs {
            job.progress = Progress::cancelled_by(interrupt::defer());
        }
        let Some(database) = &input.database else {
            return Job::with_bars(&jobs, || Job::simulate_all(&jobs, seed))
                .map_err(|error| input.failure(error));
        };
        let loads = Job::with_bars(&jobs, || Job::all_on_server(&jobs, &database.server, seed, 1.0));
        let mut loads = database::unless_interrupted(input.file.sources(), loads)?;
        // The search has judged what these loads could not count.
        let uncounted = loads.iter_mut().filter(|load| load.is_uncounted && load.verdict == Verdict::Unknown);
        uncounted.for_each(|load| load.verdict = Verdict::Ok);
        Ok(loads)
    }
}

/// The change that each of these strategies stands for, where it applies.
fn remedies(scenario: &Scenario, strategies: &[Strategy]) -> Result<IndexMap<String, Remedy>, Diagnostic> {
    let mut remedies = IndexMap::new();
    for strategy in strategies {
        if let Ok(rewrite) = experiment::rewrite(scenario, strategy)? {
            remedies.insert(strategy.name.clone(), Remedy::new(scenario, strategy, rewrite));
        }
    }
    Ok(remedies)
}

fn narrowed(scenario: &Scenario, keeps: impl Fn(&str) -> bool) -> Scenario {
    let mut scenario = scenario.clone();
    scenario.strategies.retain(|strategy| keeps(&strategy.name));
    scenario
}
