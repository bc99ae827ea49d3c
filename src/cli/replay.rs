//! `racelab replay`.

use std::path::PathBuf;

use clap::Args;

use super::database::{self, Database, DatabaseFlag};
use super::exit::{Exit, Failure};
use super::flags::Shared;
use super::input::Input;
use super::interrupt;
use super::job::in_parallel;
use crate::analysis::{ReplayResult, Verdict};
use crate::experiment::Experiment;
use crate::scenario::{Base, Scenario, Strategy};
use crate::scheduler::check::stateless;
use crate::scheduler::schedule::Schedule;
use crate::scheduler::{confirm, heading, replay};
use crate::server::Durability;
use crate::source::Diagnostic;
use crate::{report, server};

const EXAMPLES: &str = "\
Examples:
  racelab replay scenarios/inventory.toml -s naive --schedule buy.1,buy.2
  racelab replay scenarios/bank_transfer.toml -s pessimistic --schedule 'ab,ab,ba,ba,ab,ba,ab!victim'
  racelab replay scenarios/inventory.toml -s naive --schedule buy.1,buy.2 --db postgres:

Each entry runs that worker's next step. After the last one, the workers finish in order.
An entry can also say: a*5, a(seat=2), a!part, a!victim, a!timeout, a!crash, pay#2, or a replica's name.";

/// Run one interleaving, and show it as a timeline
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Replay {
    /// The scenario: a file, or a built-in one's name
    file: PathBuf,

    /// Who takes each step, in order
    #[arg(long, value_name = "A,B,A", default_value = "", hide_default_value = true)]
    schedule: String,

    /// Show every step, with whole statements and results
    #[arg(long)]
    full: bool,

    #[command(flatten)]
    database: DatabaseFlag,

    #[command(flatten)]
    shared: Shared,
}

impl Replay {
    pub fn execute(&self) -> Result<Exit, Failure> {
        let overrides = self.shared.overrides()?;
        let input =
            Input::for_database(&self.file, &self.shared, overrides, &self.database, Durability::None)?;
        let schedule =
            Schedule::parse(&self.schedule, input.scenario.dialect).map_err(|error| input.failure(error))?;
        let mut scenario =
            Scenario { plan_variant: schedule.plan_variant, ..input.scenario.at_check_scope() };
        let is_for_server = heading::is_for_server(&schedule) || scenario.opaque_because.is_some();
        if let [strategy] = &mut scenario.strategies[..] {
            strategy.is_pinned = !is_for_server && !schedule.entries.is_empty();
        }
        let results = match &input.database {
            Some(database) if is_for_server => self.on_server(database, &scenario, &schedule),
            Some(database) => self.confirmed(database, &mut scenario, &schedule),
            None if is_for_server => {
                let error = Diagnostic::new("this schedule was found on a server");
                Err(error.help(format!("add `--db {}:`", scenario.dialect)).into())
            }
            None => self.on_model(&mut scenario, &schedule).map_err(Into::into),
        };
        let results = database::unless_interrupted(input.file.sources(), results)?;
        let report =
            report::replay::report(&scenario, input.file.sources(), self.shared.seed, &results, self.full);
        self.shared.emit(&report, Some(&input.scenario))?;
        Ok(Exit::Done)
    }

    /// Leaves each strategy as the schedule needs it. In format 1 every read had its guard, and so a step for it.
    fn on_model(
        &self,
        scenario: &mut Scenario,
        schedule: &Schedule,
    ) -> Result<Vec<ReplayResult>, Diagnostic> {
        let replay = |scenario: &Scenario, strategy: &Strategy| {
            Ok(match Experiment::stepwise(scenario, strategy)? {
                Ok(experiment) => replay::run(&experiment, schedule, self.shared.seed),
                Err(why) => Ok(not_applicable(strategy, why.to_string())),
            })
        };
        let mut outcomes = in_parallel(&scenario.strategies, |strategy| replay(scenario, strategy))?;
        for (place, outcome) in outcomes.iter_mut().enumerate().filter(|(_, outcome)| outcome.is_err()) {
            let as_saved = Strategy { guards_every_read: true, ..scenario.strategies[place].clone() };
            if matches!(as_saved.base, Base::Pessimistic { .. })
                && let Ok(result) = replay(scenario, &as_saved)?
                && result.verdict != Verdict::NotApplicable
            {
                (scenario.strategies[place], *outcome) = (as_saved, Ok(result));
            }
        }
        fitting(scenario, outcomes)
    }

    fn on_server(
        &self,
        database: &Database,
        scenario: &Scenario,
        schedule: &Schedule,
    ) -> server::Result<Vec<ReplayResult>> {
        let replay = |strategy| {
            let experiment = match Experiment::stepwise(scenario, strategy)? {
                Ok(experiment) => experiment,
                Err(why) => return Ok(Ok(not_applicable(strategy, why.to_string()))),
            };
            match stateless::replay(
                &database.server,
                &experiment,
                schedule,
                self.shared.seed,
                &interrupt::progress(),
            ) {
                Err(server::Error::Refused(error)) => Ok(Err(error)),
                Err(server::Error::NotApplicable(why)) => Ok(Ok(not_applicable(strategy, why))),
                other => other.map(Ok),
            }
        };
        let wanted = scenario.strategies.iter().take_while(|_| !interrupt::has_come());
        Ok(fitting(scenario, wanted.map(replay).collect::<server::Result<_>>()?)?)
    }

    /// The model's timelines, each with what the server made of it.
    fn confirmed(
        &self,
        database: &Database,
        scenario: &mut Scenario,
        schedule: &Schedule,
    ) -> server::Result<Vec<ReplayResult>> {
        let mut results = self.on_model(scenario, schedule)?;
        let replayed = results
            .iter_mut()
            .zip(&scenario.strategies)
            .filter(|(result, _)| result.verdict != Verdict::NotApplicable);
        for (result, strategy) in replayed.take_while(|_| !interrupt::has_come()) {
            if let Ok(experiment) = Experiment::stepwise(scenario, strategy)? {
                let progress = interrupt::progress();
                result.confirmation =
                    Some(confirm::run(&database.server, &experiment, schedule, self.shared.seed, &progress)?);
            }
        }
        Ok(results)
    }
}

/// A schedule is made for one strategy. It is an error only if it fits none of those asked for.
fn fitting(
    scenario: &Scenario,
    outcomes: Vec<Result<ReplayResult, Diagnostic>>,
) -> Result<Vec<ReplayResult>, Diagnostic> {
    if outcomes.iter().flatten().all(|result| result.verdict == Verdict::NotApplicable) {
        return outcomes.into_iter().collect();
    }
    let results = outcomes.into_iter().zip(&scenario.strategies).map(|(outcome, strategy)| {
        outcome
            .unwrap_or_else(|error| not_applicable(strategy, format!("The schedule does not fit: {error}.")))
    });
    Ok(results.collect())
}

fn not_applicable(strategy: &Strategy, why: String) -> ReplayResult {
    ReplayResult {
        strategy: strategy.name.clone(),
        verdict: Verdict::NotApplicable,
        notes: vec![why],
        ..ReplayResult::default()
    }
}
