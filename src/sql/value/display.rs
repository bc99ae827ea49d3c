//! Values as text, as SQL and as JSON.

use std::fmt::{self, Display};

use itertools::Itertools;
use serde::{Serialize, Serializer};

use super::{Value, list, number, time};
use crate::sql::Dialect;

/// What PostgreSQL's cast to `text` gives.
impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.pad("NULL"),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Decimal(value) => value.fmt(f),
            Self::Float(value) => f.pad(&number::float_text(*value, Dialect::Postgres)),
            Self::Text(text) | Self::Bits(text) => f.pad(text),
            Self::Enum(..) => f.pad(self.as_str().unwrap_or_default()),
            Self::Bytes(bytes) => write!(f, "\\x{}", hex::encode(&**bytes)),
            Self::Uuid(bits) => uuid::Uuid::from_u128(**bits).fmt(f),
            Self::Date(_) => f.pad(&time::date_text(self.as_instant().unwrap_or_default())),
            Self::Timestamp(micros) => f.pad(&time::timestamp_text(*micros, None)),
            Self::Time(micros) => f.pad(&time::clock_text(*micros, None)),
            Self::Interval(interval) => interval.fmt(f),
            Self::Array(elements) => f.pad(&list::array_text(elements, &Value::to_string)),
            Self::Json(json) => json.fmt(f),
            Self::Range(range) => f.pad(&range.text(&Value::to_string)),
        }
    }
}

impl Value {
    /// What the dialect's cast to text gives.
    pub fn to_text(&self, dialect: Dialect) -> String {
        match (dialect, self) {
            (Dialect::Mysql, Self::Bool(value)) => u8::from(*value).to_string(),
            (Dialect::Mysql, Self::Float(value)) => number::float_text(*value, dialect),
            (Dialect::Mysql, Self::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
            _ => self.to_string(),
        }
    }

    /// SQL that reads back as this value.
    pub fn literal(&self, dialect: Dialect) -> String {
        let quoted = || quote(&self.to_string(), dialect);
        match (dialect, self) {
            (_, Self::Null) => "NULL".to_owned(),
            (_, Self::Bool(_)) => self.to_string().to_uppercase(),
            (_, Self::Int(_) | Self::Decimal(_)) => self.to_string(),
            (_, Self::Text(_) | Self::Enum(..) | Self::Range(_)) => quoted(),
            (_, Self::Bits(digits)) => format!("B'{digits}'"),
            (_, Self::Date(_) | Self::Time(_) | Self::Timestamp(_)) => {
                format!("{} {}", self.type_name().to_uppercase(), quoted())
            }
            (Dialect::Postgres, Self::Json(_)) => format!("{}::jsonb", quoted()),
            (Dialect::Postgres, Self::Array(elements)) if elements.iter().all(Self::is_null) => quoted(),
            (Dialect::Postgres, Self::Array(elements)) => {
                format!("ARRAY[{}]", elements.iter().map(|element| element.literal(dialect)).join(", "))
            }
            (Dialect::Postgres, _) => format!("{}::{}", quoted(), self.type_name()),
            (Dialect::Mysql, Self::Float(value)) => format!("{value:e}"),
            (Dialect::Mysql, Self::Bytes(bytes)) => format!("X'{}'", hex::encode(&**bytes)),
            (Dialect::Mysql, Self::Json(_)) => format!("CAST({} AS JSON)", quoted()),
            (Dialect::Mysql, Self::Interval(interval)) => match interval.months {
                0 => format!("INTERVAL {} MICROSECOND", interval.length()),
                months => format!("INTERVAL {months} MONTH"),
            },
            (Dialect::Mysql, Self::Uuid(_) | Self::Array(_)) => quoted(),
        }
    }
}

fn quote(text: &str, dialect: Dialect) -> String {
    let text = text.replace('\'', "''");
    match dialect {
        Dialect::Postgres => format!("'{text}'"),
        Dialect::Mysql => format!("'{}'", text.replace('\\', "\\\\")),
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_none(),
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Int(value) => serializer.serialize_i64(*value),
            Self::Decimal(value) => number::serialize_decimal(value, serializer),
            Self::Float(value) if value.is_finite() => serializer.serialize_f64(*value),
            Self::Array(elements) => serializer.collect_seq(elements.iter()),
            Self::Json(json) => json.serialize(serializer),
            _ => serializer.collect_str(self),
        }
    }
}
