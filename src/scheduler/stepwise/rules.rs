//! What the scripts allow a world to leave out, worked out once.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::clock::{ClockUse, reading_statements};
use super::marks::first_mark;
use super::{Influence, Keys};
use crate::experiment::Experiment;
use crate::handler::program::{Address, Op, WORKER};
use crate::handler::{Program, RandomSource};
use crate::plan::{Plan, Query};
use crate::runtime::{State, Worker};
use crate::scenario::Trigger;
use crate::scheduler::ladder::Rung;
use crate::sql::expr::{Expr, Special};

/// What holds for all worlds of one experiment.
#[derive(Clone, Debug)]
pub struct Rules<'e> {
    pub experiment: &'e Experiment,
    pub rung: Rung,
    /// Whether the steps are those of a server alone, where `!part` puts off only a statement's own commit.
    pub is_on_server: bool,
    pub keeps_history: bool,
    /// Whether a lost update counts only at the end, and only if no serial order gives the outcome.
    pub defers_lost_updates: bool,
    /// Whether the sample of a large range has a number that no script has drawn before.
    pub draws_afresh: bool,
    pub keys: Arc<Keys>,
    pub influence: Arc<Influence>,
    pub reads_clock: bool,
    pub clock: ClockUse,
    /// For each kind and address, whether the statement there reads the clock.
    pub reading_statements: Vec<Vec<bool>>,
    /// Whether a script may use up a UUID or a number of a sequence.
    pub makes_ids: bool,
    pub may_retry: Vec<bool>,
    /// For each kind, the address from which a failed attempt may have left a mark.
    pub first_marks: Vec<Address>,
    /// Whether the overlap of two autocommit statements can show even if each touches one row.
    pub overlap_shows: bool,
    pub retries: Option<u32>,
    pub draws_ids: bool,
    pub has_jobs: bool,
    pub has_timeouts: bool,
    /// For each kind of request, whether it can begin before its first step without anyone knowing.
    pub begins_unseen: Vec<bool>,
    pub opens_with_clock: Vec<bool>,
    /// For each kind, whether its workers' numbers are ever looked at.
    pub is_numbered: Vec<bool>,
}

/// A strategy that allows fewer retries than this has set a limit of its own, which a search keeps.
const USUAL_RETRIES: u32 = 100;

/// Whether a request may read the clock before its first step.
fn opens_with_clock(program: &Program) -> bool {
    let mut found = program.inputs.iter().any(|(_, input)| input.calls(Special::reads_clock));
    let (mut seen, mut to_visit) = (BTreeSet::from([0]), vec![0]);
    while let Some(address) = to_visit.pop() {
        let op = &program.code[address].op;
        if !op.is_step() {
            op.visit(&mut |node| {
                found |= matches!(node, Expr::Special(function, _) if function.reads_clock())
            });
            to_visit.extend(program.successors(address).into_iter().filter(|&next| seen.insert(next)));
        }
    }
    found
}

fn makes_ids(experiment: &Experiment) -> bool {
    let counts_rows = |(database, plan): (usize, &Plan)| {
        let tables = &experiment.settings(database).catalog.tables;
        let inserts = plan.queries().into_iter().filter(|query| matches!(query, Query::Insert(_)));
        let mut columns = inserts.filter_map(Query::target).flat_map(|target| &tables[target.table].columns);
        columns.any(|column| column.auto_increment.is_some())
    };
    experiment.calls(|function| matches!(function, Special::Uuid | Special::NextVal(_)))
        || experiment.plans().any(counts_rows)
}

fn may_retry(program: &Program) -> bool {
    program.may_restart || program.code.iter().any(|instruction| matches!(instruction.op, Op::Retry))
}

impl<'e> Rules<'e> {
    /// The rules of the usual scope, which is the load of an experiment prepared for stepping.
    pub fn new(experiment: &'e Experiment) -> Self {
        let Experiment { scenario, strategy, programs, .. } = experiment;
        let begins_unseen =
            programs.iter().zip(&scenario.requests).enumerate().map(|(kind, (program, request))| {
                request.trigger == Trigger::Load
                    && !experiment.controls_admission(kind)
                    && program.code[0].op.is_step()
                    && program.inputs.iter().all(|(_, input)| !input.calls(|_| true))
            });
        let triggers = || scenario.requests.iter().map(|request| &request.trigger);
        let tells_apart = experiment.invariants.ledger.tells_workers_apart();
        let influence = Arc::new(Influence::of(experiment));
        // Only the clock ends a partition.
        let reads_clock = experiment.calls(Special::reads_clock)
            || scenario.requests.iter().any(|request| request.faults.unreachable_for.is_some());
        Self {
            experiment,
            rung: Rung::of_load(scenario),
            is_on_server: false,
            keeps_history: experiment.invariants.all.is_empty(),
            defers_lost_updates: false,
            draws_afresh: false,
            keys: Arc::new(Keys::of(experiment)),
            clock: ClockUse::of(experiment, &influence),
            first_marks: programs
                .iter()
                .map(|program| first_mark(program, &influence, reads_clock))
                .collect(),
            influence,
            reading_statements: programs
                .iter()
                .map(|program| reading_statements(experiment, program))
                .collect(),
            makes_ids: makes_ids(experiment),
            may_retry: programs.iter().map(may_retry).collect(),
            reads_clock,
            draws_ids: experiment.calls(|function| function == Special::Uuid),
            has_jobs: triggers().any(|trigger| matches!(trigger, Trigger::Every(_))),
            has_timeouts: triggers()
                .any(|trigger| matches!(trigger, Trigger::Message { when_idle: true, .. })),
            overlap_shows: experiment.is_sensitive_to_overlap(),
            retries: scenario
                .scope
                .retries
                .into_iter()
                .chain(Some(strategy.retries).filter(|&own| own < USUAL_RETRIES))
                .min(),
            begins_unseen: begins_unseen.collect(),
            opens_with_clock: programs.iter().map(opens_with_clock).collect(),
            is_numbered: programs
                .iter()
                .map(|program| tells_apart || program.needed_at_start[WORKER])
                .collect(),
        }
    }

    /// The same, but the clock stands still if its readings only go where nobody looks.
    pub fn for_search(experiment: &'e Experiment) -> Self {
        let rules = Self::new(experiment);
        Self { reads_clock: rules.reads_clock && (rules.clock.ticks || rules.clock.is_watched), ..rules }
    }

    /// Whether a request that fails at this address for ever would never come back to a state. On a server no
    /// state is known again.
    pub(super) fn retries_leave_marks(&self, kind: usize, address: Address) -> bool {
        let uses_up_ids = self.makes_ids && (address >= self.first_marks[kind] || self.draws_afresh);
        self.retries.is_none() && (uses_up_ids || self.clock.ticks || self.is_on_server)
    }

    /// Begins an idle worker's request at once if nobody can tell, so that a retry is the same state
    /// as a first try.
    pub(super) fn begin_if_unseen(&self, worker: &mut Worker) {
        if worker.state == State::Idle && self.begins_unseen[worker.kind] {
            worker.begin(self.experiment, &mut RandomSource::new(0, 0));
        }
    }

    /// Whether a request of this kind can run within the scope.
    pub fn takes_part(&self, kind: usize) -> bool {
        self.rung.crews[kind].workers > 0 || self.experiment.scenario.requests[kind].trigger != Trigger::Load
    }

    pub fn is_job(&self, worker: &Worker) -> bool {
        self.experiment.scenario.requests[worker.kind].is_job()
    }

    pub fn is_message(&self, worker: &Worker) -> bool {
        matches!(self.experiment.scenario.requests[worker.kind].trigger, Trigger::Message { .. })
    }

    /// Whether a worker is a timeout, which fires only when nothing but jobs and replicas can move.
    pub fn is_timeout(&self, worker: &Worker) -> bool {
        let trigger = &self.experiment.scenario.requests[worker.kind].trigger;
        worker.state == State::Idle && matches!(trigger, Trigger::Message { when_idle: true, .. })
    }
}
