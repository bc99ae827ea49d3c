//! The form in which a version record travels: the row's number, its version, and its values.

use triomphe::Arc;

use super::{Instrumentation, ROW, VERSION};
use crate::schema::{ColumnId, TableId};
use crate::server::Kind;
use crate::server::history::{Version, VersionRecord};
use crate::server::sql::as_typed;
use crate::sql::{Type, Value};

/// The cells that come before the values.
const HEAD: [&str; 2] = [ROW, VERSION];

impl Instrumentation<'_> {
    /// The cells of the version record of the row that goes by `name`.
    pub(super) fn record(&self, table: TableId, name: &str) -> impl Iterator<Item = String> {
        let values = self.columns[table].iter().map(move |&column| self.value(table, column, name));
        HEAD.map(|column| format!("{name}.{column}")).into_iter().chain(values)
    }

    pub fn record_length(&self, table: TableId) -> usize {
        HEAD.len() + self.columns[table].len()
    }

    /// A value in an exact form. On MySQL the form must hold no comma.
    pub(super) fn value(&self, table: TableId, column: ColumnId, name: &str) -> String {
        let column = &self.catalog.tables[table].columns[column];
        let value = format!("{name}.{}", self.quoted(&column.name));
        match (self.kind, &column.ty) {
            (Kind::Mysql, Type::Int(_) | Type::Float { .. }) => {
                format!("ifnull(hex(CAST({value} + 0 AS BINARY)), '-')")
            }
            (Kind::Mysql, _) => format!("ifnull(hex(CAST({value} AS BINARY)), '-')"),
            (Kind::Sqlite, _) | (_, Type::Int(_)) => value,
            (Kind::Postgres, _) => format!("{value}::text"),
        }
    }

    /// `None` for a row that an outer join did not find.
    pub fn decode(&self, table: TableId, cells: &[Value]) -> Option<VersionRecord> {
        let number = |cell: &Value| match cell {
            Value::Int(int) => Some(int.cast_unsigned()),
            other => other.to_string().parse().ok(),
        };
        let version = Version::new(number(&cells[0])?, number(&cells[1])?);
        let blank = vec![Value::Null; self.catalog.tables[table].columns.len()];
        Some(VersionRecord {
            version,
            values: self.fill(blank, table, &self.columns[table], &cells[HEAD.len()..]),
        })
    }

    /// Puts the `cells` into these `columns` of a row, as the model would hold them.
    pub fn fill<'c>(
        &self,
        mut values: Vec<Value>,
        table: TableId,
        columns: impl IntoIterator<Item = &'c ColumnId>,
        cells: &[Value],
    ) -> Vec<Value> {
        for (&column, cell) in columns.into_iter().zip(cells) {
            let ty = &self.catalog.tables[table].columns[column].ty;
            let sent = if self.kind == Kind::Mysql { unhexed(&cell.to_string(), ty) } else { cell.clone() };
            values[column] = as_typed(sent, ty, self.kind.dialect());
        }
        values
    }
}

fn unhexed(digits: &str, ty: &Type) -> Value {
    let byte = |pair| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
    let Some(bytes) = digits.as_bytes().chunks(2).map(byte).collect::<Option<Vec<u8>>>() else {
        return Value::Null;
    };
    match (ty, std::str::from_utf8(&bytes)) {
        (Type::Bytes { .. }, _) | (_, Err(_)) => Value::Bytes(Arc::new(bytes)),
        (_, Ok(text)) => text.into(),
    }
}
