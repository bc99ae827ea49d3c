//! Writes the runtime's events down as a timeline.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use crate::analysis::{Finding, LOST_UPDATE, STUCK, Step, StepOutcome, Touch, Write};
use crate::backend::{Backend, Connection, Moment};
use crate::experiment::Experiment;
use crate::handler::Ending;
use crate::model::{RowChange, RowId};
use crate::plan::{Command, Query};
use crate::runtime::{Answer, Event, Fault, Label, Message, Runtime, State, WorkerId};
use crate::scenario::When;
use crate::schema::{Table, TableId};
use crate::script::lexer::{lex, starts};
use crate::script::{Control, TwoPhase};
use crate::sql::{SqlError, Value};

const WRITES: &str = "INSERT|UPDATE|DELETE|REPLACE|MERGE";

#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub steps: Vec<Step>,
    /// Each worker's latest step, which may not have finished.
    latest: BTreeMap<Label, usize>,
    /// Each worker's attempt, as a number that no other has.
    attempts: BTreeMap<Label, usize>,
    attempts_begun: usize,
    /// The step that the statement now running belongs to.
    focus: usize,
    /// What that statement has done so far, before its tables' names are known.
    /// Each version once, however often a join comes back to it.
    matched: IndexSet<(TableId, RowId, Vec<Value>), FxBuildHasher>,
    changed: Vec<Change>,
    /// The writes that are not yet committed or rolled back, as places in `steps` and its writes.
    undecided: BTreeMap<(Label, usize), Vec<(usize, usize)>>,
    /// For each end invariant that does not hold at present, the step that broke it, if any did.
    broken_at: BTreeMap<String, Option<usize>>,
}

#[derive(Clone, Debug)]
struct Change {
    table: TableId,
    id: RowId,
    old: Option<Vec<Value>>,
    new: Option<Vec<Value>>,
    is_stale: bool,
}

impl Trace {
    /// `broken` are the end invariants that do not hold at the start.
    pub fn new(broken: Vec<Finding>) -> Self {
        Self {
            broken_at: broken.into_iter().map(|finding| (finding.violation, None)).collect(),
            ..Self::default()
        }
    }

    /// The steps, with each of these findings laid at the door of the one that caused it.
    pub fn blame(mut self, findings: &[Finding]) -> Vec<Step> {
        let last_write = self.steps.iter().rposition(|step| !step.changes.is_empty());
        for (violation, place) in self.broken_at {
            if let Some(place) =
                place.or(last_write).filter(|_| findings.iter().any(|finding| finding.violation == violation))
            {
                self.steps[place].damage.push(violation);
            }
        }
        for step in &mut self.steps {
            let was_undone = step.dependencies.writes.iter().all(|write| write.committed_at.is_none());
            step.damage.retain(|violation| !(was_undone && violation == LOST_UPDATE));
            step.damage.extend((step.outcome == StepOutcome::Waiting).then(|| STUCK.to_owned()));
            step.damage.retain(|violation| findings.iter().any(|finding| finding.violation == *violation));
            step.damage = step.damage.drain(..).unique().collect();
        }
        self.steps
    }

    pub(super) fn observe(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId, event: &Event) {
        let experiment = runtime.experiment();
        let literal = |value: &Value| value.literal(experiment.scenario.dialect);
        let text = match *event {
            Event::Executing => return self.focus(runtime, worker),
            Event::Stopped => return self.stopped(runtime, worker),
            Event::Answered(answer) => return self.answered(runtime, worker, answer),
            Event::Retried(_) => return self.ended(runtime, worker, None),
            Event::Ended(ending) => return self.ended(runtime, worker, Some(ending)),
            Event::Slept(length) => format!("SLEEP {length}"),
            Event::Effect { name, value } => {
                let with = if value.is_null() { String::new() } else { format!(" WITH {}", literal(value)) };
                format!("EFFECT {}{with}", literal(&experiment.effects[name].as_str().into()))
            }
            Event::Sent(Message { kind, ref arguments }) => {
                let (names, number) = (&experiment.programs[kind].variables, runtime.delivered[kind] + 1);
                let arguments = arguments
                    .values
                    .iter()
                    .map(|(variable, value)| format!("{} = {}", names[*variable], literal(value)));
                format!("SEND {}({})", Label { kind, number }.name(experiment), arguments.format(", "))
            }
            Event::Injected(Fault::Pause(length)) => format!("is paused for {length}"),
            Event::Injected(Fault::ClockStep) => {
                format!("its clock steps back {:?}", runtime.request(worker).faults.clock_step_by)
            }
            _ => return,
        };
        self.note(runtime, worker, text);
    }

    fn step(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId) -> &mut Step {
        self.focus(runtime, worker);
        &mut self.steps[self.focus]
    }

    fn focus(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId) {
        self.focus = self.latest[&runtime.workers[worker].label];
    }

    /// Starts a new step. A blocked worker's is its timeout, and its statement keeps the earlier one.
    pub(super) fn open(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId) {
        let label = *runtime.workers[worker].label;
        let mut step = Step { worker: runtime.name_of(worker), ..Step::default() };
        if runtime.workers[worker].state == State::Blocked {
            step.sql = "its wait runs out".to_owned();
        } else {
            self.latest.insert(label, self.steps.len());
        }
        step.dependencies.attempt = *self.attempts.entry(label).or_insert_with(|| {
            self.attempts_begun += 1;
            self.attempts_begun
        });
        self.steps.push(step);
    }

    pub(super) fn replicated(&mut self, experiment: &Experiment, replica: usize) {
        let worker = experiment.scenario.databases[replica].name.clone();
        self.focus = self.steps.len();
        self.steps.push(Step { worker, sql: "applies a commit".to_owned(), ..Step::default() });
    }

    /// Says what a worker's step is, if it is no statement.
    pub(super) fn note(
        &mut self,
        runtime: &Runtime<impl Backend>,
        worker: WorkerId,
        text: impl Into<String>,
    ) {
        self.step(runtime, worker).sql = text.into();
        self.finish(StepOutcome::Ok);
    }

    pub(super) fn queued(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId) {
        let inside = runtime.workers.iter().positions(|other| other.is_admitted || other.queue.is_some());
        let ahead = inside.map(|other| runtime.name_of(other)).join(", ");
        let step = self.step(runtime, worker);
        (step.outcome, step.waited_for) = (StepOutcome::Waiting, Some(format!("its turn after {ahead}")));
    }

    /// Notes the statement that a worker is at, if it is at one.
    pub(super) fn statement(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId) {
        let (experiment, program) = (runtime.experiment(), runtime.program(worker));
        let (handler, step) = (&runtime.workers[worker].handler, self.step(runtime, worker));
        step.span = handler.instruction(program).and_then(|instruction| instruction.span);
        let call = || Some(handler.describe_call(program, runtime.request(worker).endpoint.as_ref()?));
        let Some(sql) = handler.statement_text(program, experiment.scenario.dialect).or_else(call) else {
            return;
        };
        let database = handler.database();
        step.sql = sql;
        if database > 0 {
            step.sql = format!("[{}] {}", experiment.scenario.databases[database].name, step.sql);
        }
        step.dependencies.database =
            experiment.scenario.databases[database].follows.map_or(database, |(primary, _)| primary);
    }

    pub(super) fn matched(&mut self, table: TableId, id: RowId, row: &[Value]) {
        self.matched.insert((table, id, row.to_vec()));
    }

    pub(super) fn wrote(&mut self, change: &RowChange) {
        let RowChange { table, id, old, new, is_stale } = *change;
        self.changed.push(Change {
            table,
            id,
            old: old.map(<[_]>::to_vec),
            new: new.map(<[_]>::to_vec),
            is_stale,
        });
    }

    /// Moves what the running statement has read and written into its step.
    fn collect(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId) {
        let step = &mut self.steps[self.focus];
        let database = step.dependencies.database;
        let tables = &runtime.experiment().settings(database).catalog.tables;
        let touch = |table: TableId, id, values: Vec<Value>| Touch {
            table,
            id,
            name: tables[table].describe_row(&values),
            values,
        };
        for (table, id, mut row) in self.matched.drain(..) {
            row.truncate(tables[table].columns.len());
            step.dependencies.reads.push(touch(table, id, row));
        }
        for change in self.changed.drain(..) {
            step.changes.push(change.describe(&tables[change.table]));
            step.damage.extend(change.is_stale.then(|| LOST_UPDATE.to_owned()));
            let undecided = self.undecided.entry((*runtime.workers[worker].label, database)).or_default();
            undecided.push((self.focus, step.dependencies.writes.len()));
            let is_delete = change.new.is_none();
            let row = touch(change.table, change.id, change.new.or(change.old).unwrap_or_default());
            step.dependencies.writes.push(Write { row, is_delete, committed_at: None });
        }
    }

    fn stopped(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId) {
        self.focus(runtime, worker);
        self.matched.clear();
        self.collect(runtime, worker);
        let Some((resource, connection)) = runtime.awaited(worker).zip(runtime.connection(worker)) else {
            return self.finish(StepOutcome::Partial);
        };
        let blockers = runtime.backend.blockers(connection).into_iter().map(|session| {
            let owner = runtime.owner(Connection { session, ..connection });
            owner.map_or_else(|| "a prepared transaction".to_owned(), |owner| runtime.name_of(owner))
        });
        let blockers = blockers.unique().pad_using(1, |_| "another transaction".to_owned()).join(", ");
        let step = &mut self.steps[self.focus];
        let wait = format!("{blockers}, on {resource}");
        step.outcome = StepOutcome::Waiting;
        step.waited_for = Some(match step.waited_for.take() {
            Some(earlier) if earlier.ends_with(&wait) => earlier,
            Some(earlier) => format!("{earlier}; then for {wait}"),
            None => wait,
        });
    }

    fn finish(&mut self, outcome: StepOutcome) {
        let now = self.steps.len() - 1;
        let step = &mut self.steps[self.focus];
        (step.outcome, step.waited_until) = (outcome, Some(now).filter(|&now| now != self.focus));
    }

    fn answered(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId, answer: Answer) {
        let (result, has_committed) = (answer.result, answer.aftermath.has_published);
        let in_transaction = answer.aftermath.transaction.changes.is_some();
        let command = runtime.command(worker).expect("the worker is at the statement");
        self.focus(runtime, worker);
        if result.is_err() && !has_committed {
            self.changed.clear();
        }
        self.collect(runtime, worker);
        self.finish(result.map_or_else(|error| StepOutcome::Failed(error.condition()), |_| StepOutcome::Ok));
        let (now, step) = (self.steps.len() - 1, &mut self.steps[self.focus]);
        step.reason = result.err().map(SqlError::to_string);
        if let Ok(response) = result {
            let as_sent = |value: &Value| value.as_sent_by(runtime.experiment().scenario.dialect);
            let planned =
                command.plan().into_iter().flat_map(|plan| &plan.columns).map(|column| &column.name);
            step.columns = planned.chain(&response.columns).cloned().collect();
            step.rows = (!step.columns.is_empty()).then(|| {
                let rows = response.reply.values.chunks(step.columns.len());
                rows.map(|row| row.iter().map(as_sent).collect()).collect()
            });
            let is_write = match command {
                Command::Opaque(opaque) => opaque.statement.starts(WRITES),
                Command::Application => {
                    starts(&lex(&step.sql, runtime.experiment().scenario.dialect), WRITES)
                }
                _ => false,
            };
            step.count = is_write.then_some(response.reply.count);
        }
        if let (Ok(reply), Some(plan)) = (result.map(|response| &response.reply), command.plan()) {
            step.count = matches!(plan.root, Query::Insert(_) | Query::Modify(_)).then_some(reply.count);
            let found = |table| step.dependencies.reads.iter().any(|read| read.table == table);
            step.dependencies.searched = plan
                .scans()
                .filter(|scan| !(scan.access.is_single_row() && found(scan.table)))
                .map(|scan| scan.table)
                .collect();
        }
        if !in_transaction || matches!(command, Command::Control(Control::Begin { .. })) {
            let lasts = has_committed
                || matches!((command, result), (Command::TwoPhase(TwoPhase::Prepare, _), Ok(_)));
            let key = (*runtime.workers[worker].label, step.dependencies.database);
            for (place, write) in self.undecided.remove(&key).into_iter().flatten().filter(|_| lasts) {
                self.steps[place].dependencies.writes[write].committed_at = Some(now);
            }
        }
    }

    /// Without an `ending`, the request begins again.
    fn ended(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId, ending: Option<&Ending>) {
        let label = *runtime.workers[worker].label;
        self.attempts.remove(&label);
        self.undecided.retain(|&(owner, _), _| owner != label);
        let body = runtime.workers[worker]
            .handler
            .announcement(runtime.program(worker))
            .filter(|body| !body.is_empty());
        let body = body.map(|body| format!(" {body}")).unwrap_or_default();
        let step = self.step(runtime, worker);
        step.ending = Some(match ending {
            None => "retries".to_owned(),
            Some(Ending::Crashed) => "crashed".to_owned(),
            Some(Ending::Ok(Value::Null)) => "ok".to_owned(),
            Some(Ending::Ok(value)) => format!("ok: {value}{body}"),
            Some(Ending::Rejected(reason)) => format!("rejected: {reason}{body}"),
            Some(Ending::Retry(_)) => "failed: out of retries".to_owned(),
            Some(Ending::Stuck) => STUCK.to_owned(),
            Some(Ending::Failed(failure)) => {
                step.damage.push(failure.error.condition().to_string());
                format!("failed: {}", failure.error.condition())
            }
        });
    }

    /// Notes which invariants the step in focus has broken.
    pub(super) fn judged(&mut self, runtime: &mut Runtime<impl Backend>, now: i64, standing: &[Finding]) {
        for Finding { violation, .. } in standing {
            if !self.steps.iter().any(|step| step.damage.contains(violation)) {
                self.steps[self.focus].damage.push(violation.clone());
            }
        }
        let broken = runtime.backend.violated(When::End, Moment { ledger: &runtime.ledger, now });
        let broken = broken.into_iter().map(|name| {
            let place = self.broken_at.get(&name).copied().unwrap_or(Some(self.focus));
            (name, place)
        });
        self.broken_at = broken.collect();
    }
}

impl Change {
    fn describe(&self, table: &Table) -> String {
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => {
                let columns =
                    table.columns.iter().zip(old.iter().zip(new)).filter(|(_, (old, new))| old != new);
                let changes =
                    columns.map(|(column, (old, new))| format!("{} {old} → {new}", column.name)).join(", ");
                format!(
                    "{}: {}",
                    table.describe_row(old),
                    if changes.is_empty() { "no change" } else { &changes }
                )
            }
            (Some(old), None) => format!("{}: deleted", table.describe_row(old)),
            (None, new) => format!("new row of {}: ({})", table.name, new.iter().flatten().join(", ")),
        }
    }
}
