//! Runs a statement of which little is known, and finds out what it has done to the session.

use super::{Session, State};
use crate::handler::{Interpreter, Response};
use crate::plan::OpaqueCommand;
use crate::server::sql::Prepared;
use crate::server::{Answer, Kind, Result};
use crate::sql::Value;

impl Session<'_> {
    pub(super) fn opaque(
        &mut self,
        prepared: &Prepared,
        command: &OpaqueCommand,
        handler: &Interpreter,
        values: &[Value],
    ) -> Result<Response> {
        let (text, bound) = prepared.template.fill(values, self.sandbox.kind(), true);
        if self.sandbox.kind() == Kind::Mysql && command.statement.starts("LOCK") {
            return self.lock_mysql_tables(&text).map(|()| Response::default());
        }
        self.is_marked |= prepared.marks_session;
        self.is_altered |= prepared.alters_session;
        let answer = self.connection.query(&text, &bound);
        // Any statement can write, through a function, and a trigger's rows are in no count.
        self.has_written |= answer.is_ok();
        // A definition or a procedure can begin or end a transaction, and on SQLite so can a trigger's error.
        let is_unsure =
            !prepared.template.takes_values() || answer.is_err() && self.sandbox.kind() == Kind::Sqlite;
        let is_open = if is_unsure { self.connection.is_in_transaction()? } else { None };
        if is_open == Some(true) && self.state == State::Idle {
            self.state = State::Open;
        } else if is_open == Some(false) && answer.is_err() && prepared.template.takes_values() {
            self.ended_without_commit();
        } else if is_open == Some(false) || self.state == State::Idle {
            self.committed();
        }
        let Answer { columns, rows, count } = answer?;
        self.count_named_locks(prepared, &rows);
        command.check_result(&columns, &rows, handler.variables())?;
        let mut response = Response { columns: columns.to_vec(), ..Response::default() };
        (response.reply.count, response.reply.values) = (count, rows.into_iter().flatten().collect());
        Ok(response)
    }
}
