//! The form in which a type's values are indexed, sorted and grouped.

use std::borrow::Cow;

use super::collation::Sorting;
use super::{Collation, Enumeration, Type};
use crate::sql::value::time;
use crate::sql::{Dialect, Value};

impl Type {
    /// A value whose plain order and equality are those that this type gives `value`.
    #[inline]
    pub fn key(&self, value: Value) -> Value {
        match (self, &value) {
            (Self::Text { collation: Some(collation), .. }, Value::Text(text))
                if *collation != Collation::EXACT =>
            {
                match collation.sort_key(text) {
                    Cow::Borrowed(same) if same.len() == text.len() => value,
                    folded => Value::from(&*folded),
                }
            }
            _ => value,
        }
    }

    /// A key as people should read it.
    pub fn show_key(&self, key: &Value) -> String {
        match (self.collation(), key) {
            (Some(collation), Value::Text(key)) => collation.text_of(key),
            _ => key.to_string(),
        }
    }

    /// Whether the model knows the order of this type's values.
    pub fn has_known_order(&self) -> bool {
        self.collation().is_none_or(|collation| collation.sorting != Sorting::Tailored)
    }

    /// The key that stands among this type's keys where `value` does in a comparison with them.
    /// There is none if the comparison converts the column's side, or fails.
    #[inline]
    pub fn search_key(&self, value: &Value, dialect: Dialect) -> Option<Value> {
        match (self, value) {
            (Self::Int(_), Value::Int(int)) => Some(Value::Int(*int)),
            _ => self.converted_search_key(value, dialect),
        }
    }

    fn converted_search_key(&self, value: &Value, dialect: Dialect) -> Option<Value> {
        /// Up to here, every integer is a float.
        const EXACT_FLOATS: f64 = 9e15;
        let mysql = dialect == Dialect::Mysql;
        let converted = |ty: &Self| ty.cast(value.clone(), dialect).ok().filter(|value| !value.is_null());
        match (self, value) {
            (_, Value::Null) => Some(Value::Null),
            (Self::Unknown, _) => None,
            (Self::Text { .. }, Value::Text(_)) => Some(self.key(value.clone())),
            (Self::Text { .. }, Value::Enum(..) | Value::Uuid(_)) => Some(self.key(converted(&Self::TEXT)?)),
            (Self::Text { .. }, _) if mysql => None,
            (Self::Text { .. }, _) => Some(self.key(converted(&Self::TEXT)?)),
            (Self::Int(_) | Self::Decimal { .. }, _) => {
                let exact = match value {
                    Value::Int(_) | Value::Decimal(_) => value.clone(),
                    Value::Float(float) if float.abs() < EXACT_FLOATS => value.as_decimal()?.into(),
                    Value::Text(_) | Value::Bool(_) if mysql => converted(&Self::NUMERIC)?,
                    Value::Text(_) => converted(&self.unlimited())?,
                    _ => return None,
                };
                let whole = exact.as_int().filter(|_| matches!(self, Self::Int(_)));
                whole.map(Value::Int).or_else(|| exact.as_decimal().map(Value::from))
            }
            (Self::Float { .. }, Value::Int(_) | Value::Decimal(_) | Value::Text(_)) => {
                converted(&Self::DOUBLE)
            }
            (Self::Date, Value::Text(_)) if !mysql => converted(self),
            (Self::Date, Value::Text(_) | Value::Timestamp(_)) => {
                let micros = converted(&Self::TIMESTAMP)?.as_instant()?;
                Some(if micros % time::DAY == 0 { time::date_of(micros) } else { Value::Timestamp(micros) })
            }
            (Self::Timestamp { .. }, Value::Text(_) | Value::Date(_)) => converted(&Self::TIMESTAMPTZ),
            // MySQL finds no row for a label that does not exist, and the binder keeps its `<` off indexes.
            (Self::Enum(enumeration), Value::Text(_) | Value::Enum(..)) => {
                Enumeration::value(enumeration, value.as_str()?)
                    .or_else(|| mysql.then(|| value.to_string().into()))
            }
            (Self::Json, Value::Text(_)) if mysql => None,
            (Self::Array(_), Value::Array(_)) if self.matches(&Self::of(value)) => {
                converted(&self.unlimited()).filter(|key| key == value)
            }
            (_, Value::Text(_)) => converted(&self.unlimited()),
            (Self::Float { .. }, Value::Float(_)) => Some(value.clone()),
            _ => self.matches(&Self::of(value)).then(|| value.clone()),
        }
    }
}
