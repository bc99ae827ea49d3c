//! Binds `INSERT`, with both dialects' ways to handle a conflict.

use itertools::Itertools;
use sqlparser::ast::{self, Ident, OnConflictAction, OnInsert, SetExpr};

use super::binder::{BoundQuery, Result, refuse};
use super::from::last_part;
use super::{Binder, Insert, OnConflict, Query, TableRef};
use crate::schema::{ColumnId, IndexId, TableId};
use crate::source::Diagnostic;
use crate::sql::Dialect;
use crate::sql::expr::ColumnRef;

/// A column that is given a value, and the value's origins.
type Given = (ColumnId, Vec<ColumnRef>);

impl Binder<'_> {
    pub(super) fn insert(&mut self, insert: &ast::Insert) -> Result<BoundQuery> {
        refuse([
            (insert.or.is_some() || insert.overwrite || insert.by_name, "this `INSERT` syntax"),
            (insert.partitioned.is_some() || insert.output.is_some(), "this `INSERT` syntax"),
            (insert.overriding == Some(ast::InsertOverriding::User), "`OVERRIDING USER VALUE`"),
            (insert.ignore && insert.on.is_some(), "`INSERT IGNORE` together with an upsert"),
        ])?;
        if let Some(hint) = insert.optimizer_hints.first() {
            return Err(Diagnostic::unsupported(format!("the hint `{}` on an `INSERT`", hint.text.trim())));
        }
        let ast::TableObject::TableName(name) = &insert.table else {
            return Err(Diagnostic::new("only a table can be inserted into"));
        };
        let table = self.catalog.table(name)?;
        let (rows, given) = self.inserted_rows(table, insert)?;
        let width = self.catalog.tables[table].columns.len();
        let places = (0..width).map(|column| given.iter().position(|&(other, _)| other == column)).collect();

        self.open_block(&insert.insert_token, true);
        let slot = self.new_table_slot(table);
        let alias = insert.table_alias.as_ref().map(|alias| &alias.alias);
        self.expose(alias.map_or(last_part(name), Ok)?, slot)?;
        let block = &mut self.scope().block;
        block.tables.push(TableRef::new(slot, table, name, alias));
        block.inserted = given.iter().map(|&(column, _)| column).collect();
        let (target, outputs) = self.target(table, slot, insert.returning.as_deref())?;
        let (on_conflict, arbiters) = self.on_conflict(table, insert, &given)?;
        self.close_block();
        Ok((Query::Insert(Box::new(Insert { target, rows, places, on_conflict, arbiters })), outputs))
    }

    /// The rows to insert, and the columns that their values go to.
    fn inserted_rows(&mut self, table: TableId, insert: &ast::Insert) -> Result<(Query, Vec<Given>)> {
        let definition = &self.catalog.tables[table];
        let Some(source) = &insert.source else {
            let assignments = self.assignments(table, &insert.assignments)?;
            let (columns, row) =
                assignments.into_iter().map(|set| ((set.column, set.origins), set.value)).unzip();
            return Ok((Query::Values(vec![row]), columns));
        };
        let mut columns: Vec<ColumnId> =
            insert.columns.iter().map(|name| self.written_column(table, name)).try_collect()?;
        if let Some(&twice) = columns.iter().duplicates().next() {
            return Err(Diagnostic::new(format!(
                "the column `{}` is named twice",
                definition.columns[twice].name
            )));
        }
        if columns.is_empty() {
            columns.extend(0..definition.columns.len());
        }
        let (rows, outputs) = match &*source.body {
            SetExpr::Values(values)
                if source.with.is_none() && source.limit_clause.is_none() && source.order_by.is_none() =>
            {
                self.values(values, |binder, place, value| match columns.get(place) {
                    Some(&column) => {
                        binder.value_for(&definition.columns[column], value, insert.overriding.is_some())
                    }
                    None => binder.bind(value),
                })?
            }
            _ => self.query(source, None)?,
        };
        let may_stop_early =
            insert.columns.is_empty() && (self.catalog.dialect == Dialect::Postgres || outputs.is_empty());
        if outputs.len() > columns.len() || (outputs.len() < columns.len() && !may_stop_early) {
            let names = columns.iter().map(|&column| &definition.columns[column].name).join(", ");
            let values = if outputs.len() == 1 { "value" } else { "values" };
            let noun = if columns.len() == 1 { "column" } else { "columns" };
            return Err(Diagnostic::new(format!(
                "this gives {} {values} for the {noun} ({names})",
                outputs.len()
            )));
        }
        Ok((rows, columns.into_iter().zip(outputs.into_iter().map(|output| output.origins)).collect()))
    }

    fn on_conflict(
        &mut self,
        table: TableId,
        insert: &ast::Insert,
        given: &[Given],
    ) -> Result<(OnConflict, Option<Vec<IndexId>>)> {
        match &insert.on {
            None if insert.ignore => Ok((OnConflict::Skip, None)),
            None if insert.replace_into => Ok((OnConflict::Replace, None)),
            None => Ok((OnConflict::Fail, None)),
            Some(OnInsert::DuplicateKeyUpdate(assignments)) => {
                let alias = insert.insert_alias.as_ref().filter(|alias| !alias.row_alias.0.is_empty());
                let columns = alias.and_then(|alias| alias.col_aliases.as_ref());
                refuse([(columns.is_some_and(|names| !names.is_empty()), "column aliases for the new row")])?;
                let name = alias.map(|alias| last_part(&alias.row_alias)).transpose()?;
                Ok((self.upsert(table, given, name, assignments, None)?, None))
            }
            Some(OnInsert::OnConflict(clause)) => {
                let definition = &self.catalog.tables[table];
                let arbiters = clause
                    .conflict_target
                    .as_ref()
                    .map(|target| self.arbiters(definition, target))
                    .transpose()?;
                let action = match &clause.action {
                    OnConflictAction::DoNothing => OnConflict::Skip,
                    OnConflictAction::DoUpdate(_) if arbiters.is_none() => {
                        let error = Diagnostic::new("`ON CONFLICT DO UPDATE` needs the key that it is about");
                        return Err(error.help("write `ON CONFLICT (column) DO UPDATE`"));
                    }
                    OnConflictAction::DoUpdate(update) => {
                        let name = Ident::new("excluded");
                        self.upsert(
                            table,
                            given,
                            Some(&name),
                            &update.assignments,
                            update.selection.as_ref(),
                        )?
                    }
                };
                Ok((action, arbiters))
            }
            Some(_) => Err(Diagnostic::unsupported("this way to handle a conflict")),
        }
    }

    fn upsert(
        &mut self,
        table: TableId,
        given: &[Given],
        proposed_name: Option<&Ident>,
        assignments: &[ast::Assignment],
        filter: Option<&ast::Expr>,
    ) -> Result<OnConflict> {
        let proposed = self.new_table_slot(table);
        self.slots[proposed].1.iter_mut().for_each(|column| column.origins.clear());
        for (column, origins) in given {
            self.slots[proposed].1[*column].origins.clone_from(origins);
        }
        self.relay_origins(proposed, &[]);
        let width = self.slots[proposed].1.len();
        if let Some(name) = proposed_name {
            self.expose(name, proposed)?;
        }
        // PostgreSQL finds a bare column ambiguous here; MySQL takes it from the existing row.
        if self.catalog.dialect == Dialect::Mysql {
            self.scope().proposed = Some(proposed);
            self.scope().shadowed.extend((0..width).map(|column| ColumnRef { slot: proposed, column }));
        }
        let assignments = self.assignments(table, assignments)?;
        let filter = filter.map(|filter| self.condition(filter)).transpose()?;
        Ok(OnConflict::Update { proposed, assignments, filter })
    }
}
