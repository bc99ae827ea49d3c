//! Spells out the user's `*` and `INSERT`s, so that they meet none of the columns that instrumentation adds.

use std::convert::Infallible;
use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast::{
    self, FromTable, Ident, JoinConstraint, JoinOperator, ObjectName, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, Statement, TableFactor, TableObject, TableWithJoins,
    VisitorMut,
};

use super::{Instrumentation, inserted_name, relations, visible_name};
use crate::schema::is_implied;
use crate::server::Kind;
use crate::server::sql::quoted_ident;
use crate::sql::traverse::GO_ON;
use crate::sql::{last_part, same_name, traverse};

/// Keeps the extra columns from a statement, or fails. A bare name is a table of the first of the `databases`.
pub fn hide(databases: &[Instrumentation], statement: &mut Statement) -> Option<()> {
    let Some(home) = databases.first() else { return Some(()) };
    let mut hider = Hider { home, databases, has_failed: false };
    let ControlFlow::Continue(()) = traverse::with_mut(statement, &mut hider);
    (!hider.has_failed).then_some(())
}

/// A relation's name, and its own columns if it has extra ones.
type Relation = (Option<Ident>, Option<Vec<Ident>>);

struct Hider<'n> {
    home: &'n Instrumentation<'n>,
    databases: &'n [Instrumentation<'n>],
    has_failed: bool,
}

/// A join on common columns lists those columns once, and first.
fn merges_columns(join: &ast::Join) -> bool {
    use JoinOperator::{CrossJoin, Inner, Join, Left, LeftOuter, Right, RightOuter, StraightJoin};
    match &join.join_operator {
        Join(on) | Inner(on) | CrossJoin(on) | StraightJoin(on) | Left(on) | LeftOuter(on) | Right(on)
        | RightOuter(on) => {
            matches!(on, JoinConstraint::Using(_) | JoinConstraint::Natural)
        }
        _ => false,
    }
}

impl Hider<'_> {
    fn own_columns(&self, table: &ObjectName) -> Option<Vec<Ident>> {
        let instrumentation = match &table.0[..] {
            [_] => self.home,
            [schema, _] if is_implied(schema.as_ident()?, self.home.kind.dialect()) => self.home,
            [database, ..] => {
                let database = &database.as_ident()?.value;
                self.databases.iter().find(|instrumentation| same_name(instrumentation.database, database))?
            }
            [] => return None,
        };
        let table = instrumentation.table_named(&last_part(table)?.clone().into())?;
        let columns = instrumentation.catalog.tables[table].columns.iter();
        Some(columns.map(|column| quoted_ident(&column.name, instrumentation.kind.dialect())).collect())
    }

    fn spell_out(&mut self, items: &mut Vec<SelectItem>, relations: &[Relation]) {
        if relations.iter().all(|(_, table)| table.is_none()) {
            return;
        }
        let dialect = self.home.kind.dialect();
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
                if only.is_some_and(|only| !dialect.refers_to(only, &dialect.name_of(name))) {
                    continue;
                }
                let qualified = |column| {
                    SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(vec![name.clone(), column]))
                };
                match table {
                    Some(columns) => items.extend(columns.iter().cloned().map(qualified)),
                    None => items.push(qualified(Ident::new("*"))),
                }
            }
        }
    }

    fn spell_out_from(&mut self, items: &mut Vec<SelectItem>, from: &[TableWithJoins]) {
        let columns = |relation: &TableFactor| match relation {
            TableFactor::Table { name, .. } => self.own_columns(name),
            _ => None,
        };
        let named = relations(from).map(|relation| (visible_name(relation), columns(relation))).collect_vec();
        self.has_failed |= items.iter().any(|item| matches!(item, SelectItem::Wildcard(_)))
            && named.iter().any(|(_, table)| table.is_some())
            && from.iter().flat_map(|table| &table.joins).any(merges_columns);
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
                let Some(columns) = self.own_columns(name) else { return GO_ON };
                let relation = [(inserted_name(insert), Some(columns.clone()))];
                insert.returning.iter_mut().for_each(|items| self.spell_out(items, &relation));
                // PostgreSQL gives the columns that are left over their defaults.
                let is_empty = |source: &ast::Query| matches!(&*source.body, SetExpr::Values(values) if values.rows.iter().all(|row| row.is_empty()));
                if self.home.kind != Kind::Postgres
                    && insert.columns.is_empty()
                    && insert.source.as_deref().is_some_and(|source| !is_empty(source))
                {
                    insert.columns = columns.into_iter().map(|name| vec![name].into()).collect();
                }
            }
            _ => {}
        }
        GO_ON
    }
}
