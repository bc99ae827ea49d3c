//! `check` on a real server: every order of the statements, each run from the start.
//!
//! `tree` chooses the orders, and `order` runs one. Which steps depend on each other comes from each
//! statement's text (`statement`, `target`) and its transaction (`transactions`), in the terms of `access`.
//! `commits` says where a write and its own commit are one step.

mod access;
mod commits;
mod order;
mod position;
mod stage;
mod statement;
mod survey;
mod target;
#[cfg(test)]
mod tests;
mod transactions;
mod tree;
mod yardstick;

use std::thread;
use std::time::Duration;

use itertools::Itertools;

use super::{Budget, Options};
use crate::analysis::outcome::NOT_SERIALIZABLE;
use crate::analysis::{CheckResult, Confirmation, Finding, LOST_UPDATE, ReplayResult, Verdict};
use crate::experiment::Experiment;
use crate::handler::Program;
use crate::handler::program::Op;
use crate::plan::Command;
use crate::scenario::{Scenario, Strategy, Trigger, When};
use crate::scheduler::ladder::{Budgets, Climb, Rung};
use crate::scheduler::schedule::Schedule;
use crate::scheduler::stepwise::Rules;
use crate::scheduler::{Progress, confirm, heading};
use crate::server::{Error, Kind, Purpose, Result, Sandbox, Server};
pub use position::{Lane, Position, Reach, with_positions};
use stage::Stage;
use survey::Survey;
use yardstick::Yardstick;

/// The orders that the scopes beyond the pairs may take. MySQL needs longer to put its rows back.
const BUDGET: usize = 400;
const MYSQL_BUDGET: usize = 100;

/// The model only points the way here, so it gets no more than this.
const MODEL_STATES: usize = 200_000;

/// A script that sleeps this long may be waiting for a deadline.
const LONG_SLEEP: Duration = Duration::from_millis(500);

/// Checks one strategy of a scenario on a server.
///
/// Where the model takes the file too, it goes first: what it finds is tried on the server, and what it finds
/// inside a statement, where a server cannot be stopped, counts unless the server shows more.
pub fn run(
    server: &Server,
    scenario: &Scenario,
    strategy: &Strategy,
    options: &Options,
    progress: &Progress,
) -> Result<CheckResult> {
    let not_applicable = |why: String| Ok(CheckResult::of(scenario, strategy).not_applicable(why));
    let experiment = match Experiment::stepwise(&scenario.at_check_scope(), strategy)? {
        Ok(experiment) => experiment,
        Err(why) => return not_applicable(why.to_string()),
    };
    let brief = Options { max_states: options.max_states.min(MODEL_STATES), ..options.clone() };
    let on_model =
        (!experiment.is_opaque()).then(|| super::run(scenario, strategy, &brief, progress).ok()).flatten();
    let mut unconfirmed = on_model.filter(|result| result.verdict == Verdict::Broken);
    let mut suspicion = None;
    if let Some(schedule) = unconfirmed.as_ref().and_then(|result| result.schedule.as_ref()) {
        let schedule = Schedule::parse(schedule, scenario.dialect)?;
        let planned = Scenario { plan_variant: schedule.plan_variant, ..scenario.at_check_scope() };
        let planned =
            Experiment::stepwise(&planned, strategy)?.expect("the strategy has been checked with this plan");
        match confirm::run(server, &planned, &schedule, options.seed, progress)? {
            Confirmation::Agrees => {
                return Ok(CheckResult { orders: Some(1), ..unconfirmed.unwrap_or_default() });
            }
            Confirmation::Differs(how) => {
                suspicion = unconfirmed.take().and_then(|found| suspect(&found, &how))
            }
            Confirmation::Impossible(_) => {}
        }
    }
    let rules = on_server(Rules::new(&experiment));
    let mut searched = match search(server, scenario, &rules, options, progress) {
        Err(Error::NotApplicable(why)) => return not_applicable(why),
        other => other?,
    };
    if let Some(note) = suspicion.filter(|_| searched.verdict == Verdict::Safe && !rules.keeps_history) {
        let stricter = Rules { keeps_history: true, ..rules };
        if leaves_work(&experiment)
            || search(server, scenario, &stricter, options, progress)?.verdict != Verdict::Safe
        {
            searched.verdict = Verdict::Unknown;
            searched.notes.push(note);
        }
    }
    Ok(match unconfirmed.filter(|_| searched.verdict != Verdict::Broken && server.kind != Kind::Sqlite) {
        Some(mut found) => {
            found.notes.push("This was found on the model. A server cannot be made to take these steps, but may take them by itself.".to_owned());
            CheckResult { orders: searched.orders, ..found }
        }
        None => searched,
    })
}

/// The doubt that is left by a violation on the model which invariants need not show. Only the server's serial
/// orders can remove it.
fn suspect(found: &CheckResult, difference: &str) -> Option<String> {
    let violation =
        found.violations.iter().find(|name| [LOST_UPDATE, NOT_SERIALIZABLE].contains(&name.as_str()))?;
    Some(format!(
        "The model finds {violation}, which the server neither rules out nor confirms: {difference}. Look at the timeline without `--db`."
    ))
}

/// Follows one schedule on a server alone.
pub fn replay(
    server: &Server,
    experiment: &Experiment,
    schedule: &Schedule,
    seed: u64,
    progress: &Progress,
) -> Result<ReplayResult> {
    let (rules, options) =
        (on_server(heading::read(experiment, schedule)?), Options { seed, ..Options::default() });
    survey(server, &rules, rules.rung.clone(), Budget::new(&options, progress), |survey| {
        let mut result = survey.replay(&rules, schedule, &mut Yardstick::new(&rules))?;
        let application = survey.stage.sandbox.application.iter();
        result.notes.extend(application.flat_map(|app| app.doubt().into_iter().chain(app.notes())));
        Ok(result)
    })
}

/// A server keeps its own time between steps. And its serial orders are run only for requests that leave no
/// work behind, which could come between them in any order.
fn on_server(mut rules: Rules) -> Rules {
    rules.clock.ticks = false;
    let experiment = rules.experiment;
    let keeps_history =
        (wants_yardstick(experiment) || finds_lost_updates_by_text(experiment)) && !leaves_work(experiment);
    Rules { is_on_server: true, keeps_history, ..rules }
}

fn leaves_work(experiment: &Experiment) -> bool {
    experiment.scenario.requests.iter().any(|request| request.trigger != Trigger::Load)
}

fn wants_yardstick(experiment: &Experiment) -> bool {
    experiment.invariants.all.is_empty() && !experiment.strategy.allows(NOT_SERIALIZABLE)
}

/// Whether an order whose statements show a lost update is held to the serial ones, in spite of the invariants.
/// That stands in for the model's rule, which cannot read these scripts.
fn finds_lost_updates_by_text(experiment: &Experiment) -> bool {
    let mut forms = experiment.programs.iter().flat_map(Program::forms);
    !experiment.invariants.all.is_empty()
        && forms.any(|(_, form)| matches!(&form.command, Command::Opaque(command) if command.statement.sets_from_variable()))
        && ![LOST_UPDATE, NOT_SERIALIZABLE].iter().any(|name| experiment.strategy.allows(name))
}

fn survey<T>(
    server: &Server,
    rules: &Rules,
    load: Rung,
    budget: Budget,
    work: impl FnOnce(&mut Survey) -> Result<T>,
) -> Result<T> {
    let sandbox = Sandbox::create(server, rules.experiment, Purpose::Replay)?;
    let outcome =
        thread::scope(|scope| work(&mut Survey::new(Stage::new(&sandbox, scope)?, rules, load, budget)));
    sandbox.remove(outcome)
}

fn search(
    server: &Server,
    scenario: &Scenario,
    rules: &Rules,
    options: &Options,
    progress: &Progress,
) -> Result<CheckResult> {
    let experiment = rules.experiment;
    survey(server, rules, Rung::of_load(scenario), Budget::new(options, progress), |survey| {
        let usual = if server.kind == Kind::Mysql { MYSQL_BUDGET } else { BUDGET };
        let climb = Climb::new(scenario, Budgets { usual, for_threes: usual }, survey)?;
        survey.failure.take().map_or(Ok(()), Err)?;
        let mut result = CheckResult {
            orders: Some(survey.stage.orders as u64),
            ..CheckResult::of(scenario, &experiment.strategy)
        };
        let sampled = survey.gaps.sampled_a_range.then(|| "samples of each large random range".to_owned());
        let deadlocks =
            survey.has_held_a_retry.then(|| "retries one at a time after a second deadlock".to_owned());
        result.scope = climb.describe(scenario).into_iter().chain(deadlocks).chain(sampled).join(", ");
        survey.counterexample.take().into_iter().for_each(|run| result.set_counterexample(run));
        let unmet = experiment
            .invariants
            .at(When::Sometimes)
            .filter(|invariant| !survey.fulfilled.contains(&invariant.name));
        for name in unmet.map(|invariant| &invariant.name).filter(|_| climb.goes_on()) {
            match climb.covers(&rules.rung) {
                true => result.findings.push(Finding::new(
                    name,
                    format!("{name} is never true: no order ends in such a state."),
                )),
                false => survey.doubts.push(format!(
                    "{name} is not true in the scopes that were finished. Name a larger one in `[check]`."
                )),
            }
        }
        let found = result.findings.iter().map(|finding| &finding.violation);
        result.violations = survey.violations.iter().chain(found).sorted().dedup().cloned().collect();
        let application = survey.stage.sandbox.application.as_ref();
        survey.doubts.extend(application.and_then(|application| application.doubt()));
        if result.violations.is_empty() {
            result.notes = survey.doubts.iter().cloned().chain(blind_spot(rules, survey, &climb)).collect();
            result.verdict = if result.notes.is_empty() { Verdict::Safe } else { Verdict::Unknown };
            result.notes.extend(
                (!survey.ended_ok)
                    .then(|| "No request ever ends `ok`, so this may prove less than it seems.".to_owned()),
            );
        } else {
            result.verdict = Verdict::Broken;
        }
        result.notes.extend(application.into_iter().flat_map(|application| application.notes()));
        Ok(result)
    })
}

/// What keeps a search that found nothing from being a proof.
fn blind_spot(rules: &Rules, survey: &Survey, climb: &Climb) -> Option<String> {
    let experiment = rules.experiment;
    let mut steps = experiment
        .programs
        .iter()
        .filter(|program| !program.goes_to_application())
        .flat_map(|program| &program.code);
    let waits = steps.any(|step| {
        matches!(step.op, Op::SleepFor(_))
            || matches!(step.op, Op::Sleep(length) if length.mean() >= LONG_SLEEP)
    }) || rules.has_jobs
        || experiment.scenario.requests.iter().any(|request| request.faults.pause > 0.0);
    Some(match () {
        () if !climb.goes_on() && survey.doubts.is_empty() => {
            "The invariants hold only for the whole load, which is too large to search. Write them with `lab.requests`."
        }
        () if !experiment.is_opaque() => return None,
        () if waits && survey.habits.reads_clock => {
            "This SQL reads the server's clock, which a search cannot move past a sleep, a pause or a job's period."
        }
        () if wants_yardstick(experiment) && !rules.keeps_history => {
            "With messages or jobs, a server's outcomes are not held against serial orders. Give the file an invariant."
        }
        () => return None,
    }.to_owned())
}
