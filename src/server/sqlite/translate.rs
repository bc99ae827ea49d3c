//! Says in SQLite's syntax what a statement that the model has read says in PostgreSQL's.

use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{CastKind, DataType, Expr, Query, Statement, VisitorMut};

use super::decimal::OPERATORS;
use super::schema::has_decimals;
use crate::schema::Catalog;
use crate::script::sql_text;
use crate::server::sql::verbatim;
use crate::sql::traverse::GO_ON;
use crate::sql::{Dialect, traverse};

pub fn translate(statement: &mut Statement, catalog: &Catalog) {
    let ControlFlow::Continue(()) =
        traverse::with_mut(statement, &mut Translator { is_exact: has_decimals(catalog) });
}

struct Translator {
    /// Whether arithmetic is done in decimals.
    is_exact: bool,
}

impl VisitorMut for Translator {
    type Break = Infallible;

    fn post_visit_expr(&mut self, written: &mut Expr) -> ControlFlow<Infallible> {
        use DataType::{BigInt, Custom, Int, Integer, JSON, JSONB, Text, Timestamp, Uuid, Varchar};
        match written {
            Expr::Cast { expr, data_type, kind, .. } => match data_type {
                // SQLite keeps these types as text, and would take a type that it does not know for a number.
                Uuid | JSON | JSONB | Timestamp(..) | Custom(..) => *written = Expr::Nested(expr.clone()),
                Int(_) | Integer(_) | BigInt(_) | Text | Varchar(_) => *kind = CastKind::Cast,
                _ => *kind = CastKind::DoubleColon,
            },
            Expr::BinaryOp { left, op, right } if self.is_exact => {
                if let Some((_, function, _)) =
                    OPERATORS.iter().find(|(symbol, ..)| *symbol == op.to_string())
                {
                    let [left, right] = [left, right].map(|operand| sql_text(&**operand, Dialect::Postgres));
                    *written = verbatim(format!("{function}({left}, {right})"));
                }
            }
            _ => {}
        }
        GO_ON
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        query.locks.clear();
        GO_ON
    }
}
