//! `check`: tries every interleaving within a scope.
//!
//! The search runs the same runtime on the same model as every other scheduler. It is fast because it
//! meets few states and runs few steps:
//!
//! - `stepwise::canonical` makes states alike that differ only in their past, or in which worker is
//!   which;
//! - `stubborn` and `footprint` leave out orders of steps that do not touch the same rows;
//! - `store` runs each step once for all states that it could be taken in.

mod choices;
mod counterexample;
mod dependence;
mod footprint;
mod graph;
mod hint;
mod loads;
mod reachability;
mod scope;
mod search;
mod store;
mod stubborn;
mod table_bits;
mod variants;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::Progress;
use super::replay::{self, Replay};
use super::stepwise::{Rules, World};
use crate::analysis::{CheckResult, Finding, Verdict, refuse_past_limits};
use crate::experiment::Experiment;
use crate::limits;
use crate::scenario::{Scenario, Strategy, When};
use crate::source::Diagnostic;
use counterexample::Counterexample;
pub use hint::{Hint, hint};
use search::SearchResult;

/// Of many violations, only this many get a counterexample to choose the simplest from.
const COUNTEREXAMPLES_COMPARED: usize = 6;

/// How many states a search without the reduction may take, once the verdict is known anyway.
const STATES_FOR_A_SECOND_LOOK: usize = 20_000;

/// A search that gets this deep goes on only if a simulation shows that the work does end.
const USUAL_DEPTH: usize = 500;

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

/// Why a search stopped early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
enum Limit {
    #[strum(to_string = "at `--max-states`")]
    States,
    #[strum(to_string = "at `--timeout`")]
    Time,
    #[strum(to_string = "at `--max-memory`")]
    Memory,
    #[strum(to_string = "because a value or the clock seems to grow for ever")]
    Depth,
    #[strum(to_string = "because it was interrupted")]
    Interrupt,
}

/// Keeps a search within its limits, and reports its progress.
struct Budget<'a> {
    options: &'a Options,
    progress: &'a Progress,
    start: Instant,
    /// The longest path to follow.
    depth: usize,
    memory_checked: std::cell::Cell<Instant>,
}

impl<'a> Budget<'a> {
    fn new(options: &'a Options, progress: &'a Progress) -> Self {
        Self {
            options,
            progress,
            start: Instant::now(),
            depth: USUAL_DEPTH,
            memory_checked: Instant::now().into(),
        }
    }

    fn limit_reached(&self, states: usize) -> Option<Limit> {
        const BETWEEN_MEMORY_CHECKS: Duration = Duration::from_millis(50);
        self.progress.report(states as u64);
        let is_out_of_memory = || {
            self.memory_checked.set(Instant::now());
            memory_stats::memory_stats().is_some_and(|usage| usage.physical_mem > self.options.max_memory)
        };
        match () {
            () if self.progress.is_cancelled() => Some(Limit::Interrupt),
            () if states >= self.options.max_states => Some(Limit::States),
            () if self.start.elapsed() >= self.options.timeout => Some(Limit::Time),
            () if self.memory_checked.get().elapsed() > BETWEEN_MEMORY_CHECKS && is_out_of_memory() => {
                Some(Limit::Memory)
            }
            () => None,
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
    let isolation = strategy.isolation.unwrap_or(scenario.databases[0].isolation);
    let mut result = CheckResult {
        strategy: strategy.name.clone(),
        isolation: isolation.to_string(),
        ..CheckResult::default()
    };
    let experiment = match Experiment::stepwise(&scenario.at_check_scope(), strategy)? {
        Ok(experiment) => experiment,
        Err(why) => {
            return Ok(CheckResult {
                verdict: Verdict::NotApplicable,
                notes: vec![why.to_string()],
                ..result
            });
        }
    };
    let rules = Rules::new(&experiment);
    let mut budget = Budget::new(options, progress);
    let mut explored = explore(&World::on_model(&rules), &budget)?;
    if explored.limit == Some(Limit::Depth) && (explored.witnesses.is_empty() || !options.stops_early) {
        loads::try_the_scope(&rules, &budget, &mut result);
        if result.findings.is_empty() {
            budget.depth = limits::SEARCH_DEPTH;
            explored = self::explore(&World::on_model(&rules), &budget)?;
        }
    }
    result.states = explored.graph.len() as u64;
    result.scope = scope::describe(&rules, &explored.coverage);

    let mut violations: BTreeSet<String> = explored.witnesses.keys().cloned().collect();
    if let Some(found) = simplest_counterexample(&rules, &explored) {
        violations.extend(found.violations);
        result.set_counterexample(replay::run(&experiment, &found.schedule, options.seed)?);
    }
    let is_exhaustive = explored.is_complete && !explored.coverage.gaps.gave_up;
    let unfulfilled = experiment.invariants.at(When::Sometimes).map(|invariant| &invariant.name);
    for name in unfulfilled.filter(|name| is_exhaustive && !explored.coverage.fulfilled.contains(*name)) {
        let message = format!("{name} is never true: no interleaving ends in such a state.");
        result.findings.push(Finding::new(name, message));
    }
    violations.extend(result.findings.iter().map(|finding| finding.violation.clone()));

    let mut doubts = Vec::new();
    if violations.is_empty() {
        doubts.extend(explored.limit.map(|limit| {
            let cure = match limit {
                Limit::Depth => " If retries use up ids or time, set a small `retries` under `[check]`.",
                _ => "",
            };
            format!(
                "The search stopped {limit}, after {} states in which nothing broke.{cure}",
                result.states
            )
        }));
        doubts.extend(
            explored
                .coverage
                .gaps
                .gave_up
                .then(|| "One step makes more random choices than the search can try.".to_owned()),
        );
        doubts.extend(explored.may_await_a_job.then(|| {
            "A loop goes on after the background jobs have had their runs, and the search cannot tell whether another run would end it. Give the loop a limit.".to_owned()
        }));
        if explored.limit == Some(Limit::Depth)
            || explored.may_await_a_job
            || (is_exhaustive && scope::is_narrower_than_load(scenario, &experiment, &explored.coverage))
        {
            doubts.extend(loads::try_the_whole(scenario, &experiment, &budget, &mut result)?);
        }
        if is_exhaustive && result.findings.is_empty() {
            loads::try_the_scope(&rules, &budget, &mut result);
        }
        violations.extend(result.findings.iter().map(|finding| finding.violation.clone()));
    }
    refuse_past_limits(&result.findings)?;
    result.verdict = match (violations.is_empty(), doubts.is_empty()) {
        (false, _) => Verdict::Broken,
        (true, true) => Verdict::Safe,
        (true, false) => Verdict::Unknown,
    };
    result.notes.extend(doubts.into_iter().filter(|_| violations.is_empty()));
    if is_exhaustive && !explored.coverage.ended_ok {
        result.notes.push("No request ever ends `ok`, so this may prove less than it seems.".to_owned());
    }
    result.notes.extend(experiment.notes.iter().cloned());
    result.violations = violations.into_iter().collect();
    Ok(result)
}

fn explore(start: &World, budget: &Budget) -> Result<SearchResult, Diagnostic> {
    let rules = start.rules.0;
    // A batch passes its locks from one worker to the next, which footprints do not foresee.
    // Nor do they foresee a timeout, which can fire between any two steps of a job.
    let reduces = budget.options.reduces
        && rules.experiment.strategy.batch_size() == 1
        && !(rules.has_jobs && rules.has_timeouts);
    let reduced = search::run(start, reduces, usize::MAX, budget)?;
    if !(reduced.has_livelock && reduces) {
        return Ok(reduced);
    }
    // Round an endless loop, the reduction may put the other workers off for ever.
    let most_states = if reduced.witnesses.is_empty() || !budget.options.stops_early {
        usize::MAX
    } else {
        STATES_FOR_A_SECOND_LOOK
    };
    let whole = search::run(start, false, most_states, budget)?;
    Ok(if whole.is_complete || reduced.witnesses.is_empty() {
        whole
    } else {
        SearchResult { is_complete: false, ..reduced }
    })
}

fn simplest_counterexample<'e>(rules: &'e Rules<'e>, explored: &SearchResult) -> Option<Counterexample> {
    let is_broken_already = !World::on_model(rules).broken(When::Always).is_empty();
    let mut found =
        Vec::from_iter(is_broken_already.then(|| Counterexample::of(Replay::on_model(rules, 1, false))));
    for (violation, &state) in
        explored.witnesses.iter().sorted_by_key(|&(_, state)| state).take(COUNTEREXAMPLES_COMPARED)
    {
        found.extend(
            counterexample::trace_back(Replay::on_model(rules, 1, false), &explored.graph, state, violation)
                .map(|found| found.simplify(rules)),
        );
    }
    found
        .into_iter()
        .min_by_key(|found| (found.cost().0, std::cmp::Reverse(found.violations.len()), found.cost()))
}
