//! Simulations that back a search up. They meet what it leaves out: more workers, real delays, the
//! pool, more runs of a job, and other orders of random ids.

use super::Budget;
use super::scope::Reached;
use super::survey::Survey;
use crate::analysis::{CheckResult, LOST_UPDATE, RunResult};
use crate::experiment::Experiment;
use crate::scenario::Scenario;
use crate::scheduler::sim;
use crate::scheduler::stepwise::Rules;
use crate::scheduler::timed::Load;
use crate::source::Diagnostic;

/// The seeds that the scope is simulated with: many if a script can see how chance fell.
const FEW_SEEDS: u64 = 8;
const MANY_SEEDS: u64 = 200;

/// After this many of the simulator's reports, a few thousand events each, no other seed is begun.
const EFFORT: u32 = 50;

/// Simulates the load, which may break where the scope did not, or go where the search never went.
/// Returns the doubt that is left, if any.
pub fn try_the_whole(
    scenario: &Scenario,
    survey: &Survey,
    result: &mut CheckResult,
) -> Result<Option<String>, Diagnostic> {
    let (searched, budget) = (survey.rules.experiment, &survey.budget);
    let loaded = match Experiment::prepare(scenario, &searched.strategy)? {
        Ok(loaded) => loaded,
        Err(why) => return Ok(Some(format!("The strategy does not apply to the load's parameters: {why}"))),
    };
    let seed = budget.options.seed;
    let Some(run) = sim::run_while(Load::on_model(&loaded, seed, false), |_| budget.allows(0, 0).is_ok())
    else {
        return Ok(Some(
            "Nothing breaks within the scope, but the larger load could not be simulated to its end."
                .to_owned(),
        ));
    };
    if let Some(run) = if_broken(run, survey.has_harmless_overwrite) {
        result.findings = run.findings;
        result.notes.push(format!(
            "This happens under the load with seed {seed}, but not within the scope. For a timeline, set `[check.params]` so that a few workers get as far."
        ));
        result.notes.extend(run.notes);
        return Ok(None);
    }
    let explored = survey.reached.lines(searched);
    result.unexplored =
        Reached::take(&loaded).lines(&loaded).into_iter().find(|line| !explored.contains(line));
    Ok(result.unexplored.map(|_| {
        "The load reaches a line that the search never does, so the scope is too small to tell. Set `[check.params]` so that a few workers get there too, as with a stock small enough to run out.".to_owned()
    }))
}

/// Simulates the usual scope's own workers, with no more faults than it allows, until a seed breaks.
pub fn try_the_scope(
    rules: &Rules,
    overwrites_are_harmless: bool,
    budget: &Budget,
) -> Option<(u64, RunResult)> {
    let seeds = if rules.reads_clock || rules.draws_ids || rules.has_jobs { MANY_SEEDS } else { FEW_SEEDS };
    let (faults, mut effort) = (rules.experiment.scenario.scope.faults.into(), 0);
    for seed in (0..seeds).map(|offset| budget.options.seed.wrapping_add(offset)) {
        let run =
            sim::run_while(Load::on_model(rules.experiment, seed, false).with_faults_up_to(faults), |_| {
                effort += 1;
                budget.allows(0, 0).is_ok()
            });
        match if_broken(run?, overwrites_are_harmless) {
            None if effort < EFFORT => {}
            broken => return Some((seed, broken?)),
        }
    }
    None
}

pub fn report_scope((seed, run): (u64, RunResult), result: &mut CheckResult) {
    result.findings = run.findings;
    result.notes.push(format!(
        "This happens when the scope's workers run in time, with seed {seed}. It has no timeline, because it needs something that the search leaves out: a delay, the pool, a random id, a very long loop, or more `ticks` or `retries`."
    ));
    result.notes.extend(run.notes);
}

/// A simulation counts every stale write as a lost update. The search may have shown that they do no harm.
fn if_broken(mut run: RunResult, overwrites_are_harmless: bool) -> Option<RunResult> {
    run.findings.retain(|finding| !(overwrites_are_harmless && finding.violation == LOST_UPDATE));
    (!run.findings.is_empty()).then_some(run)
}
