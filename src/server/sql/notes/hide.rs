//! Spells out the user's `*` and `INSERT`s, so that they meet none of the columns that notes add.

use std::convert::Infallible;
use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast::{
    self, FromTable, Ident, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, Statement, TableObject,
    TableWithJoins, VisitorMut,
};

use super::{Notes, inserted_name, last_part, relations, visible_name};
use crate::schema::TableId;
use crate::server::Kind;
use crate::server::sql::{GO_ON, quoted_ident};
use crate::sql::traverse;

impl Notes<'_> {
    /// Keeps the extra columns from a statement. Fails if it cannot.
    pub fn hide(&self, statement: &mut Statement) -> Option<()> {
        let mut hider = Hider { notes: self, has_failed: false };
        let ControlFlow::Continue(()) = traverse::with_mut(statement, &mut hider);
        (!hider.has_failed).then_some(())
    }

    fn own_columns(&self, table: TableId) -> impl Iterator<Item = Ident> {
        self.catalog.tables[table]
            .columns
            .iter()
            .map(|column| quoted_ident(&column.name, self.kind.dialect()))
    }
}

struct Hider<'n> {
    notes: &'n Notes<'n>,
    has_failed: bool,
}

impl Hider<'_> {
    fn spell_out(&mut self, items: &mut Vec<SelectItem>, relations: &[(Option<Ident>, Option<TableId>)]) {
        if relations.iter().all(|(_, table)| table.is_none()) {
            return;
        }
        let dialect = self.notes.kind.dialect();
        for item in std::mem::take(items) {
            let only = match &item {
                SelectItem::Wildcard(_) => None,
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                    last_part(name)
                }
                _ => {
                    items.push(item);
                    continue;
                }
            };
            for (name, table) in relations {
                let Some(name) = name else {
                    self.has_failed = true;
                    continue;
                };
                if only.as_ref().is_some_and(|only| !dialect.refers_to(only, &dialect.name_of(name))) {
                    continue;
                }
                let qualified = |column| {
                    SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(vec![name.clone(), column]))
                };
                match *table {
                    Some(table) => items.extend(self.notes.own_columns(table).map(qualified)),
                    None => items.push(qualified(Ident::new("*"))),
                }
            }
        }
    }

    fn spell_out_from(&mut self, items: &mut Vec<SelectItem>, from: &[TableWithJoins]) {
        let named = relations(from)
            .map(|relation| (visible_name(relation), self.notes.table_of(relation)))
            .collect_vec();
        // A join on common columns lists those once, and first.
        let merges = || {
            let mut joins = from.iter().flat_map(|table| &table.joins).map(ToString::to_string);
            joins.any(|join| join.contains("NATURAL ") || join.contains(" USING"))
        };
        self.has_failed |= items.iter().any(|item| matches!(item, SelectItem::Wildcard(_)))
            && named.iter().any(|(_, table)| table.is_some())
            && merges();
        self.spell_out(items, &named);
    }
}

impl VisitorMut for Hider<'_> {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Infallible> {
        self.spell_out_from(&mut select.projection, &select.from);
        GO_ON
    }

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<Infallible> {
        match statement {
            Statement::Update(update) => {
                let mut from = vec![update.table.clone()];
                if let Some(ast::UpdateTableFromKind::AfterSet(more)) = &update.from {
                    from.extend_from_slice(more);
                }
                update.returning.iter_mut().for_each(|items| self.spell_out_from(items, &from));
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
                let from = from.iter().chain(delete.using.iter().flatten()).cloned().collect_vec();
                delete.returning.iter_mut().for_each(|items| self.spell_out_from(items, &from));
            }
            Statement::Insert(insert) => {
                let TableObject::TableName(name) = &insert.table else { return GO_ON };
                let Some(table) = self.notes.table_named(name) else { return GO_ON };
                let relation = [(inserted_name(insert), Some(table))];
                insert.returning.iter_mut().for_each(|items| self.spell_out(items, &relation));
                // PostgreSQL gives the columns that are left over their defaults.
                let is_empty = |source: &ast::Query| matches!(&*source.body, SetExpr::Values(values) if values.rows.iter().all(|row| row.is_empty()));
                if self.notes.kind != Kind::Postgres
                    && insert.columns.is_empty()
                    && insert.source.as_deref().is_some_and(|source| !is_empty(source))
                {
                    insert.columns = self.notes.own_columns(table).map(|name| vec![name].into()).collect();
                }
            }
            _ => {}
        }
        GO_ON
    }
}
