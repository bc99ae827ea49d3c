//! Adds the version column, makes every write raise it, and hides it from the user's own SQL.

use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast::{self, Assignment, AssignmentTarget, Expr, Ident, ObjectName, SelectItem, SetExpr};

use crate::plan::{QueryBlock, TableRef};
use crate::scenario::SetupStatement;
use crate::schema::{self, TableId};
use crate::script::{self, name_text, sql_text};
use crate::source::Snippet;
use crate::sql::{Dialect, traverse};
use crate::strategy::flow::{self, Flow};
use crate::strategy::subject::{Subject, needs_rows};
use crate::strategy::write::Verb;
use crate::strategy::{NotApplicable, inspect};

pub fn add_column(
    subject: &Subject,
    column: &str,
    tables: &[TableId],
) -> Result<Vec<SetupStatement>, NotApplicable> {
    let dialect = subject.dialect();
    let names = tables.iter().map(|&table| name_text(subject.table_name(table), dialect));
    let text =
        names.map(|name| format!("ALTER TABLE {name} ADD COLUMN {column} INT NOT NULL DEFAULT 0;")).join("");
    schema::parse_setup(&Snippet::detached(text), dialect).map_err(|error| subject.cannot_rewrite(&error))
}

/// Makes every write raise the version. `tables` have the column, and the `growing` tables can gain rows.
pub fn keep_up(
    subject: &mut Subject,
    column: &str,
    tables: &[TableId],
    growing: &[TableId],
) -> Result<(), NotApplicable> {
    let versions = Versions { subject, column, tables };
    versions.refuse_what_versions_change()?;
    let script = flow::edit(&subject.script, |_, mut statement| {
        statement.kind.data_mut().map_or(Ok(()), |data| versions.statement(data))?;
        Ok(vec![statement])
    })?;
    subject.script = script;
    let deletes = subject.writes().filter(|write| write.verb == Verb::Delete);
    for table in deletes.map(|write| write.target.table).collect_vec() {
        if tables.contains(&table) && growing.contains(&table) {
            let name = subject.table_name(table);
            subject.warn(format!(
                "deletes from `{name}`, and a row that is inserted again starts at version 0 again"
            ));
        }
    }
    Ok(())
}

struct Versions<'a> {
    subject: &'a Subject<'a>,
    column: &'a str,
    tables: &'a [TableId],
}

impl Versions<'_> {
    fn refuse_what_versions_change(&self) -> Result<(), NotApplicable> {
        let flow = Flow::new(&self.subject.script);
        let writes = |step| &self.subject.bindings.of(flow.kind(step)).writes;
        for step in flow.steps() {
            for write in writes(step).iter().filter(|write| self.tables.contains(&write.target.table)) {
                let name = self.subject.table_name(write.target.table);
                let refills = |later| {
                    writes(later)
                        .iter()
                        .any(|other| other.adds_rows() && other.target.table == write.target.table)
                };
                let counts_changes = match write.verb {
                    Verb::Update => self.subject.database.counts_changed_rows,
                    Verb::Upsert => self.subject.dialect() == Dialect::Mysql,
                    _ => false,
                };
                let reason = if write.is_joined {
                    format!("writes `{name}` in a statement that can write several tables")
                } else if write.verb == Verb::Replace
                    || write.verb == Verb::Delete && flow.leads_to(step, refills)
                {
                    format!("deletes from `{name}` and inserts again, which would set the version back")
                } else if counts_changes && needs_rows(&flow, flow.after(step)) {
                    format!(
                        "counts the rows of `{name}` that it changes, and raising the version changes every one"
                    )
                } else {
                    continue;
                };
                return Err(self.subject.refuse(reason));
            }
        }
        Ok(())
    }

    fn statement(&self, statement: &mut ast::Statement) -> Result<(), NotApplicable> {
        let mut result = Ok(());
        inspect::each_query_mut(statement, |query| {
            for operand in inspect::operands(&mut query.body) {
                let block = self.subject.bindings.select(operand).map(|(_, block)| block);
                if let (SetExpr::Select(select), Some(block), Ok(())) = (operand, block, &result) {
                    result = self.spell_out(&mut select.projection, block);
                }
            }
        });
        result?;
        let raised = traverse::statements_mut(statement, |statement| {
            self.write(statement).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        });
        raised.break_value().map_or(Ok(()), Err)
    }

    /// Replaces each `*` that would now include the version with the columns that it stood for.
    fn spell_out(&self, items: &mut Vec<SelectItem>, block: &QueryBlock) -> Result<(), NotApplicable> {
        let is_versioned = |source: &TableRef| self.tables.contains(&source.table);
        for (index, item) in std::mem::take(items).into_iter().enumerate() {
            let covered =
                block.tables.iter().filter(|source| source.wildcards.contains(&index)).collect_vec();
            if !covered.iter().any(|source| is_versioned(source)) {
                items.push(item);
                continue;
            }
            if matches!(item, SelectItem::Wildcard(_)) && (block.has_other_relations || block.merges_columns)
            {
                return Err(self
                    .subject
                    .refuse("selects `*` from a join where a version column would show: name the columns"));
            }
            for source in covered {
                for column in self.columns(source) {
                    let parts = vec![source.qualifier(), column.clone()];
                    items.push(SelectItem::UnnamedExpr(if block.is_single_table() {
                        Expr::Identifier(column)
                    } else {
                        Expr::CompoundIdentifier(parts)
                    }));
                }
            }
        }
        Ok(())
    }

    fn columns(&self, source: &TableRef) -> impl Iterator<Item = Ident> {
        let columns = &self.subject.catalog.tables[source.table].columns;
        columns.iter().map(|column| script::name_ident(&column.name, self.subject.dialect()))
    }

    fn write(&self, statement: &mut ast::Statement) -> Result<(), NotApplicable> {
        let catalog = self.subject.catalog;
        let Some(block) = self.subject.bindings.write(statement) else { return Ok(()) };
        let Some(target) = block.tables.first() else { return Ok(()) };
        let (returning, assignments, qualify) = match statement {
            ast::Statement::Update(update) => {
                (&mut update.returning, Some(&mut update.assignments), !block.is_single_table())
            }
            ast::Statement::Delete(delete) => (&mut delete.returning, None, false),
            ast::Statement::Insert(insert) => {
                if self.tables.contains(&target.table) && insert.columns.is_empty() && insert.source.is_some()
                {
                    insert.columns =
                        self.columns(target).take(block.inserted.len()).map(ObjectName::from).collect();
                }
                let assignments = script::upsert_assignments(&mut insert.on);
                (&mut insert.returning, assignments, true)
            }
            _ => return Ok(()),
        };
        if let Some(assignments) = assignments.filter(|_| self.tables.contains(&target.table)) {
            let table = if qualify {
                format!("{}.", sql_text(&target.qualifier(), catalog.dialect))
            } else {
                String::new()
            };
            assignments.push(Assignment {
                target: AssignmentTarget::ColumnName(Ident::new(self.column).into()),
                value: self.subject.parse_expr(&format!("{table}{} + 1", self.column))?,
            });
        }
        returning.as_mut().map_or(Ok(()), |items| self.spell_out(items, block))
    }
}
