//! The forms in which values come from PostgreSQL. They go to it as text.

use postgres_protocol::types::{self as wire, RangeBound};
use postgres_types::{FromSql, Kind, Type};
use rust_decimal::Decimal;

use crate::sql::{self, Dialect, Interval, Value};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Sync + Send>>;

/// PostgreSQL counts from 2000, and racelab from 1970.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

/// The form in which a column is asked for.
pub enum Format {
    Binary(Type),
    /// For the types whose binary forms racelab cannot read.
    Text,
}

impl Format {
    pub fn of(ty: Type) -> Self {
        if is_rare(&ty) { Self::Text } else { Self::Binary(ty) }
    }

    /// What the protocol calls it.
    pub fn code(&self) -> i16 {
        matches!(self, Self::Binary(_)).into()
    }

    pub fn read(&self, raw: Option<&[u8]>) -> Result<Value> {
        match (self, raw) {
            (_, None) => Ok(Value::Null),
            (Self::Binary(ty), Some(raw)) => decode(ty, raw),
            (Self::Text, Some(raw)) => Ok(wire::text_from_sql(raw)?.into()),
        }
    }
}

fn is_rare(ty: &Type) -> bool {
    const READ: &[Type] = &[
        Type::BOOL,
        Type::INT2,
        Type::INT4,
        Type::INT8,
        Type::FLOAT4,
        Type::FLOAT8,
        Type::NUMERIC,
        Type::TEXT,
        Type::VARCHAR,
        Type::BPCHAR,
        Type::NAME,
        Type::BYTEA,
        Type::UUID,
        Type::DATE,
        Type::TIMESTAMP,
        Type::TIMESTAMPTZ,
        Type::TIME,
        Type::TIMETZ,
        Type::INTERVAL,
        Type::BIT,
        Type::VARBIT,
        Type::JSON,
        Type::JSONB,
        Type::VOID,
    ];
    match ty.kind() {
        Kind::Array(element) | Kind::Range(element) => is_rare(element),
        _ => !READ.contains(ty),
    }
}

struct Element(Value);

impl FromSql<'_> for Element {
    fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self> {
        decode(ty, raw).map(Self)
    }

    fn from_sql_null(_: &Type) -> Result<Self> {
        Ok(Self(Value::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

pub fn decode(ty: &Type, raw: &[u8]) -> Result<Value> {
    let json = |text| Ok(sql::Type::Json.cast(wire::text_from_sql(text)?.into(), Dialect::Postgres)?);
    Ok(match *ty {
        Type::BOOL => wire::bool_from_sql(raw)?.into(),
        Type::INT2 => Value::Int(wire::int2_from_sql(raw)?.into()),
        Type::INT4 => Value::Int(wire::int4_from_sql(raw)?.into()),
        Type::INT8 => Value::Int(wire::int8_from_sql(raw)?),
        Type::FLOAT4 => Value::Float(wire::float4_from_sql(raw)?.into()),
        Type::FLOAT8 => Value::Float(wire::float8_from_sql(raw)?),
        Type::NUMERIC => Decimal::from_sql(ty, raw)?.into(),
        Type::BPCHAR => wire::text_from_sql(raw)?.trim_end_matches(' ').into(),
        Type::BYTEA => raw.to_vec().into(),
        Type::UUID => Value::uuid(u128::from_be_bytes(wire::uuid_from_sql(raw)?)),
        Type::DATE => Value::Date(match wire::date_from_sql(raw)? {
            infinite @ (i32::MIN | i32::MAX) => infinite,
            days => days.saturating_add(EPOCH_DAYS),
        }),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => Value::Timestamp(match wire::timestamp_from_sql(raw)? {
            infinite @ (i64::MIN | i64::MAX) => infinite,
            micros => micros.saturating_add(EPOCH_MICROS),
        }),
        Type::TIME | Type::TIMETZ => Value::Time(i64::from_be_bytes(field(raw, 0)?)),
        Type::INTERVAL => Value::from(Interval {
            micros: i64::from_be_bytes(field(raw, 0)?),
            days: i32::from_be_bytes(field(raw, 8)?),
            months: i32::from_be_bytes(field(raw, 12)?),
        }),
        Type::BIT | Type::VARBIT => {
            let bits = wire::varbit_from_sql(raw)?;
            let digits = bits.bytes().iter().map(|byte| format!("{byte:08b}")).collect::<String>();
            Value::Bits(digits[..bits.len()].into())
        }
        Type::JSON => return json(raw),
        Type::JSONB => return json(raw.get(1..).unwrap_or_default()),
        _ => match ty.kind() {
            Kind::Array(_) => {
                Vec::from_sql(ty, raw)?.into_iter().map(|Element(value)| value).collect::<Vec<_>>().into()
            }
            Kind::Range(element) => range_text(element, raw)?.into(),
            _ => wire::text_from_sql(raw)?.into(),
        },
    })
}

fn field<const N: usize>(raw: &[u8], start: usize) -> Result<[u8; N]> {
    Ok(*raw.get(start..).and_then(<[u8]>::first_chunk).ok_or("a value is cut short")?)
}

fn range_text(element: &Type, raw: &[u8]) -> Result<String> {
    let wire::Range::Nonempty(lower, upper) = wire::range_from_sql(raw)? else {
        return Ok("empty".to_owned());
    };
    let end = |bound| -> Result<(bool, String)> {
        let is_inclusive = matches!(bound, RangeBound::Inclusive(_));
        Ok(match bound {
            RangeBound::Inclusive(Some(raw)) | RangeBound::Exclusive(Some(raw)) => {
                (is_inclusive, format!("\"{}\"", decode(element, raw)?))
            }
            _ => (false, String::new()),
        })
    };
    let ((has_lower, lower), (has_upper, upper)) = (end(lower)?, end(upper)?);
    Ok(format!("{}{lower},{upper}{}", if has_lower { '[' } else { '(' }, if has_upper { ']' } else { ')' }))
}
