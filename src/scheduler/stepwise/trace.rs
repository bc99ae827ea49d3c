//! Writes down a world's steps as a timeline.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::{Label, State, World};
use crate::analysis::{Finding, LOST_UPDATE, STUCK, Sent, Step, Touch, Write};
use crate::handler::{Ending, Response};
use crate::model::{RowChange, RowId};
use crate::plan::{Command, Query};
use crate::scenario::When;
use crate::schema::{Table, TableId};
use crate::script::{Control, TwoPhase};
use crate::sql::{SqlError, Value};

#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub steps: Vec<Step>,
    /// Each actor's latest step, which may not have finished.
    latest: BTreeMap<Label, usize>,
    /// Each actor's attempt, as a number that no other has.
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
    pub fn new(world: &mut World) -> Self {
        let broken_at =
            world.broken(When::End).into_iter().map(|finding| (finding.violation, None)).collect();
        Self { broken_at, ..Self::default() }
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
            step.damage.extend((step.outcome == Step::WAITING).then(|| STUCK.to_owned()));
            step.damage.retain(|violation| findings.iter().any(|finding| finding.violation == *violation));
            step.damage = step.damage.drain(..).unique().collect();
        }
        self.steps
    }

    fn step(&mut self, world: &World, actor: usize) -> &mut Step {
        self.focus(world, actor);
        &mut self.steps[self.focus]
    }

    pub(super) fn focus(&mut self, world: &World, actor: usize) {
        self.focus = self.latest[&world.actors[actor].label];
    }

    /// Starts a new step. A waiting actor's is its timeout, and its statement keeps the earlier one.
    pub(super) fn open(&mut self, world: &World, actor: usize) {
        let label = *world.actors[actor].label;
        if !matches!(world.actors[actor].state, State::Waiting) {
            self.latest.insert(label, self.steps.len());
        }
        let mut step = Step { worker: world.name_of(label), outcome: "ok".to_owned(), ..Step::default() };
        step.dependencies.attempt = *self.attempts.entry(label).or_insert_with(|| {
            self.attempts_begun += 1;
            self.attempts_begun
        });
        self.steps.push(step);
    }

    pub(super) fn timed_out(&mut self) {
        if let Some(step) = self.steps.last_mut() {
            step.sql = "its wait runs out".to_owned();
        }
    }

    pub(super) fn replicated(&mut self, world: &World, replica: usize) {
        let worker = world.experiment().scenario.databases[replica].name.clone();
        self.focus = self.steps.len();
        self.steps.push(Step {
            worker,
            sql: "applies a commit".to_owned(),
            outcome: "ok".to_owned(),
            ..Step::default()
        });
    }

    pub(super) fn event(&mut self, world: &World, actor: usize, text: String) {
        let step = self.step(world, actor);
        (step.sql, step.sent) = (text, None);
        self.finish("ok");
    }

    pub(super) fn effect(&mut self, world: &World, actor: usize, name: &str, value: &Value) {
        let literal = |value: &Value| value.literal(world.experiment().scenario.dialect);
        let with = if value.is_null() { String::new() } else { format!(" WITH {}", literal(value)) };
        self.event(world, actor, format!("EFFECT {}{with}", literal(&name.into())));
    }

    pub(super) fn sent(&mut self, world: &World, actor: usize, message: Label) {
        let experiment = world.experiment();
        let names = &experiment.programs[message.kind].variables;
        let arguments =
            world.actors.iter().filter(|other| *other.label == message).flat_map(|other| &other.arguments);
        let arguments = arguments.map(|(variable, value)| {
            format!("{} = {}", names[*variable], value.literal(experiment.scenario.dialect))
        });
        self.event(world, actor, format!("SEND {}({})", world.name_of(message), arguments.format(", ")));
    }

    pub(super) fn queued(&mut self, world: &World, actor: usize) {
        let ahead = world
            .actors
            .iter()
            .filter(|other| other.turn.is_some())
            .map(|other| world.name_of(*other.label))
            .join(", ");
        let step = self.step(world, actor);
        (step.outcome, step.waited_for) = (Step::WAITING.to_owned(), Some(format!("its turn after {ahead}")));
    }

    /// Notes the statement that an actor is at, if it is at one.
    pub(super) fn statement(&mut self, world: &World, actor: usize) {
        let (experiment, this) = (world.experiment(), &world.actors[actor]);
        let program = &experiment.programs[this.kind];
        let (at, step) = (self.steps.len() - 1, self.step(world, actor));
        step.span = this.worker.instruction(program).and_then(|instruction| instruction.span);
        let Some((database, statement)) = this.worker.statement(program) else { return };
        let now = world.now() + this.clock_error;
        step.sent =
            Some(Sent { request: this.kind, database, worker: this.worker.at_its_statement(), now, at });
        let value = |name: &str| match program.variables.iter().rposition(|known| known == name) {
            Some(variable) => Some(this.worker.variables()[variable].clone()),
            None => program.constants.get(name).cloned(),
        };
        step.sql = statement.sql.filled_in(&value, experiment.scenario.dialect);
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
    fn collect(&mut self, world: &World, actor: usize) {
        let step = &mut self.steps[self.focus];
        let database = step.dependencies.database;
        let tables = &world.experiment().settings(database).catalog.tables;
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
            let undecided = self.undecided.entry((*world.actors[actor].label, database)).or_default();
            undecided.push((self.focus, step.dependencies.writes.len()));
            let is_delete = change.new.is_none();
            let row = touch(change.table, change.id, change.new.or(change.old).unwrap_or_default());
            step.dependencies.writes.push(Write { row, is_delete, committed_at: None });
        }
    }

    pub(super) fn stopped(&mut self, world: &World, actor: usize) {
        self.focus(world, actor);
        self.matched.clear();
        self.collect(world, actor);
        let this = &world.actors[actor];
        let Some(resource) = this.awaited(&world.cluster) else { return self.finish(Step::PARTIAL) };
        let blockers = this.connections.iter().flat_map(|(database, session)| {
            world.cluster.databases[database].blockers(session).into_iter().map(move |blocker| {
                let owner =
                    world.actors.iter().find(|other| other.connections.get(database) == Some(blocker));
                owner.map_or_else(|| "a prepared transaction".to_owned(), |owner| world.name_of(*owner.label))
            })
        });
        let step = &mut self.steps[self.focus];
        let wait = format!("{}, on {resource}", blockers.unique().join(", "));
        step.outcome = Step::WAITING.to_owned();
        step.waited_for = Some(match step.waited_for.take() {
            Some(earlier) if earlier.ends_with(&wait) => earlier,
            Some(earlier) => format!("{earlier}; then for {wait}"),
            None => wait,
        });
    }

    fn finish(&mut self, outcome: &str) {
        let now = self.steps.len() - 1;
        let step = &mut self.steps[self.focus];
        (step.outcome, step.waited_until) = (outcome.to_owned(), Some(now).filter(|&now| now != self.focus));
    }

    pub(super) fn answered(
        &mut self,
        world: &World,
        actor: usize,
        command: &Command,
        result: Result<&Response, &SqlError>,
        has_committed: bool,
        in_transaction: bool,
    ) {
        self.focus(world, actor);
        if result.is_err() && !has_committed {
            self.changed.clear();
        }
        self.collect(world, actor);
        self.finish(result.map_or_else(|error| error.condition().into(), |_| "ok"));
        let (now, step) = (self.steps.len() - 1, &mut self.steps[self.focus]);
        step.reason = result.err().map(SqlError::to_string);
        if let (Ok(Response { reply, .. }), Some(plan)) = (result, command.plan()) {
            let as_sent = |value: &Value| value.as_sent_by(world.experiment().scenario.dialect);
            step.columns = plan.columns.iter().map(|column| column.name.clone()).collect();
            step.rows = (!step.columns.is_empty()).then(|| {
                reply.values.chunks(step.columns.len()).map(|row| row.iter().map(as_sent).collect()).collect()
            });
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
            let key = (*world.actors[actor].label, step.dependencies.database);
            for (place, write) in self.undecided.remove(&key).into_iter().flatten().filter(|_| lasts) {
                self.steps[place].dependencies.writes[write].committed_at = Some(now);
            }
        }
    }

    pub(super) fn ended(&mut self, world: &World, actor: usize, ending: Option<&Ending>, retries: bool) {
        let label = *world.actors[actor].label;
        self.attempts.remove(&label);
        self.undecided.retain(|&(owner, _), _| owner != label);
        let step = self.step(world, actor);
        step.ending = Some(match ending {
            _ if retries => "retries".to_owned(),
            None => "crashed".to_owned(),
            Some(Ending::Ok(Value::Null)) => "ok".to_owned(),
            Some(Ending::Ok(value)) => format!("ok: {value}"),
            Some(Ending::Rejected(reason)) => format!("rejected: {reason}"),
            Some(Ending::Retry(_)) => "failed: out of retries".to_owned(),
            Some(Ending::Stuck) => STUCK.to_owned(),
            Some(Ending::Failed(failure)) => {
                step.damage.push(failure.error.condition().to_string());
                format!("failed: {}", failure.error.condition())
            }
        });
    }

    /// Notes which invariants the step in focus has broken.
    pub(super) fn judged(&mut self, world: &mut World, standing: &[Finding]) {
        for Finding { violation, .. } in standing {
            if !self.steps.iter().any(|step| step.damage.contains(violation)) {
                self.steps[self.focus].damage.push(violation.clone());
            }
        }
        let now = world.now();
        let broken = world
            .cluster
            .names_of_broken(When::End, now)
            .map(|name| (name.to_owned(), self.broken_at.get(name).copied().unwrap_or(Some(self.focus))));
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
