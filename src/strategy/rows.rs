//! What a `WHERE` says about the rows of one table.

use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast::{self, BinaryOperator, Expr, Ident, Spanned};

use super::inspect;
use crate::plan::{QueryBlock, TableRef};
use crate::schema::{Catalog, ColumnId, Table};
use crate::script::{name_ident, sql_text};
use crate::sql::traverse::GO_ON;
use crate::sql::{Dialect, traverse};

/// Whether an expression reads only the block's own tables, and can be evaluated again.
pub fn is_local_to(block: &QueryBlock, expr: &Expr) -> bool {
    let is_foreign = |expr: &Expr| block.tables.iter().all(|source| source.column(expr).is_none());
    inspect::is_stable(expr) && !inspect::any_expr(expr, |expr| is_column(expr) && is_foreign(expr))
}

/// The conditions that a `WHERE` joins with `AND`, as they bear on one of its tables.
pub fn terms(source: &TableRef, selection: Option<&Expr>, catalog: &Catalog) -> Vec<Term> {
    conjuncts(selection).into_iter().map(|expr| term(source, expr, catalog)).collect()
}

fn term(source: &TableRef, expr: &Expr, catalog: &Catalog) -> Term {
    let (table, dialect) = (&catalog.tables[source.table], catalog.dialect);
    let pin = |column: &Expr, value: &Expr| Pin::new(source.column(column)?, value);
    let pin = match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
            pin(left, right).or_else(|| pin(right, left))
        }
        Expr::In { expr, target: ast::InTarget::List(list), negated: false, .. } if list.len() == 1 => {
            pin(expr, &list[0])
        }
        _ => None,
    };
    if let Some(pin) = pin {
        return pin.into_term(table, dialect);
    }
    let mut is_local = inspect::is_stable(expr);
    let mut expr = expr.clone();
    let ControlFlow::Continue(()) = traverse::expressions_mut(&mut expr, |expr| {
        match source.column(expr) {
            // The name keeps its position, so that parentheses around it go too.
            Some(column) => {
                *expr = Expr::Identifier(Ident { span: expr.span(), ..column_ident(table, column, dialect) })
            }
            None => is_local &= !is_column(expr),
        }
        GO_ON
    });
    Term { expr, pin: None, is_local }
}

/// One condition of a `WHERE`, with the columns of one table spelt so that equal conditions compare equal.
#[derive(Clone, PartialEq)]
pub struct Term {
    pub expr: Expr,
    pub pin: Option<Pin>,
    /// Whether it reads that table alone, and can be evaluated again.
    pub is_local: bool,
}

/// `column = value`, where the value is the same for every row.
#[derive(Clone, PartialEq)]
pub struct Pin {
    pub column: ColumnId,
    pub value: Expr,
}

impl Pin {
    pub fn new(column: ColumnId, value: &Expr) -> Option<Self> {
        (inspect::is_stable(value) && !inspect::any_expr(value, is_column))
            .then(|| Self { column, value: value.clone() })
    }

    /// Whether the value is the variable that a query on `source` selects the column into.
    pub fn is_selected_from(&self, source: &TableRef) -> bool {
        let variable = inspect::plain_variable(&self.value);
        source.selected.iter().any(|(column, name)| *column == self.column && variable == Some(name))
    }

    pub fn into_term(self, table: &Table, dialect: Dialect) -> Term {
        let left = Box::new(Expr::Identifier(column_ident(table, self.column, dialect)));
        let expr = Expr::BinaryOp { left, op: BinaryOperator::Eq, right: Box::new(self.value.clone()) };
        Term { expr, pin: Some(self), is_local: true }
    }
}

fn column_ident(table: &Table, column: ColumnId, dialect: Dialect) -> Ident {
    name_ident(&table.columns[column].name, dialect)
}

fn is_column(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
}

/// The sets of columns that each tell one row from all others, the primary key first.
pub fn keys(table: &Table) -> Vec<Vec<ColumnId>> {
    let unique = table.indexes.iter().filter(|index| index.unique && index.predicate.is_none());
    unique.sorted_by_key(|index| !index.primary).filter_map(|index| index.columns()).collect()
}

/// One term for each column of the key, if each has one that pins it and passes the test.
pub fn pinning(key: &[ColumnId], terms: &[Term], test: impl Fn(&Pin) -> bool) -> Option<Vec<Term>> {
    let pins = |term: &Term, column| term.pin.as_ref().is_some_and(|pin| pin.column == column && test(pin));
    key.iter().map(|&column| terms.iter().find(|term| pins(term, column)).cloned()).collect()
}

pub fn conjuncts(selection: Option<&Expr>) -> Vec<&Expr> {
    match selection {
        Some(Expr::Nested(inner)) => conjuncts(Some(inner)),
        Some(Expr::BinaryOp { left, op: BinaryOperator::And, right }) => {
            [conjuncts(Some(left)), conjuncts(Some(right))].concat()
        }
        other => other.into_iter().collect(),
    }
}

/// The conditions joined with `AND`, with parentheses where they are needed.
pub fn conjunction<'a>(conditions: impl IntoIterator<Item = &'a Expr>) -> Option<Expr> {
    let operands = conditions.into_iter().map(|condition| match condition {
        Expr::BinaryOp { op: BinaryOperator::Or | BinaryOperator::Xor, .. } => {
            Expr::Nested(Box::new(condition.clone()))
        }
        _ => condition.clone(),
    });
    operands.reduce(|left, right| Expr::BinaryOp {
        left: Box::new(left),
        op: BinaryOperator::And,
        right: Box::new(right),
    })
}

/// ` WHERE a AND b`, or nothing.
pub fn where_text<'a>(conditions: impl IntoIterator<Item = &'a Expr>, dialect: Dialect) -> String {
    conjunction(conditions).map(|all| format!(" WHERE {}", sql_text(&all, dialect))).unwrap_or_default()
}
