//! Makes a MySQL dump mean the same without the settings that it starts with.
//!
//! A dump turns foreign keys off, and then creates and fills its tables in the order of their names.
//! Here those keys are added after the tables and their rows, as `pg_dump` does it.

use std::collections::HashMap;

use sqlparser::ast::{
    AlterTableOperation, ColumnOption, CreateTable, Expr, Ident, Insert, ObjectName, SetExpr, Statement,
    TableConstraint, TableObject,
};

use super::alteration::alter_table;
use super::session::Modes;
use super::{Result, SetupStatement};
use crate::source::{Diagnostic, Span};

pub(super) fn arrange(statements: Vec<(SetupStatement, Modes)>) -> Result<Vec<SetupStatement>> {
    let mut created_at = HashMap::new();
    for (place, (statement, _)) in statements.iter().enumerate() {
        if let Statement::CreateTable(table) = &statement.sql {
            created_at.entry(key(&table.name)).or_insert(place);
        }
    }
    let mut counters = HashMap::new();
    // The postponed statements, each with the position of the last table that it refers to.
    let mut postponed: Vec<(usize, SetupStatement)> = Vec::new();
    let mut arranged = Vec::with_capacity(statements.len());
    for (place, (mut statement, modes)) in statements.into_iter().enumerate() {
        let creation = |table: &ObjectName| created_at.get(&key(table)).copied();
        let needs_keys = match &statement.sql {
            Statement::CreateTable(_) | Statement::CreateIndex(_) => false,
            Statement::Insert(_) => !modes.ignores_foreign_keys,
            Statement::Drop { names, .. } => !names.iter().all(|name| creation(name) > Some(place)),
            _ => true,
        };
        if needs_keys {
            arranged.extend(postponed.extract_if(.., |(ready, _)| *ready < place).map(|(_, keys)| keys));
        }
        match &mut statement.sql {
            Statement::CreateTable(table) => {
                counters.insert(key(&table.name), counter(table));
                let ready = table
                    .constraints
                    .iter()
                    .filter_map(parent)
                    .map(|parent| creation(parent).unwrap_or(0))
                    .max();
                if let Some(ready) = ready.filter(|&ready| ready > place || modes.ignores_foreign_keys) {
                    postponed.push((ready, SetupStatement::new(take_foreign_keys(table), statement.span)));
                }
            }
            Statement::Insert(insert) if modes.keeps_zero_ids => {
                if let TableObject::TableName(table) = &insert.table
                    && let Some(Some((column, name))) = counters.get(&key(table))
                {
                    refuse_zero_ids(insert, *column, name)?;
                }
            }
            _ => {}
        }
        arranged.push(statement);
    }
    arranged.extend(postponed.into_iter().map(|(_, keys)| keys));
    Ok(arranged)
}

fn key(name: &ObjectName) -> String {
    name.0.iter().filter_map(|part| part.as_ident()).map(|part| part.value.to_lowercase()).collect()
}

fn parent(constraint: &TableConstraint) -> Option<&ObjectName> {
    match constraint {
        TableConstraint::ForeignKey(key) => Some(&key.foreign_table),
        _ => None,
    }
}

/// The statement that adds the foreign keys back.
fn take_foreign_keys(table: &mut CreateTable) -> Statement {
    let keys = table.constraints.extract_if(.., |constraint| parent(constraint).is_some());
    let operations =
        keys.map(|constraint| AlterTableOperation::AddConstraint { constraint, not_valid: false });
    alter_table(table.name.clone(), operations.collect()).into()
}

/// The position and name of the `AUTO_INCREMENT` column.
fn counter(table: &CreateTable) -> Option<(usize, Ident)> {
    let mut columns = table.columns.iter().enumerate();
    let (place, column) = columns.find(|(_, column)| {
        column.options.iter().any(|option| matches!(option.option, ColumnOption::DialectSpecific(_)))
    })?;
    Some((place, column.name.clone()))
}

fn refuse_zero_ids(insert: &Insert, column: usize, name: &Ident) -> Result {
    let Some(SetExpr::Values(values)) = insert.source.as_ref().map(|source| &*source.body) else {
        return Ok(());
    };
    let listed = insert.columns.iter().position(|listed| key(listed) == name.value.to_lowercase());
    let place = if insert.columns.is_empty() { Some(column) } else { listed };
    let mut ids = values.rows.iter().filter_map(|row| row.get(place?));
    match ids
        .find(|id| matches!(id, Expr::Value(value) if ["0", "'0'"].contains(&value.to_string().as_str())))
    {
        Some(zero) => Err(Diagnostic::unsupported("inserting 0 as an AUTO_INCREMENT value")
            .at(Span::of(zero))
            .help("insert the row with another id, and then update that to 0")),
        None => Ok(()),
    }
}
