//! SQLite cannot run a setup that is written for PostgreSQL, so its tables are made from the catalog.
//! The catalog's checks, defaults and index expressions are called back into racelab by number.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use rusqlite::functions::FunctionFlags;

use super::{decimal, decode, encode};
use crate::handler::{EPOCH, Interpreter, RandomSource};
use crate::schema::{Catalog, Column, ColumnId, Table, Timing};
use crate::server::sql::{as_typed, quoted};
use crate::source::Diagnostic;
use crate::sql::expr::{Expr, Special};
use crate::sql::{Dialect, SqlError, Type, Value};

pub struct Layout {
    /// Each expression, with the types of the row that it reads.
    expressions: Vec<(Expr, Vec<Type>)>,
    /// When the clock stood where the model's starts, which has made the first rows.
    start: Instant,
    has_decimals: bool,
}

pub(super) fn has_decimals(catalog: &Catalog) -> bool {
    catalog
        .tables
        .iter()
        .flat_map(|table| &table.columns)
        .any(|column| matches!(column.ty, Type::Decimal { .. }))
}

/// The triggers that round what is written to a table's decimal columns to their scales.
fn rounding(table: &Table, id: usize) -> Vec<String> {
    let rounded = table.columns.iter().filter_map(|column| match column.ty {
        Type::Decimal { digits: Some((_, scale)), .. } => {
            Some((name(&column.name), format!("round({}, {scale})", name(&column.name))))
        }
        _ => None,
    });
    let sets = rounded.clone().map(|(column, rounded)| format!("{column} = {rounded}")).join(", ");
    let differs = rounded.map(|(column, rounded)| format!("{column} <> {rounded}")).join(" OR ");
    let trigger = |event| {
        format!(
            "CREATE TRIGGER racelab_round_{event}_{id} AFTER {event} ON {0} \
             BEGIN UPDATE {0} SET {sets} WHERE _rowid_ = NEW._rowid_ AND ({differs}); END",
            name(&table.name)
        )
    };
    if sets.is_empty() { Vec::new() } else { ["INSERT", "UPDATE"].map(trigger).into() }
}

fn lacks(what: &str, table: &Table) -> Diagnostic {
    Diagnostic::new(format!("SQLite cannot hold {what} of `{}`", table.name))
        .help("use PostgreSQL for this scenario")
}

impl Layout {
    /// Also returns the statements that make the tables. `extras` gives more columns for each.
    pub fn new(catalog: &Catalog, extras: &[Vec<String>]) -> Result<(Self, Vec<String>), Diagnostic> {
        let mut layout =
            Self { expressions: Vec::new(), start: Instant::now(), has_decimals: has_decimals(catalog) };
        let mut statements = Vec::new();
        for (table, extras) in catalog.tables.iter().zip(extras) {
            if !table.exclusions.is_empty() {
                return Err(lacks("the exclusion constraint", table));
            }
            let counts_otherwise = |function| matches!(function, Special::NextVal(id) if !catalog.sequences[id].counts_from_one());
            if table
                .columns
                .iter()
                .flat_map(|column| &column.default)
                .any(|value| value.calls(counts_otherwise))
            {
                return Err(lacks("the start or step of the sequence", table));
            }
            let mut parts: Vec<String> = table
                .columns
                .iter()
                .enumerate()
                .map(|(id, column)| layout.column(table, id, column))
                .try_collect()?;
            parts.extend_from_slice(extras);
            for check in &table.checks {
                parts.push(format!(
                    "CONSTRAINT {} CHECK ({})",
                    name(&check.name),
                    layout.call(&check.condition, table)
                ));
            }
            for key in &table.foreign_keys {
                let parent = &catalog.tables[key.parent];
                parts.push(format!(
                    "FOREIGN KEY ({}) REFERENCES {} ({}) ON DELETE {} ON UPDATE {}{}",
                    names(table, &key.columns),
                    name(&parent.name),
                    names(parent, &key.parent_columns),
                    key.on_delete,
                    key.on_update,
                    if key.timing == Timing::InitiallyDeferred {
                        " DEFERRABLE INITIALLY DEFERRED"
                    } else {
                        ""
                    },
                ));
            }
            statements.push(format!("CREATE TABLE {} ({})", name(&table.name), parts.join(", ")));
            statements.extend(rounding(table, statements.len()));
            for index in &table.indexes {
                if index.timing != Timing::NotDeferrable || !index.nulls_distinct {
                    return Err(lacks(&format!("the key `{}`", index.name), table));
                }
                let keys = index.keys.iter().map(|(key, _)| layout.call(key, table)).join(", ");
                let filter =
                    index.predicate.as_ref().map(|filter| format!(" WHERE {}", layout.call(filter, table)));
                statements.push(format!(
                    "CREATE {}INDEX {} ON {} ({keys}){}",
                    if index.unique { "UNIQUE " } else { "" },
                    name(&index.name),
                    name(&table.name),
                    filter.unwrap_or_default(),
                ));
            }
        }
        Ok((layout, statements))
    }

    fn column(&mut self, table: &Table, id: ColumnId, column: &Column) -> Result<String, Diagnostic> {
        let affinity = match column.ty {
            Type::Bool | Type::Int(_) => "INTEGER",
            Type::Decimal { .. } | Type::Float { .. } => "REAL",
            Type::Bytes { .. } => "BLOB",
            Type::Interval | Type::Array(_) | Type::Json | Type::Range(_) => {
                return Err(lacks(&format!("the {} column `{}`", column.ty, column.name), table));
            }
            _ => "TEXT",
        };
        let is_key = table.primary_columns() == Some(vec![id]);
        let default = match &column.default {
            _ if column.generated.is_some() => return Err(lacks("the generated column", table)),
            Some(value) if value.calls(|function| matches!(function, Special::NextVal(_))) => match is_key {
                true => " PRIMARY KEY AUTOINCREMENT".to_owned(),
                false => return Err(lacks("a sequence outside the key", table)),
            },
            Some(value) => {
                self.expressions.push((value.clone(), Vec::new()));
                format!(" DEFAULT (racelab_default({}))", self.expressions.len() - 1)
            }
            // SQLite numbers the rows of such a key by itself.
            None if is_key && matches!(column.ty, Type::Int(_)) => " PRIMARY KEY".to_owned(),
            None => String::new(),
        };
        Ok(format!(
            "{} {affinity}{}{default}",
            name(&column.name),
            if column.not_null { " NOT NULL" } else { "" }
        ))
    }

    fn call(&mut self, value: &Expr, table: &Table) -> String {
        if let Expr::Column(column) = value {
            return names(table, &[column.column]);
        }
        self.expressions
            .push((value.clone(), table.columns.iter().map(|column| column.ty.clone()).collect()));
        let row = names(table, &(0..table.columns.len()).collect_vec());
        format!("racelab_value({}, {row})", self.expressions.len() - 1)
    }

    pub fn now(&self) -> i64 {
        EPOCH + self.start.elapsed().as_micros() as i64
    }

    pub(super) fn install(self: &Arc<Self>, database: &rusqlite::Connection) -> rusqlite::Result<()> {
        let stored = |result: Result<Value, SqlError>| match result {
            Ok(value) => Ok(encode(&value)),
            Err(error) => Err(rusqlite::Error::UserFunctionError(error.into())),
        };
        if self.has_decimals {
            decimal::install(database)?;
        }
        let flags = FunctionFlags::SQLITE_UTF8;
        let this = self.clone();
        database.create_scalar_function(
            "racelab_value",
            -1,
            flags | FunctionFlags::SQLITE_DETERMINISTIC,
            move |call| {
                let (value, types) = &this.expressions[call.get::<u32>(0)? as usize];
                let row = types
                    .iter()
                    .zip(1..)
                    .map(|(ty, place)| as_typed(decode(call.get_raw(place)), ty, Dialect::Postgres));
                stored(value.eval_on(&[&row.collect_vec()]))
            },
        )?;
        let this = self.clone();
        database.create_scalar_function("racelab_default", 1, flags, move |call| {
            let mut random =
                RandomSource { now: this.now(), ..RandomSource::new(RandomState::new().hash_one(()), 0) };
            stored(
                Interpreter::default()
                    .evaluate(&this.expressions[call.get::<u32>(0)? as usize].0, &mut random),
            )
        })
    }
}

fn name(name: &str) -> String {
    quoted(name, Dialect::Postgres)
}

fn names(table: &Table, columns: &[ColumnId]) -> String {
    columns.iter().map(|&column| name(&table.columns[column].name)).join(", ")
}
