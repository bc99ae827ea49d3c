//! The rows that a statement on a single table is about, as far as its text shows.

use std::ops::ControlFlow;

use itertools::Itertools;
use sqlparser::ast::{
    self, BinaryOperator, Expr, FromTable, ObjectName, SetExpr, TableFactor, TableWithJoins,
};

use super::access::Rows;
use crate::server::{Column, Object, ObjectId, ObjectKind, Structure};
use crate::sql::expr::evaluate_constant;
use crate::sql::{Dialect, traverse};

#[derive(Clone, Debug)]
pub struct Target {
    pub table: ObjectId,
    pub operation: Operation,
    /// All rows that it looks for or writes, before and after, are among these.
    pub rows: Rows,
    /// Whether it asks for a primary key that it leaves as it is, and whether for nothing else.
    pub is_keyed: bool,
    pub is_lookup: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Read,
    /// `FOR SHARE`, or a lock that does not wait: whatever takes no certain, exclusive lock.
    Probe,
    Lock,
    Update {
        columns: Vec<usize>,
        /// Whether its new values are constants.
        is_blind: bool,
    },
    Insert,
    Delete,
}

/// `None` for a statement of any other shape. The caller has seen that it has no subquery.
pub fn target(statement: &ast::Statement, structure: &Structure) -> Option<Target> {
    let (table, operation, condition) = match statement {
        ast::Statement::Query(query) => {
            let SetExpr::Select(select) = &*query.body else { return None };
            let operation = match &query.locks[..] {
                [] => Operation::Read,
                [ast::LockClause { lock_type: ast::LockType::Update, nonblock: None, .. }] => Operation::Lock,
                _ => Operation::Probe,
            };
            (
                only_table(&select.from, structure).filter(|_| select.into.is_none())?,
                operation,
                &select.selection,
            )
        }
        ast::Statement::Update(update) if update.from.is_none() => {
            let table = only_table(std::slice::from_ref(&update.table), structure)?;
            let column = |set: &ast::Assignment| match &set.target {
                ast::AssignmentTarget::ColumnName(name) => structure.objects[table].column(last_part(name)?),
                ast::AssignmentTarget::Tuple(_) => None,
            };
            let columns = update.assignments.iter().map(column).collect::<Option<_>>()?;
            let is_blind = update.assignments.iter().all(|set| literal(&set.value).is_some());
            (table, Operation::Update { columns, is_blind }, &update.selection)
        }
        ast::Statement::Delete(delete) if delete.using.is_none() && delete.tables.is_empty() => {
            let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
            (only_table(from, structure)?, Operation::Delete, &delete.selection)
        }
        ast::Statement::Insert(insert) if insert.on.is_none() && !insert.replace_into => {
            return inserted(insert, structure);
        }
        _ => return None,
    };
    let (object, mut rows) = (&structure.objects[table], Rows::default());
    let is_all_equalities = condition.as_ref().is_some_and(|condition| narrow(&mut rows, condition, object));
    let sets =
        |column: &usize| matches!(&operation, Operation::Update { columns, .. } if columns.contains(column));
    let key = object.columns.iter().positions(|column| column.is_primary).collect_vec();
    let is_keyed = !key.is_empty() && key.iter().all(|column| rows.value(*column).is_some() && !sets(column));
    let is_lookup = is_keyed && is_all_equalities && key.len() == rows.0.len();
    rows.0.retain(|(column, _)| !sets(column));
    rows.0.sort();
    Some(Target { table, operation, rows, is_keyed, is_lookup })
}

fn inserted(insert: &ast::Insert, structure: &Structure) -> Option<Target> {
    let ast::TableObject::TableName(name) = &insert.table else { return None };
    let table = find_table(name, structure)?;
    let (object, mut rows) = (&structure.objects[table], Rows::default());
    if let Some(SetExpr::Values(values)) = insert.source.as_ref().map(|source| &*source.body)
        && let [row] = &values.rows[..]
    {
        for (place, value) in row.iter().enumerate() {
            let named = insert.columns.get(place).map(|name| object.column(last_part(name)?));
            let column = named.unwrap_or((place < object.columns.len()).then_some(place));
            // MySQL takes a 0 as a wish for the next id.
            let column = column.filter(|&column| !object.columns[column].is_auto_increment);
            rows.0
                .extend(column.and_then(|column| Some((column, constant(value, &object.columns[column])?))));
        }
    }
    Some(Target { table, operation: Operation::Insert, rows, is_keyed: false, is_lookup: false })
}

fn last_part(name: &ObjectName) -> Option<&str> {
    Some(&name.0.last()?.as_ident()?.value)
}

fn only_table(from: &[TableWithJoins], structure: &Structure) -> Option<ObjectId> {
    match from {
        [TableWithJoins { relation: TableFactor::Table { name, args: None, .. }, joins }]
            if joins.is_empty() =>
        {
            find_table(name, structure)
        }
        _ => None,
    }
}

/// A table that has its name to itself, and neither a policy nor an heir.
fn find_table(name: &ObjectName, structure: &Structure) -> Option<ObjectId> {
    let &[id] = &structure.named.get(&last_part(name)?.to_lowercase())?[..] else { return None };
    Some(id).filter(|_| {
        structure.objects[id].kind == ObjectKind::Table && structure.objects[id].definition.is_empty()
    })
}

/// Adds the equalities that a condition demands, and says whether it demands nothing else.
fn narrow(rows: &mut Rows, condition: &Expr, table: &Object) -> bool {
    match condition {
        Expr::Nested(inner) => narrow(rows, inner, table),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            narrow(rows, left, table) & narrow(rows, right, table)
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
            let equality = |name: &Expr, value: &Expr| {
                let column = match name {
                    Expr::Identifier(name) => table.column(&name.value)?,
                    Expr::CompoundIdentifier(parts) => table.column(&parts.last()?.value)?,
                    _ => return None,
                };
                Some((column, constant(value, &table.columns[column])?))
            };
            let found = equality(left, right).or_else(|| equality(right, left));
            let found = found.filter(|(column, _)| rows.value(*column).is_none());
            found.map(|found| rows.0.push(found)).is_some()
        }
        _ => false,
    }
}

fn literal(value: &Expr) -> Option<&ast::Value> {
    match value {
        Expr::Value(value) => Some(&value.value),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => literal(inner),
        _ => None,
    }
}

/// The value of arithmetic on whole numbers, as far as both dialects agree on it.
fn computed(value: &Expr) -> Option<i64> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, Minus, Modulo, Multiply, NotEq, Plus};
    let is_plain = |part: &Expr| match part {
        Expr::Value(value) => {
            matches!(&value.value, ast::Value::Number(digits, _) if digits.parse::<i64>().is_ok())
        }
        Expr::UnaryOp { op, .. } => *op == ast::UnaryOperator::Minus,
        Expr::BinaryOp { op, .. } => {
            matches!(op, Plus | Minus | Multiply | Modulo | Eq | NotEq | Lt | LtEq | Gt | GtEq)
        }
        other => matches!(other, Expr::Nested(_) | Expr::Case { .. }),
    };
    let check = |part: &Expr| if is_plain(part) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    traverse::expressions(value, check).continue_value()?;
    evaluate_constant(value, Dialect::Postgres).ok()?.as_int()
}

/// A constant, spelled so that two spellings differ only if the values do, whatever the collation.
fn constant(value: &Expr, column: &Column) -> Option<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    match (column.ty.as_str(), literal(value)) {
        _ if column.is_generated => None,
        ("smallint" | "integer" | "bigint" | "tinyint" | "mediumint" | "int", literal) => match literal {
            Some(ast::Value::Number(text, _) | ast::Value::SingleQuotedString(text)) => {
                text.parse::<i128>().ok().map(|number| number.to_string())
            }
            _ => computed(value).map(|number| number.to_string()),
        },
        (
            "uuid" | "text" | "character varying" | "varchar" | "char",
            Some(ast::Value::SingleQuotedString(text)),
        ) => text.chars().all(is_plain).then(|| text.to_ascii_lowercase().replace(['-', '_'], "")),
        _ => None,
    }
}
