//! The search of one scope, and the second looks that some of its findings need.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::counterexample::{Counterexample, trace_back};
use super::search::{self, SearchResult};
use super::{Budget, Limit};
use crate::analysis::{LOST_UPDATE, STUCK};
use crate::scheduler::replay::Replay;
use crate::scheduler::schedule::Schedule;
use crate::scheduler::serial::Yardstick;
use crate::scheduler::stepwise::{Rules, World};
use crate::source::Diagnostic;

/// Of many violations, only this many get a counterexample to choose the simplest from.
const COUNTEREXAMPLES_COMPARED: usize = 6;

/// How many states a search without the reduction may take, once the verdict is known anyway.
const STATES_FOR_A_SECOND_LOOK: usize = 20_000;

pub struct Searched {
    pub explored: SearchResult,
    pub violations: BTreeSet<String>,
    pub counterexample: Option<Schedule>,
    /// Whether it has met a stale write that ends as a serial order does.
    pub has_harmless_overwrite: bool,
    pub has_drawn_afresh: bool,
}

/// Searches a scope. A finding that may be an artefact has it searched again, under stricter rules that cost
/// more states. The violations that are `known` from a smaller scope have had that look, and a counterexample.
pub fn search(
    rules: &Rules,
    most_states: usize,
    known: &BTreeSet<String>,
    budget: &Budget,
) -> Result<Searched, Diagnostic> {
    let (start, mut yardstick) =
        (Replay::on_model(rules, 1, false), Yardstick::within(rules, most_states, budget.deadline()));
    let explored = explore(&start.world, &mut yardstick, most_states, budget)?;
    let mut example_of = |violation: &str| {
        let state = *explored.witnesses.get(violation)?;
        Some(trace_back(start.clone(), &mut yardstick, &explored, state, violation))
    };
    // A loop that ends once its draws are free was stuck only for want of other samples.
    // So may be one that goes on for ever, and uses up an id each time round.
    if explored.coverage.gaps.sampled_a_range
        && !rules.draws_afresh
        && (explored.limit == Some(Limit::Depth) || matches!(example_of(STUCK), Some(None)))
    {
        return search(&Rules { draws_afresh: true, ..rules.clone() }, most_states, known, budget);
    }
    let lost_update = if known.contains(LOST_UPDATE) { None } else { example_of(LOST_UPDATE).flatten() };

    let mut violations: BTreeSet<String> = explored.witnesses.keys().cloned().collect();
    let is_broken_already = !start.findings.clone().except(&rules.experiment.strategy.allow).is_empty();
    let mut examples =
        Vec::from_iter(is_broken_already.then(|| Counterexample::of(start.clone(), &mut yardstick)));
    let witnesses = explored.witnesses.iter().sorted_by_key(|&(_, state)| state).filter(|_| known.is_empty());
    for (violation, &state) in witnesses.take(COUNTEREXAMPLES_COMPARED) {
        let example = trace_back(start.clone(), &mut yardstick, &explored, state, violation);
        examples.extend(example.map(|example| example.simplify(&start, &mut yardstick)));
    }
    let simplest = examples.into_iter().min_by_key(|example| {
        (
            example.is_only_unserializable(),
            example.cost().0,
            std::cmp::Reverse(example.violations.len()),
            example.cost(),
        )
    });
    let with_lost_updates = lost_update.iter().chain(&simplest).filter(|example| example.has(LOST_UPDATE));
    if !rules.defers_lost_updates && any_ends_like_a_serial_order(rules, with_lost_updates) {
        let stricter = Rules { keeps_history: true, defers_lost_updates: true, ..rules.clone() };
        return search(&stricter, most_states, known, budget);
    }
    violations.extend(simplest.iter().flat_map(|example| example.violations.clone()));
    let counterexample = simplest.map(|example| example.schedule);
    Ok(Searched {
        explored,
        violations,
        counterexample,
        has_harmless_overwrite: rules.defers_lost_updates,
        has_drawn_afresh: rules.draws_afresh,
    })
}

fn any_ends_like_a_serial_order<'a>(
    rules: &Rules,
    examples: impl Iterator<Item = &'a Counterexample>,
) -> bool {
    let rules = Rules { keeps_history: true, ..rules.clone() };
    let mut yardstick = Yardstick::new(&rules);
    examples.map(|example| &example.schedule).dedup().any(|schedule| {
        let mut replay = Replay::on_model(&rules, 1, false);
        replay.follow(schedule).map(|()| replay.finish()).is_ok() && yardstick.admits(&mut replay.world)
    })
}

pub fn explore<'e>(
    start: &World<'e>,
    yardstick: &mut Yardstick<'e>,
    most_states: usize,
    budget: &Budget,
) -> Result<SearchResult, Diagnostic> {
    let rules = start.rules.0;
    // A batch passes its locks from one worker to the next, which footprints do not foresee.
    // Nor do they foresee a timeout, which can fire between any two steps of a job.
    let reduces = budget.options.reduces
        && rules.experiment.strategy.batch_size() == 1
        && !(rules.has_jobs && rules.has_timeouts);
    let reduced = search::run(start, yardstick, reduces, most_states, budget)?;
    if !(reduced.has_livelock && reduces) {
        return Ok(reduced);
    }
    // Round an endless loop, the reduction may put the other workers off for ever.
    let is_settled = !reduced.witnesses.is_empty() && budget.options.stops_early;
    let most_states = if is_settled { most_states.min(STATES_FOR_A_SECOND_LOOK) } else { most_states };
    let whole = search::run(start, yardstick, false, most_states, budget)?;
    Ok(if whole.is_complete || reduced.witnesses.is_empty() {
        whole
    } else {
        SearchResult { is_complete: false, ..reduced }
    })
}
