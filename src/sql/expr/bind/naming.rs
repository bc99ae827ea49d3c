//! The names that PostgreSQL gives to output columns.

use sqlparser::ast::{self, DataType};

use crate::sql::{Dialect, function_name};

/// What PostgreSQL calls an output that nothing names.
pub const UNNAMED_COLUMN: &str = "?column?";

/// The name that PostgreSQL gives an output column without an alias.
pub fn column_name(mut expr: &ast::Expr) -> String {
    use ast::Expr as E;
    // A cast or a CASE names the column only if nothing inside it does.
    let mut fallback = None;
    let name = loop {
        let word = |word: &str| Some(word.to_owned());
        expr = match expr {
            E::Nested(inner)
            | E::Collate { expr: inner, .. }
            | E::CompoundFieldAccess { root: inner, .. } => inner,
            E::Cast { expr: inner, data_type, .. } => {
                fallback.get_or_insert_with(|| type_name(data_type));
                inner
            }
            E::Case { else_result, .. } => {
                fallback.get_or_insert_with(|| "case".to_owned());
                let Some(inner) = else_result else { break None };
                inner
            }
            E::Identifier(ident) => break Some(Dialect::Postgres.name_of(ident)),
            E::CompoundIdentifier(name) => break name.last().map(|ident| Dialect::Postgres.name_of(ident)),
            E::Function(function) => break Some(function_name(function)),
            E::Subquery(query) => break first_column_name(query),
            E::TypedString(typed) => break fallback.take().or_else(|| Some(type_name(&typed.data_type))),
            E::Interval(_) => break fallback.take().or_else(|| word("interval")),
            E::Exists { negated: false, .. } => break word("exists"),
            E::Array(_) => break word("array"),
            E::Extract { .. } => break word("extract"),
            E::Substring { shorthand, .. } => break word(if *shorthand { "substr" } else { "substring" }),
            E::Position { .. } => break word("position"),
            E::Ceil { .. } => break word("ceil"),
            E::Floor { .. } => break word("floor"),
            E::Trim { trim_where, .. } => break word(super::syntax::trim_function(*trim_where)),
            E::AtTimeZone { .. } => break word("timezone"),
            _ => break None,
        };
    };
    name.or(fallback).unwrap_or_else(|| UNNAMED_COLUMN.to_owned())
}

fn first_column_name(query: &ast::Query) -> Option<String> {
    match query.body.as_select()?.projection.first()? {
        ast::SelectItem::UnnamedExpr(expr) => Some(column_name(expr)),
        ast::SelectItem::ExprWithAlias { alias, .. } => Some(Dialect::Postgres.name_of(alias)),
        _ => None,
    }
}

/// A type's name in PostgreSQL's catalog.
fn type_name(data_type: &DataType) -> String {
    let written = data_type.to_string().to_lowercase();
    let name = written.split(['(', '[']).next().unwrap_or_default().trim_matches('"');
    match name {
        "smallint" => "int2",
        "int" | "integer" => "int4",
        "bigint" => "int8",
        "real" => "float4",
        "float" | "double precision" => "float8",
        "decimal" => "numeric",
        "boolean" => "bool",
        "character varying" => "varchar",
        "char" | "character" => "bpchar",
        "timestamp with time zone" => "timestamptz",
        "timestamp without time zone" => "timestamp",
        other => other,
    }
    .to_owned()
}
