//! A prepared statement's values as literals, and the rows of a reply as values.

use std::collections::BTreeMap;
use std::io;

use mysql::Column;
use mysql::consts::{ColumnFlags, ColumnType};
use mysql_common::io::{BufMutExt, ParseBuf};
use mysql_common::value::{BinValue, TextValue, ValueDeserializer};

use crate::proxy::literals::{bind, is_number};
use crate::proxy::statement::Text;
use crate::proxy::wire::{LIMIT, malformed, within};
use crate::server::mysql::decode;
use crate::sql::{Dialect, Value};

/// The bytes of COM_STMT_EXECUTE before its values: the command, the statement, its flags and a count.
const EXECUTE_HEAD: usize = 10;

pub struct Prepared {
    text: Text,
    parameters: usize,
    /// Two bytes for each parameter. A client sends them only when they change.
    types: Vec<u8>,
    /// The values that were sent in pieces for the next execution.
    long_values: BTreeMap<usize, Vec<u8>>,
}

impl Prepared {
    pub fn new(text: Text, parameters: usize) -> Self {
        Self { text, parameters, types: Vec::new(), long_values: BTreeMap::new() }
    }

    pub fn extend(&mut self, parameter: usize, piece: &[u8]) -> io::Result<()> {
        within(self.long_values.values().map(Vec::len).sum::<usize>() + piece.len(), LIMIT)?;
        self.long_values.entry(parameter).or_default().extend_from_slice(piece);
        Ok(())
    }

    pub fn reset(&mut self) {
        self.long_values.clear();
    }

    /// The statement that a COM_STMT_EXECUTE runs, and the command with all its types and values. The server
    /// may never see an earlier one, so each must be complete.
    pub fn execute(&mut self, command: &[u8], escapes: bool) -> io::Result<(Text, Vec<u8>)> {
        let mut long_values = std::mem::take(&mut self.long_values);
        if self.parameters == 0 {
            return Ok((self.text.clone(), command.to_vec()));
        }
        let mut fields = ParseBuf(command);
        let head = fields.checked_eat(EXECUTE_HEAD + self.parameters.div_ceil(8)).ok_or_else(malformed)?;
        if fields.checked_eat_u8().ok_or_else(malformed)? != 0 {
            self.types = fields.checked_eat(2 * self.parameters).ok_or_else(malformed)?.to_vec();
        }
        let (mut whole, mut literals) = ([head, &[1], &self.types].concat(), Vec::new());
        for place in 0..self.parameters {
            let types = self.types.get(2 * place..2 * place + 2).ok_or_else(malformed)?;
            let ty = ColumnType::try_from(types[0]).map_err(|_| malformed())?;
            let (null_byte, null_bit) = (EXECUTE_HEAD + place / 8, 1 << (place % 8));
            let value = if let Some(bytes) = long_values.remove(&place) {
                whole[null_byte] &= !null_bit;
                whole.put_lenenc_str(&bytes);
                mysql::Value::Bytes(bytes)
            } else if head[null_byte] & null_bit != 0 {
                mysql::Value::NULL
            } else {
                let rest = fields.0;
                let value = binary_value(&mut fields, ty, types[1] & 0x80 != 0)?;
                whole.extend_from_slice(&rest[..rest.len() - fields.len()]);
                value
            };
            literals.push(literal(value, ty, escapes));
        }
        Ok((bind(&self.text, &literals, Dialect::Mysql), whole))
    }
}

/// `escapes` is whether a backslash escapes in a string, which depends on `sql_mode`.
fn literal(value: mysql::Value, ty: ColumnType, escapes: bool) -> Text {
    use ColumnType::*;
    let is_blob =
        matches!(ty, MYSQL_TYPE_TINY_BLOB | MYSQL_TYPE_BLOB | MYSQL_TYPE_MEDIUM_BLOB | MYSQL_TYPE_LONG_BLOB);
    let is_decimal = matches!(ty, MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL);
    let float =
        |float: f64| Text { sql: Value::Float(float).literal(Dialect::Mysql), is_exact: float.is_finite() };
    match value {
        mysql::Value::Float(single) => float(single.into()),
        mysql::Value::Double(double) => float(double),
        mysql::Value::Bytes(bytes) => Text::exact(match str::from_utf8(&bytes) {
            Ok(text) if is_decimal && is_number(text) => text.to_owned(),
            Ok(text) if !is_blob && !text.contains('\0') && (escapes || !text.contains('\\')) => {
                Value::from(text).literal(Dialect::Mysql)
            }
            Ok(_) if !is_blob => format!("_utf8mb4 {}", Value::from(bytes).literal(Dialect::Mysql)),
            _ => Value::from(bytes).literal(Dialect::Mysql),
        }),
        other => Text::exact(other.as_sql(true)),
    }
}

/// The library panics on a type that it does not expect, and on a time too long to write.
fn binary_value(fields: &mut ParseBuf, ty: ColumnType, is_unsigned: bool) -> io::Result<mysql::Value> {
    use ColumnType::*;
    const MOST_DAYS: u32 = 1 << 20;
    let ty = match ty {
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG => ty,
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE | MYSQL_TYPE_NULL | MYSQL_TYPE_YEAR => ty,
        MYSQL_TYPE_DATE | MYSQL_TYPE_TIME | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => ty,
        _ => MYSQL_TYPE_VAR_STRING,
    };
    let flags = if is_unsigned { ColumnFlags::UNSIGNED_FLAG } else { ColumnFlags::empty() };
    match fields.parse::<ValueDeserializer<BinValue>>((ty, flags))?.0 {
        mysql::Value::Time(_, days, ..) if days > MOST_DAYS => Err(malformed()),
        value => Ok(value),
    }
}

pub fn row(payload: &[u8], columns: &[Column], is_binary: bool) -> io::Result<Vec<Value>> {
    /// A binary row starts with a zero byte, and its first two bits for `NULL` are unused.
    const FIRST_NULL_BIT: usize = 10;
    let mut fields = ParseBuf(payload);
    let head = if is_binary { (FIRST_NULL_BIT + columns.len()).div_ceil(8) } else { 0 };
    let nulls = fields.checked_eat(head).ok_or_else(malformed)?;
    let read = |(column, bit): (&Column, usize)| {
        let value = if !is_binary {
            fields.parse::<ValueDeserializer<TextValue>>(())?.0
        } else if nulls[bit / 8] & 1 << (bit % 8) != 0 {
            mysql::Value::NULL
        } else {
            binary_value(
                &mut fields,
                column.column_type(),
                column.flags().contains(ColumnFlags::UNSIGNED_FLAG),
            )?
        };
        Ok(decode((value, column)))
    };
    columns.iter().zip(FIRST_NULL_BIT..).map(read).collect()
}
