//! The search of the model as the ladder of scopes calls it, and all that it gathers on the way.

use std::collections::BTreeSet;

use super::coverage::Coverage;
use super::rung::{self, Searched};
use super::scope::Reached;
use super::{Budget, Limit, USUAL_DEPTH, loads};
use crate::analysis::RunResult;
use crate::limits;
use crate::scheduler::ladder::{Candidate, End, Rung, Search};
use crate::scheduler::schedule::Schedule;
use crate::scheduler::serial;
use crate::scheduler::stepwise::Rules;
use crate::source::Diagnostic;

pub struct Survey<'a> {
    /// Those of the usual scope.
    pub rules: &'a Rules<'a>,
    load: Rung,
    pub budget: Budget<'a>,
    pub coverage: Coverage,
    pub reached: Reached,
    pub violations: BTreeSet<String>,
    /// From the smallest scope that breaks.
    pub counterexample: Option<Schedule>,
    /// A simulation that broke, where a search went too deep.
    pub broken_run: Option<(u64, RunResult)>,
    pub has_harmless_overwrite: bool,
    /// Once one scope has needed fresh numbers, the larger ones do too.
    draws_afresh: bool,
    /// Whether the usual scope, or a larger one, has been searched to its end.
    pub is_exhaustive: bool,
    /// Why the verdict cannot be `safe`.
    pub doubts: Vec<String>,
    /// Whether one of the doubts is a loop that the load may show to be endless.
    pub suspects_a_loop: bool,
}

impl<'a> Survey<'a> {
    pub fn new(rules: &'a Rules<'a>, load: Rung, budget: Budget<'a>) -> Self {
        Self {
            rules,
            load,
            budget,
            coverage: Coverage::default(),
            reached: Reached::default(),
            violations: BTreeSet::new(),
            counterexample: None,
            broken_run: None,
            has_harmless_overwrite: false,
            draws_afresh: false,
            is_exhaustive: false,
            doubts: Vec::new(),
            suspects_a_loop: false,
        }
    }

    /// Simulates the usual scope, and gives the seed and the run that break.
    pub fn simulate_scope(&self) -> Option<(u64, RunResult)> {
        let broken = loads::try_the_scope(self.rules, self.has_harmless_overwrite, &self.budget)?;
        (!serial::is_tied_to_load(self.rules, &self.load)).then_some(broken)
    }

    /// With no budget to end it, a search that gets deep goes on only if a simulation shows that work ends.
    fn search_deeply(&mut self, rules: &Rules, most_states: Option<usize>) -> Result<Searched, Diagnostic> {
        let options = self.budget.options;
        self.budget.depth = if most_states.is_some() { limits::SEARCH_DEPTH } else { USUAL_DEPTH };
        let searched =
            rung::search(rules, most_states.unwrap_or(usize::MAX), &self.violations, &self.budget)?;
        let goes_on = most_states.is_none() && (searched.violations.is_empty() || !options.stops_early);
        if searched.explored.limit != Some(Limit::Depth) || !goes_on {
            return Ok(searched);
        }
        self.broken_run = self.simulate_scope();
        if self.broken_run.is_some() {
            return Ok(searched);
        }
        self.budget.depth = limits::SEARCH_DEPTH;
        rung::search(rules, usize::MAX, &self.violations, &self.budget)
    }

    /// How a search that broke nothing has ended. A scope that has a budget may be left unfinished.
    fn end_of(&mut self, Searched { explored, .. }: &Searched, has_budget: bool) -> End {
        let doubt = match explored.limit {
            Some(Limit::Depth) if has_budget => return End::OverBudget,
            Some(limit) => {
                let cure = match limit {
                    Limit::Depth => " If retries use up ids or time, set a small `retries` under `[check]`.",
                    _ => "",
                };
                format!("The search stopped {limit}, after {} states in which nothing broke.{cure}", self.budget.spent)
            }
            None if explored.may_await_a_job => "A loop goes on after the background jobs have had their runs, and the search cannot tell whether another run would end it. Give the loop a limit.".to_owned(),
            None if explored.is_complete && !explored.coverage.gaps.gave_up => return End::Safe,
            None if has_budget => return End::OverBudget,
            None => "One step has more random choices, or the requests more serial orders, than the search can try.".to_owned(),
        };
        self.suspects_a_loop = explored.limit == Some(Limit::Depth) || explored.may_await_a_job;
        self.doubts.push(doubt);
        End::Unknown
    }
}

impl Search for Survey<'_> {
    type Error = Diagnostic;

    fn starts(&mut self) -> Vec<Candidate> {
        serial::starts(self.rules)
    }

    fn search(&mut self, rung: &Rung, budget: Option<usize>) -> Result<(End, usize), Diagnostic> {
        if rung.workers() > limits::STEPWISE_WORKERS {
            return Ok((End::OverBudget, 0));
        }
        let rules = Rules { rung: rung.clone(), draws_afresh: self.draws_afresh, ..self.rules.clone() };
        let budget = budget.filter(|_| self.violations.is_empty() || self.budget.options.stops_early);
        Reached::take(rules.experiment);
        let searched = self.search_deeply(&rules, budget)?;
        let (reached, states) = (Reached::take(rules.experiment), searched.explored.graph.len());
        self.budget.spent += states;
        let is_broken = !searched.violations.is_empty() || self.broken_run.is_some();
        let is_suspect = !searched.violations.is_empty() || searched.explored.limit == Some(Limit::Depth);
        if (is_suspect || searched.explored.may_await_a_job)
            && self.broken_run.is_none()
            && !rules.experiment.scenario.scope.is_pinned
            && serial::is_tied_to_load(&rules, &self.load)
        {
            return Ok((End::Skipped, states));
        }
        let end = if is_broken { End::Broken } else { self.end_of(&searched, budget.is_some()) };
        if end != End::OverBudget {
            self.reached.merge(reached);
        }
        let is_complete = searched.explored.is_complete && !searched.explored.coverage.gaps.gave_up;
        self.is_exhaustive |= is_complete && rung.covers(&self.rules.rung);
        self.coverage.merge(searched.explored.coverage);
        self.violations.extend(searched.violations);
        self.counterexample = self.counterexample.take().or(searched.counterexample);
        self.draws_afresh |= searched.has_drawn_afresh;
        self.has_harmless_overwrite |= searched.has_harmless_overwrite;
        Ok((end, states))
    }
}
