//! Values go to PostgreSQL as text, and come back in its binary forms.

use std::fmt::Write;

use bytes::BytesMut;
use postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};
use postgres_protocol::types::{self as wire, RangeBound};
use rust_decimal::Decimal;

use crate::sql::{self, Dialect, Interval, Value};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Sync + Send>>;

/// PostgreSQL counts from 2000, and racelab from 1970.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

#[derive(Debug)]
pub struct Sent<'a>(pub &'a Value);

impl ToSql for Sent<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull> {
        write!(out, "{}", self.0)?;
        Ok(if self.0.is_null() { IsNull::Yes } else { IsNull::No })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// A value that goes back in the binary form in which it came.
#[derive(Debug)]
pub struct Binary<'a>(pub &'a [u8]);

impl ToSql for Binary<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull> {
        out.extend_from_slice(self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// Whether racelab cannot read a type's binary form, and so receives its values as bytes.
pub fn is_rare(ty: &Type) -> bool {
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
        Type::RECORD,
    ];
    match ty.kind() {
        Kind::Array(element) | Kind::Range(element) => is_rare(element),
        Kind::Enum(_) => false,
        _ => !READ.contains(ty),
    }
}

pub struct Received(pub Value);

impl FromSql<'_> for Received {
    fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self> {
        if is_rare(ty) { Ok(Self(raw.to_vec().into())) } else { decode(ty, raw).map(Self) }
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
        // The server takes no value of an unnamed row type back, so it stays as bytes.
        Type::BYTEA | Type::RECORD => raw.to_vec().into(),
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
                Vec::from_sql(ty, raw)?.into_iter().map(|Received(value)| value).collect::<Vec<_>>().into()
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
