//! Runs a worker's statement on the model, and answers what the model asks along the way.

use triomphe::Arc;

use super::lineage::{Reads, Tracking};
use super::program::Program;
use super::{Environment, Interpreter, environment};
use crate::model::{Cells, Database, Host, Reply, RowChange, RowId, SessionId, Status, Update};
use crate::plan::Slot;
use crate::schema::TableId;
use crate::sql::expr::Special;
use crate::sql::{Row, SqlError, Value};

/// What a statement produced, on its way to the worker.
#[derive(Clone, Debug, Default, Hash)]
pub struct Response {
    pub reply: Reply,
    pub reads: Reads,
    /// The names that a server gave the columns of an opaque statement.
    pub columns: Vec<String>,
}

impl Interpreter {
    /// Starts the statement that the worker asked for, or goes on with it.
    #[inline]
    pub fn execute(
        &mut self,
        program: &Program,
        database: &mut Database,
        session: SessionId,
        environment: &mut impl Environment,
        response: &mut Response,
    ) -> Result<Status, SqlError> {
        let (id, statement) = self.statement(program).expect("the worker asked for a statement");
        let form = statement.forms[id].as_ref().expect("the statement fits its database");
        let plan = form.command.plan();
        response.reads.clear();
        let mut host = WorkerHost {
            environment,
            database: id,
            tracking: &form.tracking,
            earlier: &mut self.reads,
            fresh: &mut response.reads,
            counts: program.counts_lost_updates,
            is_loop: statement.is_loop,
            is_listening: true,
            prepared: plan.filter(|plan| !plan.externals.is_empty()).map(|_| prepared_rows(database)),
        };
        *response.reply.rows_examined = *self.rows_examined;
        let status =
            database.execute(session, &form.command, &self.variables, &mut host, &mut response.reply);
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
    database: usize,
    tracking: &'a Tracking,
    earlier: &'a mut Reads,
    fresh: &'a mut Reads,
    counts: bool,
    is_loop: bool,
    /// Outside a loop, only the first row reaches a variable.
    is_listening: bool,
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

    fn pauses(&mut self) -> bool {
        self.environment.pauses()
    }

    fn external(&mut self, _: usize) -> Arc<Vec<Row>> {
        self.prepared.clone().unwrap_or_default()
    }

    fn read(&mut self, slot: Slot, id: RowId, row: &[Value]) {
        if self.is_listening {
            self.fresh.note(&self.tracking.reads, slot, id, row);
        }
    }

    fn returned(&mut self) {
        self.is_listening = self.is_loop;
    }

    fn tracks(&self, slot: Slot) -> bool {
        self.tracking.writes.iter().any(|site| site.slot == slot)
    }

    fn updating(&mut self, update: &Update, new: &mut Cells) -> i64 {
        let Some(site) = self.tracking.writes.iter().find(|site| site.slot == update.slot) else { return 0 };
        let mut inline = Reads::default();
        for read in update.from {
            inline.note(&self.tracking.inline_reads, read.slot, read.id, &read.row);
        }
        self.earlier.update(&inline, site, self.database, update, new, self.counts)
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
