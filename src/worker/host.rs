//! Runs a worker's statement on the model, and answers what the model asks along the way.

use triomphe::Arc;

use super::lineage::{Reads, Tracking};
use super::program::Program;
use super::{Outside, Worker, outside};
use crate::model::{Cells, Database, Host, Reply, RowChange, RowId, SessionId, Status, Update};
use crate::plan::Slot;
use crate::schema::TableId;
use crate::sql::expr::Special;
use crate::sql::{Row, SqlError, Value};

/// What a statement produced, on its way to the worker.
#[derive(Clone, Debug, Default, Hash)]
pub struct Scratch {
    pub reply: Reply,
    pub(super) reads: Reads,
}

impl Worker {
    /// Starts the statement that the worker asked for, or goes on with it.
    #[inline]
    pub fn execute(
        &mut self,
        program: &Program,
        database: &mut Database,
        session: SessionId,
        outside: &mut impl Outside,
        scratch: &mut Scratch,
    ) -> Result<Status, SqlError> {
        let (id, statement) = self.statement(program).expect("the worker asked for a statement");
        let form = statement.forms[id].as_ref().expect("the statement fits its database");
        let plan = form.command.plan();
        let resumes = self.stopped_reads.is_some();
        match self.stopped_reads.take() {
            Some(reads) => scratch.reads = *reads,
            None => scratch.reads.clear(),
        }
        let mut host = WorkerHost {
            outside,
            database: id,
            tracking: &form.tracking,
            earlier: &mut self.reads,
            fresh: &mut scratch.reads,
            counts: program.counts_lost_updates,
            first_row_only: plan.filter(|_| !statement.is_loop).map_or(&[], |plan| &plan.result_slots),
            seen: 0,
            prepared: plan.filter(|plan| !plan.externals.is_empty()).map(|_| prepared_rows(database)),
        };
        let status = database.execute(session, &form.command, &self.variables, &mut host, &mut scratch.reply);
        if resumes {
            scratch.reads.drop_repeats();
        }
        if matches!(status, Ok(Status::Waits | Status::Paused)) && !scratch.reads.is_empty() {
            self.stopped_reads = Some(Box::new(std::mem::take(&mut scratch.reads)));
        }
        status
    }
}

pub fn prepared_rows(database: &Database) -> Arc<Vec<Row>> {
    Arc::new(database.prepared().map(|name| Row::from_iter([name.clone()])).collect())
}

struct WorkerHost<'a, O> {
    outside: &'a mut O,
    database: usize,
    tracking: &'a Tracking,
    earlier: &'a mut Reads,
    fresh: &'a mut Reads,
    counts: bool,
    /// The slots of which only the first row reaches a variable, and which of them have had it.
    first_row_only: &'a [Slot],
    seen: u64,
    prepared: Option<Arc<Vec<Row>>>,
}

impl<O: Outside> Host for WorkerHost<'_, O> {
    fn now(&self) -> i64 {
        self.outside.now()
    }

    fn draw(&mut self, function: Special, arguments: &[Value]) -> Result<Value, SqlError> {
        outside::call(self.outside, function, arguments)
    }

    fn is_stepwise(&self) -> bool {
        self.outside.is_stepwise()
    }

    fn matched(&mut self, table: TableId, id: RowId, row: &[Value]) {
        self.outside.matched(table, id, row);
    }

    fn pauses(&mut self) -> bool {
        self.outside.pauses()
    }

    fn external(&mut self, _: usize) -> Arc<Vec<Row>> {
        self.prepared.clone().unwrap_or_default()
    }

    fn read(&mut self, slot: Slot, id: RowId, row: &[Value]) {
        if let Some(place) = self.first_row_only.iter().position(|&other| other == slot) {
            let bit = 1 << place.min(63);
            if self.seen & bit != 0 {
                return;
            }
            self.seen |= bit;
        }
        for watch in self.tracking.reads.iter().filter(|watch| watch.slot == slot) {
            self.fresh.note(watch, id, row);
        }
    }

    fn updating(&mut self, update: &Update, new: &mut Cells) -> i64 {
        let site = self.tracking.writes.iter().find(|site| site.slot == update.slot);
        site.map_or(0, |site| self.earlier.update(self.fresh, site, self.database, update, new, self.counts))
    }

    fn wrote(&mut self, change: &RowChange) {
        self.outside.wrote(change);
    }
}

/// The host of a statement that no worker runs: the setup's, or an invariant's.
pub struct Plain<'a, O> {
    pub outside: O,
    pub externals: &'a [Arc<Vec<Row>>],
}

impl<O: Outside> Host for Plain<'_, O> {
    fn now(&self) -> i64 {
        self.outside.now()
    }

    fn draw(&mut self, function: Special, arguments: &[Value]) -> Result<Value, SqlError> {
        outside::call(&mut self.outside, function, arguments)
    }

    fn external(&mut self, table: usize) -> Arc<Vec<Row>> {
        self.externals[table].clone()
    }
}
