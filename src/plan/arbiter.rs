//! Finds the unique indexes that an `ON CONFLICT` names.

use itertools::Itertools;
use sqlparser::ast::{ConflictTarget, Ident};

use super::Binder;
use super::binder::Result;
use super::from::last_part;
use crate::schema::{IndexId, Table, Timing};
use crate::script::parse_expr;
use crate::source::{Diagnostic, Snippet, Span};
use crate::sql::Dialect;
use crate::sql::expr::{ColumnRef, Expr};

impl Binder<'_> {
    /// The table must be the only one in scope.
    pub(super) fn arbiters(&mut self, table: &Table, target: &ConflictTarget) -> Result<Vec<IndexId>> {
        let candidates = table.indexes.iter().enumerate();
        let candidates =
            candidates.filter(|(_, index)| index.unique && index.timing == Timing::NotDeferrable);
        let (found, span) = match target {
            ConflictTarget::OnConstraint(name) => {
                let ident = last_part(name)?;
                let named = candidates.filter(|(_, index)| Dialect::Postgres.refers_to(ident, &index.name));
                (named.map(|(id, _)| id).collect_vec(), Span::of(name))
            }
            ConflictTarget::Columns { columns: names, predicate } => {
                let wanted: Vec<_> = names.iter().map(|name| self.conflict_key(table, name)).try_collect()?;
                let matching = candidates.filter(|(_, index)| {
                    let keys = index.keys.iter().map(|(key, _)| outline(key)).collect_vec();
                    (index.predicate.is_none() || predicate.is_some())
                        && keys.iter().all(|key| wanted.contains(key))
                        && wanted.iter().all(|key| keys.contains(key))
                });
                let span = names.first().and_then(|name| Span::from_sql(name.span));
                (matching.map(|(id, _)| id).collect_vec(), span)
            }
        };
        if found.is_empty() {
            let error =
                Diagnostic::new(format!("no unique key of `{}` matches this `ON CONFLICT`", table.name));
            return Err(error
                .at(span)
                .help("add the key in `setup`; for a partial index, repeat its `WHERE` here"));
        }
        Ok(found)
    }

    /// The parser hands an expression over as an unquoted name.
    fn conflict_key(&mut self, table: &Table, name: &Ident) -> Result<Vec<Expr>> {
        if name.quote_style.is_some() || !name.value.ends_with(')') {
            let column = table.column(name, Dialect::Postgres)?;
            return Ok(vec![Expr::Column(ColumnRef { slot: 0, column })]);
        }
        let key =
            parse_expr(&Snippet::detached(&*name.value), Dialect::Postgres).and_then(|key| self.bind(&key));
        key.map(|key| outline(&key.expr)).map_err(|error| error.at(Span::from_sql(name.span)))
    }
}

/// A key's columns, constants and functions, without the casts that `pg_dump` spells out.
fn outline(key: &Expr) -> Vec<Expr> {
    let mut nodes = Vec::new();
    key.visit(&mut |node| match node {
        Expr::Column(column) => nodes.push(Expr::Column(ColumnRef { slot: 0, ..*column })),
        Expr::Const(_) => nodes.push(node.clone()),
        Expr::Call(call, _) => nodes.push(Expr::Const(call.name().to_owned().into())),
        _ => {}
    });
    nodes
}
