//! Binds a script's SQL statements in each database that they may go to, and makes variables of their columns.

use itertools::Itertools;

use super::expression::variables_of;
use super::script::{Compiler, Result};
use super::variables::Meaning;
use crate::handler::lineage::Tracking;
use crate::handler::program::{Assign, Form, Op, Statement};
use crate::plan::{Binder, Command, External, OpaqueCommand, Plan};
use crate::script::Sql;
use crate::source::Diagnostic;

const LOOP_VARIABLE: Meaning = Meaning::Guarded("loop's variable");

impl Compiler<'_, '_> {
    /// Emits a statement, and returns the names of the variables that it sets.
    pub(super) fn sql(&mut self, sql: &Sql, is_loop: bool) -> Result<Vec<String>> {
        let catalogs = self.context.catalogs;
        let reachable = if self.last_used.is_some() { catalogs } else { &catalogs[..1] };
        let mut commands =
            (0..reachable.len()).map(|database| self.command(sql, database, is_loop)).collect_vec();
        if commands.iter().all(Result::is_err) {
            return Err(commands.swap_remove(self.last_used.unwrap_or(0)).expect_err("all are errors"));
        }
        let form = |command| Form { command, assigns: Vec::new(), tracking: Tracking::default() };
        let forms = commands.into_iter().map(|command| command.ok().map(form)).collect_vec();
        let plans = forms.iter().flatten().filter_map(|form| form.command.plan());
        let mut names = plans.map(column_names).max_by_key(Vec::len).unwrap_or_default();
        if let Sql::Data(query) = sql {
            if is_loop && names.is_empty() {
                return Err(
                    Diagnostic::new("`FOR EACH` needs a statement that returns rows").help("add `RETURNING`")
                );
            }
            let taken = self.variables.take_columns(
                &names,
                query,
                if is_loop { &LOOP_VARIABLE } else { &Meaning::Ordinary },
            );
            names = names
                .into_iter()
                .zip(taken)
                .filter_map(|(name, is_taken)| is_taken.then_some(name))
                .collect();
        }
        let address =
            self.emit(Op::Sql(Box::new(Statement { sql: sql.clone(), forms, is_loop, rides_along: false })));
        if let Some((_, Form { command: Command::Opaque(command), .. })) = self.code[address].forms().next() {
            self.variables.take_opaque(address, command);
        }
        self.columns.push((address, names.clone()));
        Ok(names)
    }

    fn command(&mut self, sql: &Sql, database: usize, is_loop: bool) -> Result<Command> {
        let (catalog, optimizer) = (self.context.catalogs[database], self.context.optimizers.get(database));
        Ok(match sql {
            Sql::Control(control) => Command::Control(control.clone()),
            Sql::TwoPhase(step, name) => Command::TwoPhase(*step, self.local(name)?),
            Sql::LockTables { tables, nowait } => {
                let tables = tables.iter().map(|(name, lock)| Ok((catalog.table(name)?, *lock)));
                Command::lock_tables(tables.collect::<Result<_>>()?, *nowait, catalog)
            }
            Sql::Opaque(statement) => {
                let inputs = statement.variables().into_iter().map(|name| self.variables.resolve(&name));
                Command::Opaque(OpaqueCommand::new(statement.clone(), inputs.try_collect()?).into())
            }
            Sql::Data(statement) => {
                let externals = External::of_scripts();
                Command::Data(
                    Binder::new(catalog, &externals, &mut |name| self.variables.resolve(name))
                        .optimized(optimizer, is_loop)
                        .plan_statement(statement)?,
                )
            }
        })
    }

    pub(super) fn assign_columns(&mut self) {
        for (address, names) in &self.columns {
            let Op::Sql(statement) = &mut self.code[*address].op else { continue };
            for Form { command, assigns, .. } in statement.forms.iter_mut().flatten() {
                if let Command::Opaque(opaque) = command {
                    **opaque = self.variables.finished_opaque(*address);
                }
                let Some(plan) = command.plan() else { continue };
                for (column, name) in
                    column_names(plan).iter().enumerate().filter(|(_, name)| names.contains(name))
                {
                    let Some(variable) = self.variables.slots.get_index_of(name) else { continue };
                    let from = plan.root.outputs().get(column).map(|output| variables_of(plan, output));
                    assigns.push(Assign { column, variable, from: from.unwrap_or_default() });
                }
            }
        }
    }
}

fn column_names(plan: &Plan) -> Vec<String> {
    plan.columns.iter().map(|column| column.name.to_lowercase()).collect()
}
