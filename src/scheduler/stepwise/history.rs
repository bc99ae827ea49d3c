//! What a world remembers of the requests that have ended, so that they can be run again one at a time.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::Rules;
use super::context::StepContext;
use crate::analysis::outcome::{NOT_SERIALIZABLE, Outcome, Table};
use crate::analysis::{Finding, Ledger};
use crate::backend::Backend;
use crate::experiment::Experiment;
use crate::handler::Ending;
use crate::handler::program::ITERATION;
use crate::runtime::{Event, Memo, Runtime, WorkerId};
use crate::scenario::Trigger;
use crate::sql::{Condition, Value};

/// A search follows a request through this many lost deadlocks, if each retry makes a new state.
pub const DEADLOCKS_FOLLOWED: u8 = 2;

/// The order of things is left out, so that it keeps no two states apart.
#[derive(Clone, Debug, Default, Hash)]
pub struct History {
    /// The load's requests that ended `ok`, and the others, both sorted.
    pub succeeded: Vec<Call>,
    pub others: Vec<Call>,
    /// How often each effect has happened.
    pub effects: BTreeMap<usize, u64>,
    pub has_lost_update: bool,
    /// Whether a fault or an uncaught error has struck, which explains any outcome.
    pub is_disturbed: bool,
}

/// All that tells one request from another. The numbers are 1 unless a script can see them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    pub kind: usize,
    pub worker: usize,
    pub iteration: u64,
    pub inputs: Vec<(String, Value)>,
    pub draws: BTreeSet<i64>,
}

impl History {
    /// The requests that ended `ok`, with each choice of the others, the last being all of them.
    pub fn lists_of_calls(&self) -> Vec<Vec<Call>> {
        let mut lists = vec![self.succeeded.clone()];
        for (count, call) in self.others.iter().dedup_with_count() {
            let longer = |(times, list): (usize, &Vec<Call>)| {
                list.iter().merge(std::iter::repeat_n(call, times)).cloned().collect()
            };
            lists = (0..=count).cartesian_product(&lists).map(longer).collect();
        }
        lists
    }

    /// The outcome of a run that has left these `tables`.
    pub fn outcome(&self, experiment: &Experiment, tables: Vec<Table>) -> Outcome {
        let mut succeeded = BTreeMap::new();
        self.succeeded.iter().for_each(|call| *succeeded.entry(call.describe(experiment)).or_default() += 1);
        let effects =
            self.effects.iter().map(|(&effect, &count)| (experiment.effects[effect].clone(), count));
        Outcome { tables, succeeded, effects: effects.collect() }
    }
}

impl Call {
    /// A request whose inputs and draws are open.
    pub fn new(rules: &Rules, (kind, worker, iteration): (usize, usize, u64)) -> Self {
        let worker = if rules.is_numbered[kind] { worker } else { 1 };
        let iteration =
            if rules.experiment.programs[kind].needed_at_start[ITERATION] { iteration } else { 1 };
        Self { kind, worker, iteration, inputs: Vec::new(), draws: BTreeSet::new() }
    }

    /// Such as `buy(item = 7)`.
    pub fn describe(&self, experiment: &Experiment) -> String {
        let numbers = [("worker", self.worker as u64), ("iteration", self.iteration)];
        let numbers = numbers.into_iter().filter(|&(_, number)| number > 1);
        let inputs = self.inputs.iter().map(|(name, value)| format!("{name} = {value}"));
        let details = numbers.map(|(name, number)| format!("{name} {number}")).chain(inputs).join(", ");
        let name = &experiment.scenario.requests[self.kind].name;
        if details.is_empty() { name.clone() } else { format!("{name}({details})") }
    }
}

impl StepContext<'_> {
    /// Writes an event into the worker's memo and the world's history.
    pub(super) fn remember(&mut self, runtime: &mut Runtime<impl Backend>, worker: WorkerId, event: &Event) {
        let (rules, this) = (self.rules, &mut runtime.workers[worker]);
        match *event {
            Event::Effect { name, .. } => {
                self.edit_history(|history| *history.effects.entry(name).or_default() += 1);
                if rules.may_retry[this.kind] {
                    this.memo.get_or_insert_default().effects.insert(name);
                }
            }
            Event::Answered(answer) if answer.aftermath.lost_updates > 0 => {
                self.edit_history(|history| history.has_lost_update = true);
            }
            Event::Deadlocked => self.deadlocked_at = this.handler.address(),
            Event::Retried(ending) => {
                let condition = ending.condition();
                let is_a_fault =
                    *ending == Ending::Crashed || condition == Some(Condition::ConnectionFailure);
                self.report.retried_on.extend(condition.filter(|_| !is_a_fault));
                if condition == Some(Condition::DeadlockDetected)
                    && rules.retries_leave_marks(this.kind, self.deadlocked_at)
                {
                    let lost = &mut this.memo.get_or_insert_default().deadlocks;
                    *lost = lost.saturating_add(1);
                    self.report.is_beyond_scope |= *lost > DEADLOCKS_FOLLOWED;
                }
                if let Some(memo) = &mut this.memo {
                    memo.draws.clear();
                    memo.earlier_effects
                        .extend(std::mem::take(&mut memo.effects).iter().filter(|_| !is_a_fault));
                }
            }
            Event::Ended(ending) => {
                let Memo { inputs, draws, effects, earlier_effects, .. } =
                    *this.memo.take().unwrap_or_default();
                let (kind, is_ok) = (this.kind, matches!(ending, Ending::Ok(_)));
                if let Some(&effect) = effects.intersection(&earlier_effects).next().filter(|_| is_ok) {
                    self.note_repeated_effect(kind, effect);
                }
                let call =
                    Call { inputs, draws, ..Call::new(rules, (kind, this.label.number, this.iteration)) };
                self.edit_history(|history| {
                    history.is_disturbed |= matches!(ending, Ending::Failed(_) | Ending::Stuck);
                    if rules.experiment.scenario.requests[kind].trigger == Trigger::Load {
                        let calls = if is_ok { &mut history.succeeded } else { &mut history.others };
                        calls.insert(calls.partition_point(|other| *other < call), call);
                    }
                });
            }
            _ => {}
        }
    }

    /// Without invariants the outcome shows this, and one that reads the effects has a rule of its own.
    fn note_repeated_effect(&mut self, kind: usize, effect: usize) {
        let Experiment { invariants, effects, scenario, .. } = self.rules.experiment;
        self.report.repeated_effect = Some(effect);
        if !invariants.all.is_empty() && !invariants.ledger.keeps(Ledger::EFFECTS) {
            let (request, effect) = (&scenario.requests[kind].name, &effects[effect]);
            let message = format!("One request of {request} ends ok, and its retry has repeated '{effect}'.");
            self.report.findings.add(Finding::new(NOT_SERIALIZABLE, message));
        }
    }

    pub(super) fn edit_history(&mut self, edit: impl FnOnce(&mut History)) {
        if let Some(history) = self.history {
            edit(history.edit());
        }
    }
}
