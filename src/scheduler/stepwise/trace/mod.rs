//! Writes the runtime's events down as a timeline.

mod statement;
mod undecided;

use std::collections::BTreeMap;

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use crate::analysis::{
    self, Diagnosis, Finding, LOST_UPDATE, STUCK, Step, StepKind, StepOutcome, Symptom, Touch, Write,
};
use crate::backend::{Backend, Connection, Moment};
use crate::experiment::Experiment;
use crate::handler::Ending;
use crate::model::{RowChange, RowId};
use crate::plan::{Command, Query};
use crate::runtime::{Answer, Event, Fault, Label, Message, Runtime, State, WorkerId};
use crate::schema::{Table, TableId};
use crate::script::lexer::{lex, starts};
use crate::script::{Control, TwoPhase};
use crate::sql::{Condition, SqlError, Value};
use undecided::{Undecided, WriteId};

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
    undecided: Undecided,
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
    pub fn diagnose(mut self, experiment: &Experiment, findings: &[Finding]) -> (Vec<Step>, Diagnosis) {
        let symptoms = findings.iter().map(|finding| {
            let invariant =
                experiment.invariants.all.iter().find(|invariant| invariant.name == finding.violation);
            Symptom {
                finding,
                claim: invariant
                    .map(|invariant| invariant.query_of(&invariant.plan, experiment.scenario.dialect)),
                turned_at: self.broken_at.get(&finding.violation).copied().flatten(),
            }
        });
        if experiment.strategy.allows(LOST_UPDATE) {
            analysis::guess_stale_writes(&mut self.steps);
        }
        let diagnosis = analysis::diagnose(&mut self.steps, &symptoms.collect_vec());
        (self.steps, diagnosis)
    }

    pub(super) fn observe(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId, event: &Event) {
        let experiment = runtime.experiment();
        let literal = |value: &Value| value.literal(experiment.scenario.dialect);
        let text = match *event {
            Event::Executing => return self.focus(runtime, worker),
            Event::Stopped => return self.stopped(runtime, worker),
            Event::Answered(answer) => return self.answered(runtime, worker, answer),
            Event::Retried(ending) => return self.ended(runtime, worker, ending, true),
            Event::Ended(ending) => return self.ended(runtime, worker, ending, false),
            Event::Slept(length) => return self.note(runtime, worker, format!("SLEEP {length}")),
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
        self.steps[self.focus].dependencies.kind = StepKind::Event;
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
        self.steps[self.focus].dependencies.kind = StepKind::Event;
    }

    pub(super) fn lost(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId) {
        self.note(runtime, worker, "the message is lost");
        self.steps[self.focus].dependencies.kind = StepKind::Loss;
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
        let (sql, database) =
            (handler.statement_text(program, experiment.scenario.dialect), handler.database());
        match &sql {
            Some(sql) => statement::note_text(&mut step.dependencies, &lex(sql, experiment.scenario.dialect)),
            None if program.goes_to_application() => step.dependencies.kind = StepKind::Event,
            None => {}
        }
        let Some(sql) = sql.or_else(call) else { return };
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
        let (made_at, step) = (self.steps.len() - 1, &mut self.steps[self.focus]);
        let database = step.dependencies.database;
        let tables = &runtime.experiment().settings(database).catalog.tables;
        let touch = |table: TableId, id, values: Vec<Value>| Touch {
            database,
            table,
            id,
            table_name: tables[table].name.clone(),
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
            let session = (*runtime.workers[worker].label, database);
            self.undecided.add(session, (self.focus, step.dependencies.writes.len()));
            let Change { table, id, old, new, is_stale } = change;
            let is_delete = new.is_none();
            let row = touch(table, id, new.or_else(|| old.clone()).unwrap_or_default());
            step.dependencies.targets.push(row.table_name.to_lowercase());
            step.dependencies.targets.dedup();
            let write = Write { row, old, is_delete, is_stale, made_at, committed_at: None, undone_at: None };
            step.dependencies.writes.push(write);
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
        let command = runtime.command(worker).expect("the worker is at the statement");
        self.focus(runtime, worker);
        if result.is_err() && !has_committed {
            self.changed.clear();
        }
        self.collect(runtime, worker);
        self.finish(result.map_or_else(|error| StepOutcome::Failed(error.condition()), |_| StepOutcome::Ok));
        let step = &mut self.steps[self.focus];
        if step.outcome == StepOutcome::Failed(Condition::ConnectionFailure) {
            step.dependencies.kind = StepKind::Loss;
        }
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
            let tables = &runtime.experiment().settings(step.dependencies.database).catalog.tables;
            statement::note_plan(
                &mut step.dependencies,
                plan,
                tables,
                &runtime.workers[worker].handler,
                runtime.program(worker),
            );
        }
        self.follow_transaction(runtime, worker, command, answer);
    }

    fn follow_transaction(
        &mut self,
        runtime: &Runtime<impl Backend>,
        worker: WorkerId,
        command: &Command,
        answer: Answer,
    ) {
        let (this, database) = (&runtime.workers[worker], self.steps[self.focus].dependencies.database);
        let (session, has_committed) = ((*this.label, database), answer.aftermath.has_published);
        let (writes, are_committed) = match answer.result.ok().map(|_| command) {
            Some(Command::Control(Control::Savepoint(name))) => return self.undecided.save(session, name),
            Some(Command::Control(Control::RollbackTo(name))) => {
                (self.undecided.take_since(session, name), false)
            }
            Some(Command::TwoPhase(phase, name)) => {
                let name = statement::value_of(&this.handler, name);
                if matches!(phase, TwoPhase::Prepare) {
                    return self.undecided.prepare(session, &name);
                }
                (self.undecided.take_prepared(database, &name), matches!(phase, TwoPhase::Commit))
            }
            // MySQL's `BEGIN` commits what came before.
            Some(Command::Control(Control::Begin { .. })) if has_committed => {
                (self.undecided.take(session), true)
            }
            _ if answer.aftermath.transaction.changes.is_none() => {
                (self.undecided.take(session), has_committed)
            }
            _ => return,
        };
        self.decide(writes, are_committed);
    }

    fn decide(&mut self, writes: Vec<WriteId>, are_committed: bool) {
        let now = Some(self.steps.len() - 1);
        for (place, write) in writes {
            let write = &mut self.steps[place].dependencies.writes[write];
            *if are_committed { &mut write.committed_at } else { &mut write.undone_at } = now;
        }
    }

    fn ended(&mut self, runtime: &Runtime<impl Backend>, worker: WorkerId, ending: &Ending, retries: bool) {
        let label = *runtime.workers[worker].label;
        let attempt = self.attempts.remove(&label);
        let abandoned = self.undecided.take_all_of(label);
        self.decide(abandoned, false);
        let body = runtime.workers[worker]
            .handler
            .announcement(runtime.program(worker))
            .filter(|body| !body.is_empty());
        let body = body.map(|body| format!(" {body}")).unwrap_or_default();
        let step = self.step(runtime, worker);
        if *ending == Ending::Crashed {
            step.dependencies.kind = StepKind::Loss;
        }
        step.ending = Some(match ending {
            _ if retries => "retries".to_owned(),
            Ending::Crashed => "crashed".to_owned(),
            Ending::Ok(Value::Null) => "ok".to_owned(),
            Ending::Ok(value) => format!("ok: {value}{body}"),
            Ending::Rejected(reason) => format!("rejected: {reason}{body}"),
            Ending::Retry(_) => "failed: out of retries".to_owned(),
            Ending::Stuck => STUCK.to_owned(),
            Ending::Failed(failure) => format!("failed: {}", failure.error.condition()),
        });
        if let (Ending::Failed(failure), false) = (ending, retries) {
            let condition = failure.error.condition();
            let raised_it = |step: &Step| {
                Some(step.dependencies.attempt) == attempt && step.outcome == StepOutcome::Failed(condition)
            };
            let place = self.steps.iter().rposition(raised_it).unwrap_or(self.focus);
            self.steps[place].damage.push(condition.to_string());
        }
    }

    /// Notes which invariants the step in focus has broken.
    pub(super) fn judged(&mut self, runtime: &mut Runtime<impl Backend>, now: i64, standing: &[Finding]) {
        for Finding { violation, .. } in standing {
            if !self.steps.iter().any(|step| step.damage.contains(violation)) {
                self.steps[self.focus].damage.push(violation.clone());
            }
        }
        let broken = runtime.backend.violated_if_ended(Moment { ledger: &runtime.ledger, now });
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
