//! Simulations that back a search up. They meet what it leaves out: more workers, real delays, the
//! pool, more runs of a job, and other orders of random ids.

use super::{Budget, scope};
use crate::analysis::CheckResult;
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
    searched: &Experiment,
    budget: &Budget,
    result: &mut CheckResult,
) -> Result<Option<String>, Diagnostic> {
    let loaded = match Experiment::prepare(scenario, &searched.strategy)? {
        Ok(loaded) => loaded,
        Err(why) => return Ok(Some(format!("The strategy does not apply to the load's parameters: {why}"))),
    };
    let (states, seed) = (result.states as usize, budget.options.seed);
    let Some(run) =
        sim::run_while(Load::on_model(&loaded, seed, false), |_| budget.limit_reached(states).is_none())
    else {
        return Ok(Some(
            "Nothing breaks within the scope, but the larger load could not be simulated to its end."
                .to_owned(),
        ));
    };
    if !run.findings.is_empty() {
        result.findings = run.findings;
        result.notes.push(format!(
            "This happens under the load with seed {seed}, but not within the scope. For a timeline, set `[check.params]` so that a few workers get as far."
        ));
        result.notes.extend(run.notes);
        return Ok(None);
    }
    result.unexplored = scope::unexplored_line(searched, &loaded);
    Ok(result.unexplored.map(|_| {
        "The load reaches a line that the search never does, so the scope is too small to tell. Set `[check.params]` so that a few workers get there too, as with a stock small enough to run out.".to_owned()
    }))
}

/// Simulates the scope's own workers, with no more faults than it allows.
pub fn try_the_scope(rules: &Rules, budget: &Budget, result: &mut CheckResult) {
    let seeds = if rules.reads_clock || rules.draws_ids || rules.has_jobs { MANY_SEEDS } else { FEW_SEEDS };
    let (states, mut effort) = (result.states as usize, 0);
    for seed in (0..seeds).map(|offset| budget.options.seed.wrapping_add(offset)) {
        let faults = rules.experiment.scenario.scope.faults.into();
        let run =
            sim::run_while(Load::on_model(rules.experiment, seed, false).with_faults_up_to(faults), |_| {
                effort += 1;
                budget.limit_reached(states).is_none()
            });
        match run {
            Some(run) if !run.findings.is_empty() => {
                result.findings = run.findings;
                result.notes.push(format!(
                    "This happens when the scope's workers run in time, with seed {seed}. It has no timeline, because it needs something that the search leaves out: a delay, the pool, a random id, a very long loop, or more `ticks` or `retries`."
                ));
                return result.notes.extend(run.notes);
            }
            Some(_) if effort < EFFORT => {}
            _ => return,
        }
    }
}
