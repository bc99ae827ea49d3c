//! How a statement's result becomes a script's variables.

use super::lineage::SmallSet;
use super::program::{Address, Assign, Form, ROWS};
use super::{Interpreter, Program, Response};
use crate::model::{Reply, TransactionStatus};
use crate::plan::{Command, OpaqueCommand};
use crate::script::Sql;
use crate::sql::expr::VariableId;
use crate::sql::{SqlError, Value};

impl Interpreter {
    /// Takes the result of its statement, and what has become of its transaction there.
    #[inline]
    pub fn answer(
        &mut self,
        program: &Program,
        result: Result<&mut Response, SqlError>,
        standing: TransactionStatus,
    ) {
        let (database, statement) = self.statement(program).expect("the worker asked for a statement");
        self.open = self.open & !(1 << database) | u64::from(standing.changes.is_some()) << database;
        let two_phase =
            if let (Sql::TwoPhase(step, _), Ok(_)) = (&statement.sql, &result) { Some(*step) } else { None };
        match (result, &statement.forms[database]) {
            (result, _)
                if self.ending.is_some()
                    && let Some(batch) = &mut self.batch =>
            {
                batch.closed(result.map(drop))
            }
            (Err(error), _) => self.raise(program, error),
            (Ok(response), Some(form)) if self.ending.is_none() => {
                match self.take_response(program, statement.is_loop, form, response) {
                    Ok(()) => self.address += 1,
                    Err(error) => self.raise(program, error),
                }
            }
            (Ok(_), _) => {}
        }
        match two_phase {
            Some(step) => self.reads.settle_prepared(database, step),
            None => self.reads.settle(database, standing),
        }
    }

    #[cold]
    fn bind_by_name(
        &mut self,
        program: &Program,
        command: &OpaqueCommand,
        is_loop: bool,
        response: &Response,
    ) {
        let assign = |(name, variable): &(String, VariableId)| {
            let column = response.columns.iter().position(|column| column.to_lowercase() == *name)?;
            Some(Assign { column, variable: *variable, from: SmallSet::default() })
        };
        let assigns: Vec<Assign> = command.outputs.iter().filter_map(assign).collect();
        if is_loop {
            self.enter_loop(program, &assigns, &response.reply, response.columns.len().max(1));
        }
        self.bind_first_row(&assigns, &response.reply);
    }

    #[inline]
    fn bind_first_row(&mut self, assigns: &[Assign], reply: &Reply) {
        self.variables[ROWS] = Value::Int(reply.count as i64);
        for assign in assigns {
            self.variables[assign.variable] = reply.values.get(assign.column).cloned().unwrap_or_default();
        }
    }

    #[inline]
    fn take_response(
        &mut self,
        program: &Program,
        is_loop: bool,
        form: &Form,
        response: &Response,
    ) -> Result<(), SqlError> {
        if let Command::Opaque(command) = &form.command {
            self.bind_by_name(program, command, is_loop, response);
        }
        let (Some(plan), Response { reply, sightings, .. }) = (form.command.plan(), response) else {
            return Ok(());
        };
        if is_loop {
            self.enter_loop(program, &form.assigns, reply, plan.columns.len());
        }
        self.bind_first_row(&form.assigns, reply);
        let (at, reads) = self.position(program);
        reads.answered(at, at.address + 1, form.assigns.iter().map(|assign| assign.variable).chain([ROWS]));
        match &form.tracking.reads[..] {
            [] => Ok(()),
            watches if is_loop => {
                reads.absorb_loop(at, watches, sightings, reply.values.len() / plan.columns.len())
            }
            watches => reads.absorb(at, watches, sightings),
        }
    }

    /// Tells the lost-update rule a result that it could not compute again.
    pub(super) fn answered(
        &mut self,
        program: &Program,
        next: Address,
        set: impl IntoIterator<Item = VariableId>,
    ) {
        let (at, reads) = self.position(program);
        reads.answered(at, next, set);
    }
}
