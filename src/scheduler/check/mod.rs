//! `check`: tries every interleaving within a scope.
//!
//! The search runs the same runtime on the same model as every other scheduler. It is fast because it
//! meets few states and runs few steps:
//!
//! - `stepwise::canonical` makes states alike that differ only in their past, or in which worker is
//!   which, and `stepwise::influence` those that differ only in what nobody sees;
//! - `transition` never switches workers at a step that nothing can conflict with, which `rivals` tells;
//! - `stubborn` and `footprint` leave out orders of steps that do not touch the same rows;
//! - `store` runs each step once for all states that it could be taken in.

mod accesses;
mod budget;
pub(super) mod choices;
mod counterexample;
mod coverage;
mod dependence;
mod footprint;
mod graph;
mod hint;
mod loads;
pub(super) mod long_loops;
mod own_rows;
mod reachability;
mod rivals;
mod rung;
mod scope;
mod search;
pub mod stateless;
mod storage_order;
mod store;
mod stubborn;
mod survey;
mod table_bits;
mod transition;
mod variants;

use std::time::Duration;

use itertools::Itertools;

use super::ladder::{Budgets, Climb, End, Rung};
use super::stepwise::Rules;
use super::{Progress, replay};
use crate::analysis::outcome::NOT_SERIALIZABLE;
use crate::analysis::{CheckResult, Finding, Verdict, refuse_past_limits};
use crate::experiment::Experiment;
use crate::scenario::{Scenario, Strategy, When};
use crate::source::Diagnostic;
use budget::{Budget, Limit, USUAL_DEPTH};
pub use hint::{Hint, hint};
use survey::Survey;

/// The states that the scopes beyond the pairs may take. They are counts, so that a verdict is the same on
/// every machine.
const BUDGETS: Budgets = Budgets { usual: 20_000, for_threes: 100_000 };

#[derive(Clone, Debug)]
pub struct Options {
    pub max_states: usize,
    pub timeout: Duration,
    /// The most memory that the process may use, in bytes.
    pub max_memory: usize,
    /// For the simulation of a load that is larger than the scope.
    pub seed: u64,
    /// Turning partial-order reduction off changes nothing but the number of states.
    pub reduces: bool,
    /// Whether a search that has found a violation soon stops looking for others.
    pub stops_early: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_states: 100_000_000,
            timeout: Duration::from_secs(300),
            max_memory: 2 << 30,
            seed: 1,
            reduces: true,
            stops_early: true,
        }
    }
}

/// Checks one strategy of a scenario.
pub fn run(
    scenario: &Scenario,
    strategy: &Strategy,
    options: &Options,
    progress: &Progress,
) -> Result<CheckResult, Diagnostic> {
    variants::check_each(scenario, strategy, options, |scenario, options| {
        run_variant(scenario, strategy, options, progress)
    })
}

fn run_variant(
    scenario: &Scenario,
    strategy: &Strategy,
    options: &Options,
    progress: &Progress,
) -> Result<CheckResult, Diagnostic> {
    let mut result = CheckResult::of(scenario, strategy);
    let experiment = match Experiment::stepwise(&scenario.at_check_scope(), strategy)? {
        Ok(experiment) => experiment,
        Err(why) => return Ok(result.not_applicable(why)),
    };
    let rules = Rules::for_search(&experiment);
    let mut survey = Survey::new(&rules, Rung::of_load(scenario), Budget::new(options, progress));
    let climb = Climb::new(scenario, BUDGETS, &mut survey)?;
    result.states = survey.budget.spent as u64;
    result.scope = scope::describe(&rules, &climb, &survey.coverage);
    if survey.violations.len() > 1 {
        survey.violations.remove(NOT_SERIALIZABLE);
    }
    if let Some(run) = survey.broken_run.take() {
        loads::report_scope(run, &mut result);
    }
    if let Some(schedule) = &survey.counterexample {
        result.set_counterexample(replay::run(&experiment, schedule, options.seed)?);
        result.findings.retain(|finding| survey.violations.contains(&finding.violation));
    }
    let mut doubts = std::mem::take(&mut survey.doubts);
    doubts.extend(judge_sometimes(&survey, &climb, &mut result));
    if survey.violations.is_empty() && result.findings.is_empty() {
        let is_narrow = || scope::is_narrower_than_load(scenario, &experiment, &climb, &survey.coverage);
        let is_finished = climb.goes_on();
        if !is_finished && doubts.is_empty() {
            doubts.push("The invariants hold only for the whole load, which is too large to search. Write them with `:workers` and `:repeat`, or with `lab.requests`.".to_owned());
        }
        if survey.suspects_a_loop
            || climb.end_of(&rules.rung) == Some(End::Skipped)
            || (is_finished && is_narrow())
        {
            doubts.extend(loads::try_the_whole(scenario, &survey, &mut result)?);
        }
        if is_finished
            && result.findings.is_empty()
            && let Some(run) = survey.simulate_scope()
        {
            loads::report_scope(run, &mut result);
        }
    }
    refuse_past_limits(&result.findings)?;
    let found = result.findings.iter().map(|finding| &finding.violation);
    result.violations = survey.violations.iter().chain(found).sorted().dedup().cloned().collect();
    result.repeated_effect = survey.coverage.repeated_effect.map(|effect| experiment.effects[effect].clone());
    result.repeated_effect.take_if(|_| strategy.allows(NOT_SERIALIZABLE));
    result.verdict = match (result.violations.is_empty(), doubts.is_empty()) {
        (false, _) => Verdict::Broken,
        (true, true) => Verdict::Safe,
        (true, false) => Verdict::Unknown,
    };
    match result.verdict {
        Verdict::Safe => qualify(&survey, &mut result),
        Verdict::Unknown => result.notes.extend(doubts),
        _ => {}
    }
    if (survey.is_exhaustive || climb.goes_on()) && !survey.coverage.ended_ok {
        result.notes.push("No request ever ends `ok`, so this may prove less than it seems.".to_owned());
    }
    result.notes.extend(experiment.notes.iter().cloned());
    Ok(result)
}

/// A `sometimes` invariant that no end has met is broken if the usual scope was searched to its end, and
/// else leaves a doubt.
fn judge_sometimes(survey: &Survey, climb: &Climb, result: &mut CheckResult) -> Option<String> {
    let names = survey.rules.experiment.invariants.at(When::Sometimes).map(|invariant| &invariant.name);
    let mut unmet = names.filter(|name| !survey.coverage.fulfilled.contains(*name));
    if survey.is_exhaustive {
        let message = |name| format!("{name} is never true: no interleaving ends in such a state.");
        result.findings.extend(unmet.map(|name| Finding::new(name, message(name))));
        return None;
    }
    let name = unmet.next().filter(|_| climb.goes_on())?;
    Some(format!("{name} is not true in the scopes that were finished. Name a larger one in `[check]`."))
}

/// Says what a `safe` rests on, and what it does not cover.
fn qualify(survey: &Survey, result: &mut CheckResult) {
    let (experiment, coverage) = (survey.rules.experiment, &survey.coverage);
    let retries = coverage.retried_on.iter().map(|error| format!("retries on {error}"));
    let tolerated = coverage.tolerated.iter().map(|violation| format!("{violation} allowed"));
    let repeats = result.repeated_effect.iter().map(|effect| format!("'{effect}' repeated by retries"));
    result.rests_on = retries.chain(tolerated).chain(repeats).collect();
    let (missed, lines): (Vec<_>, Vec<_>) = survey.reached.missed_guards(experiment).into_iter().unzip();
    if !missed.is_empty() {
        result
            .notes
            .push(format!("No run reached {}, so that is not checked.", missed.iter().unique().join(" or ")));
        result.missed_guards = lines.into_iter().flatten().collect();
    }
}
