//! How far a search reaches, and what lies beyond it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use itertools::Itertools;

use super::store::Coverage;
use crate::experiment::Experiment;
use crate::handler::program::Op;
use crate::scenario::{Request, Scenario, Trigger};
use crate::scheduler::stepwise::Rules;
use crate::script::Delay;
use crate::source::Span;

/// The scope in words, such as "2 workers × 1 request".
pub fn describe(rules: &Rules, coverage: &Coverage) -> String {
    let scenario = &rules.experiment.scenario;
    let counted = |count: u64, thing: &str| format!("{count} {thing}{}", if count == 1 { "" } else { "s" });
    let loaded = scenario.requests.iter().filter(|request| request.trigger == Trigger::Load).collect_vec();
    let workers = loaded.iter().map(|request| request.load.workers as u64).sum();
    let repeat = loaded.iter().map(|request| request.load.repeat).max().unwrap_or(0);
    let mut parts = vec![format!("{} × {}", counted(workers, "worker"), counted(repeat, "request"))];
    if scenario.requests.iter().any(|request| request.faults.are_possible()) {
        parts.push(format!("up to {}", counted(scenario.scope.faults.into(), "fault")));
    }
    if rules.has_jobs {
        parts.push(format!("{} of each job among them", counted(scenario.scope.ticks.into(), "run")));
    }
    parts.extend(rules.retries.map(|retries| format!("retries ≤ {retries}")));
    parts.extend(scenario.scope.params.iter().map(|(name, value)| format!("{name} = {value}")));
    parts.extend(coverage.gaps.sampled_a_range.then(|| "3 values of each large random range".to_owned()));
    let clock = Delay::Fixed(Duration::from_micros(coverage.latest_clock.unsigned_abs()));
    parts.extend(rules.reads_clock.then(|| format!("the clock up to {clock}")));
    parts.join(", ")
}

pub fn is_narrower_than_load(scenario: &Scenario, searched: &Experiment, coverage: &Coverage) -> bool {
    let is_larger = |(loaded, scoped): (&Request, &Request)| {
        loaded.load.workers > scoped.load.workers || loaded.load.repeat > scoped.load.repeat
    };
    coverage.gaps.sampled_a_range
        || scenario.under(&searched.strategy).params != searched.scenario.params
        || scenario.requests.iter().zip(&searched.scenario.requests).any(is_larger)
}

/// The first statement that the load ran and the search did not.
pub fn unexplored_line(searched: &Experiment, loaded: &Experiment) -> Option<Span> {
    let reached = |experiment: &Experiment| {
        let instructions = experiment.programs.iter().flat_map(|program| &program.code);
        let statements = instructions.filter(|instruction| {
            instruction.was_reached.load(Relaxed) && !matches!(instruction.op, Op::Jump(_))
        });
        statements.filter_map(|instruction| instruction.span).collect_vec()
    };
    let explored = reached(searched);
    reached(loaded).into_iter().find(|line| !explored.contains(line))
}
