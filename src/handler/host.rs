//! Runs a worker's statement on the model, and answers what the model asks along the way.

use smallvec::SmallVec;
use triomphe::Arc;

use super::lineage::{OwnWrite, Position, Reads, Sighting, SmallSet, Tracking, Write, Writer};
use super::program::Program;
use super::{Environment, Interpreter, environment};
use crate::fingerprint::Unhashed;
use crate::model::{Cells, Database, Host, Reply, RowChange, RowId, SessionId, Status, Update};
use crate::plan::Slot;
use crate::schema::TableId;
use crate::sql::expr::Special;
use crate::sql::{Row, SqlError, Value};

/// What a statement produced, on its way to the worker.
#[derive(Clone, Debug, Default, Hash)]
pub struct Response {
    pub reply: Reply,
    pub sightings: SmallVec<[Sighting; 1]>,
    /// The names that a server gave the columns of an opaque statement.
    pub columns: Vec<String>,
}

impl Interpreter {
    /// Starts the statement that the worker asked for, or goes on with it.
    #[inline]
    pub fn execute(
        &mut self,
        programs: &[Program],
        kind: usize,
        database: &mut Database,
        session: SessionId,
        environment: &mut impl Environment,
        response: &mut Response,
    ) -> Result<Status, SqlError> {
        let program = &programs[kind];
        let (id, statement) = self.statement(program).expect("the worker asked for a statement");
        let form = statement.forms[id].as_ref().expect("the statement fits its database");
        let plan = form.command.plan();
        if !response.sightings.is_empty() {
            response.sightings.clear();
        }
        *response.reply.rows_examined = *self.rows_examined;
        let (at, reads) = self.position(program);
        let mut host = WorkerHost {
            environment,
            programs,
            at,
            tracking: &form.tracking,
            reads,
            sightings: &mut response.sightings,
            is_loop: statement.is_loop,
            rows_returned: 0,
            prepared: plan.filter(|plan| !plan.externals.is_empty()).map(|_| prepared_rows(database)),
        };
        let status = database.execute(session, &form.command, at.variables, &mut host, &mut response.reply);
        // A statement that stops looks at its rows again, which is not the script's doing.
        if !matches!(status, Ok(Status::Waits | Status::Paused)) {
            *self.rows_examined = *response.reply.rows_examined;
        }
        status
    }
}

pub fn prepared_rows(database: &Database) -> Arc<Vec<Row>> {
    Arc::new(database.prepared().map(|name| Row::from_iter([name.clone()])).collect())
}

struct WorkerHost<'a, O> {
    environment: &'a mut O,
    programs: &'a [Program],
    at: Position<'a>,
    tracking: &'a Tracking,
    reads: &'a mut Reads,
    sightings: &'a mut SmallVec<[Sighting; 1]>,
    is_loop: bool,
    rows_returned: usize,
    prepared: Option<Arc<Vec<Row>>>,
}

impl<O: Environment> Host for WorkerHost<'_, O> {
    fn now(&self) -> i64 {
        self.environment.now()
    }

    fn draw(&mut self, function: Special, arguments: &[Value]) -> Result<Value, SqlError> {
        environment::call(self.environment, function, arguments)
    }

    fn is_stepwise(&self) -> bool {
        self.environment.is_stepwise()
    }

    fn matched(&mut self, table: TableId, id: RowId, row: &[Value]) {
        self.environment.matched(table, id, row);
    }

    fn pauses(&mut self, finished: Option<&[Value]>) -> bool {
        self.environment.pauses(finished)
    }

    fn external(&mut self, _: usize) -> Arc<Vec<Row>> {
        self.prepared.clone().unwrap_or_default()
    }

    fn read(&mut self, slot: Slot, id: RowId, row: &Row) {
        // Outside a loop, only the first row reaches a variable.
        if (self.is_loop || self.rows_returned == 0)
            && self.tracking.reads.iter().any(|watch| watch.slot == slot)
        {
            self.sightings.push(Sighting::new(slot, self.rows_returned, id, row.clone()));
        }
    }

    fn returned(&mut self) {
        self.rows_returned += 1;
    }

    fn tracks(&self, slot: Slot) -> bool {
        self.tracking.reads.iter().any(|watch| watch.slot == slot)
            || self.tracking.inline_reads.iter().any(|read| read.slot == slot)
            || self.tracking.insertions.iter().any(|(other, _)| *other == slot)
    }

    fn updating(&mut self, update: &Update, new: &mut Cells) -> i64 {
        let Some(site) = self.tracking.writes.iter().find(|site| site.slot == update.slot) else { return 0 };
        let (table, width) = (&site.table, site.table.width());
        let writer = Writer { programs: self.programs, at: self.at, now: self.environment.now() };
        let inline_reads = &self.tracking.inline_reads;
        let descents = self.reads.judge(&Write { writer, site, update, new, inline_reads });
        let is_stale = descents.iter().any(|(_, descent)| descent.is_stale());
        let lost = if !self.at.program.counts_lost_updates || descents.is_empty() {
            is_stale.into()
        } else {
            if new.len() == width {
                *new = (0..width + table.cells.len())
                    .map(|cell| new.get(cell).cloned().unwrap_or_default())
                    .collect();
            }
            for (column, descent) in &descents {
                table.descend(&mut new[width..], site.number, *column, descent.map(|read| &read[width..]));
            }
            if is_stale { table.lost_in(&new[width..]) - table.lost_in(&update.old[width..]) } else { 0 }
        };
        self.reads.updated(self.at, site, update, new, &descents);
        lost
    }

    fn inserted(&mut self, slot: Slot, id: RowId, row: &Row, place: usize) -> Option<Row> {
        let (_, table) = self.tracking.insertions.iter().find(|(other, _)| *other == slot)?;
        let replaces = self.tracking.writes.iter().any(|site| site.slot == slot && site.is_insertion);
        let predecessor = self.reads.predecessor(table, row).filter(|_| replaces).cloned();
        if predecessor.is_none() && self.at.has_risk_ahead() {
            let (table, database, stale) = (Unhashed(table.clone()), self.at.database, SmallSet::default());
            self.reads
                .wrote(self.at, OwnWrite { table, database, place, id, old: None, new: row.clone(), stale });
        }
        predecessor
    }

    fn deleted(&mut self, table: TableId, row: &Row) {
        if let Some((_, table)) = self.tracking.deletions.iter().find(|(other, _)| *other == table) {
            self.reads.deleted(table, row);
        }
    }

    fn wrote(&mut self, change: &RowChange) {
        self.environment.wrote(change);
    }
}

/// The host of a statement that no worker runs: the setup's, or an invariant's.
pub struct Plain<'a, O> {
    pub environment: O,
    pub externals: &'a [Arc<Vec<Row>>],
}

impl<O: Environment> Host for Plain<'_, O> {
    fn now(&self) -> i64 {
        self.environment.now()
    }

    fn draw(&mut self, function: Special, arguments: &[Value]) -> Result<Value, SqlError> {
        environment::call(&mut self.environment, function, arguments)
    }

    fn external(&mut self, table: usize) -> Arc<Vec<Row>> {
        self.externals[table].clone()
    }
}
