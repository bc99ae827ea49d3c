//! Conversions between types.
//!
//! A cast and a store into a column convert alike, and differ in what they do with a value that does
//! not fit. A store fails. A cast cuts text short, and on MySQL also makes what it can of bad input.

use rust_decimal::Decimal;

use super::{Enumeration, IntType, Type};
use crate::sql::value::{list, number, time};
use crate::sql::{Condition, Dialect, Interval, Json, Range, SqlError, Value};

impl Type {
    /// `value` as a column of this type stores it.
    #[inline]
    pub fn assign(&self, value: Value, dialect: Dialect) -> Result<Value, SqlError> {
        match (self, &value) {
            (Self::Int(ty), Value::Int(int)) if ty.holds(*int) => Ok(value),
            _ => Conversion { to: self, dialect, explicit: false }.apply(value),
        }
    }

    /// `CAST(value AS self)`.
    pub fn cast(&self, value: Value, dialect: Dialect) -> Result<Value, SqlError> {
        Conversion { to: self, dialect, explicit: true }.apply(value)
    }

    /// `value` as text, with what only its type knows: a zone, or how many digits to show.
    pub fn text_of(&self, value: &Value, dialect: Dialect) -> String {
        match (self, value, dialect) {
            (Self::Timestamp { zoned: true, .. }, Value::Timestamp(micros), Dialect::Postgres)
                if !time::is_infinite(*micros) =>
            {
                format!("{value}+00")
            }
            (Self::Timestamp { precision, .. }, Value::Timestamp(micros), Dialect::Mysql) => {
                time::timestamp_text(*micros, precision.or((micros % time::SECOND != 0).then_some(6)))
            }
            (Self::Time { precision }, Value::Time(micros), Dialect::Mysql) => {
                time::clock_text(*micros, *precision)
            }
            (Self::Float { single: true, .. }, Value::Float(float), _) => {
                number::float_text(*float as f32, dialect)
            }
            (Self::Array(element), Value::Array(elements), _) => {
                list::array_text(elements, &|value| element.text_of(value, dialect))
            }
            (Self::Range(element), Value::Range(range), _) => {
                range.text(&|value| element.text_of(value, dialect))
            }
            _ => value.to_text(dialect),
        }
    }
}

#[derive(Clone, Copy)]
struct Conversion<'a> {
    to: &'a Type,
    dialect: Dialect,
    explicit: bool,
}

impl Conversion<'_> {
    fn mysql(self) -> bool {
        self.dialect == Dialect::Mysql
    }

    fn lenient(self) -> bool {
        self.explicit && self.mysql()
    }

    fn mismatch(self, value: &Value) -> SqlError {
        SqlError::new(
            Condition::DatatypeMismatch,
            format!("cannot convert {} to {}", value.type_name(), self.to),
        )
    }

    fn out_of_range(self) -> SqlError {
        SqlError::out_of_range(self.to)
    }

    fn too_long(self) -> SqlError {
        SqlError::new(Condition::StringDataRightTruncation, format!("the value is too long for {}", self.to))
    }

    fn apply(self, value: Value) -> Result<Value, SqlError> {
        let inner = |to, value| Conversion { to, ..self }.apply(value);
        match (self.to, &value) {
            (Type::Unknown, _)
            | (_, Value::Null)
            | (Type::Bool, Value::Bool(_))
            | (Type::Uuid, Value::Uuid(_))
            | (Type::Interval, Value::Interval(_))
            | (Type::Json, Value::Json(_))
            | (Type::Range(_), Value::Range(_)) => Ok(value),
            (Type::Bool, _) => self.boolean(&value).map(Value::Bool),
            (Type::Int(ty), _) => self.integer(*ty, &value),
            (Type::Decimal { digits, unsigned }, _) => self.decimal(*digits, *unsigned, &value),
            (Type::Float { single, unsigned }, _) => self.float(*single, *unsigned, &value),
            (Type::Text { limit, fixed, .. }, _) => self.text(*limit, *fixed, value),
            (Type::Bytes { limit, fixed }, _) => self.bytes(*limit, *fixed, &value),
            (Type::Bits { limit, fixed }, _) => self.bits(*limit, *fixed, &value),
            (Type::Enum(enumeration), _) => match (value.as_str(), value.as_int()) {
                (Some(label), _) => Enumeration::value(enumeration, label),
                (_, Some(place))
                    if self.mysql() && (1..=enumeration.labels.len() as i64).contains(&place) =>
                {
                    Some(Value::member(enumeration, place as u32 - 1))
                }
                _ => None,
            }
            .ok_or_else(|| SqlError::invalid_text(self.to, &value.to_string())),
            (Type::Uuid, Value::Text(text)) => uuid::Uuid::try_parse(text)
                .map(|uuid| Value::uuid(uuid.as_u128()))
                .map_err(|_| SqlError::invalid_text(self.to, text)),
            (Type::Date | Type::Time { .. } | Type::Timestamp { .. }, _) => match self.temporal(&value) {
                Err(_) if self.lenient() => Ok(Value::Null),
                Err(error) if self.mysql() => {
                    Err(SqlError::new(Condition::InvalidDatetimeFormat, error.to_string()))
                }
                result => result,
            },
            (Type::Interval, Value::Text(text)) => Interval::parse(text).map(Value::from),
            (Type::Interval, Value::Time(micros)) => Ok(Interval::from_micros(*micros).into()),
            (Type::Json, Value::Text(text)) => Json::parse(text).map(Value::from),
            (Type::Json, _) => Ok(Json::from_value(&value, self.dialect).into()),
            (Type::Array(_), Value::Text(text)) => self.apply(list::parse_array(text)?.into()),
            (Type::Array(element), Value::Array(elements)) => {
                let elements = elements.iter().map(|value| inner(element, value.clone()));
                elements.collect::<Result<Vec<_>, _>>().map(Value::from)
            }
            (Type::Range(element), Value::Text(text)) => {
                Range::parse(text, &|bound| inner(element, bound)).map(Value::from)
            }
            _ => Err(self.mismatch(&value)),
        }
    }

    fn boolean(self, value: &Value) -> Result<bool, SqlError> {
        match value {
            _ if self.mysql() => Ok(self.number(value)?.as_f64() != Some(0.0)),
            Value::Int(int) if self.explicit => Ok(*int != 0),
            Value::Json(json) if matches!(**json, Json::Bool(_)) => Ok(**json == Json::Bool(true)),
            Value::Text(text) => match text.trim().to_ascii_lowercase().as_str() {
                "t" | "true" | "y" | "yes" | "on" | "1" => Ok(true),
                "f" | "false" | "n" | "no" | "off" | "0" => Ok(false),
                _ => Err(SqlError::invalid_text(self.to, text)),
            },
            _ => Err(self.mismatch(value)),
        }
    }

    /// An integer, a decimal or a float with the numeric value of `value`.
    fn number(self, value: &Value) -> Result<Value, SqlError> {
        match value {
            Value::Int(_) | Value::Decimal(_) | Value::Float(_) => Ok(value.clone()),
            Value::Bool(value) if self.mysql() || self.explicit => Ok(i64::from(*value).into()),
            Value::Text(text) => self.parse_number(text),
            Value::Json(json) => match &**json {
                Json::Number(number) => Ok((*number).into()),
                Json::Bool(value) if self.mysql() => Ok(i64::from(*value).into()),
                json if self.mysql() => self.parse_number(&json.unquoted()),
                json => Err(SqlError::invalid_argument(format!("the JSON value {json} is not a number"))),
            },
            _ if !self.mysql() => Err(self.mismatch(value)),
            Value::Enum(member) => Ok((i64::from(member.1) + 1).into()),
            Value::Date(_) | Value::Time(_) | Value::Timestamp(_) => {
                self.parse_number(&value.to_string().replace(['-', ':', ' '], ""))
            }
            _ => self.parse_number(&value.to_text(self.dialect)),
        }
    }

    fn parse_number(self, text: &str) -> Result<Value, SqlError> {
        let mut digits = if self.lenient() { number::numeric_prefix(text) } else { text.trim() };
        if matches!(self.to, Type::Int(_)) {
            let whole = digits.split(['.', 'e', 'E']).next().unwrap_or_default();
            if self.lenient() {
                digits = whole;
            } else if !self.mysql() && whole != digits {
                return Err(SqlError::invalid_text(self.to, text));
            }
        }
        let exact = number::parse_decimal(digits).filter(|_| !matches!(self.to, Type::Float { .. }));
        exact
            .map(Value::from)
            .or_else(|| digits.parse().ok().map(Value::Float))
            .or_else(|| self.lenient().then_some(Value::Int(0)))
            .ok_or_else(|| SqlError::invalid_text(self.to, text))
    }

    fn integer(self, ty: IntType, value: &Value) -> Result<Value, SqlError> {
        let wide = match value {
            Value::Bits(digits) => {
                let bits = u64::from_str_radix(digits, 2).ok().filter(|_| digits.len() <= ty.bits.into());
                let spare = 64 - ty.bits;
                i128::from((bits.ok_or_else(|| self.out_of_range())? << spare).cast_signed() >> spare)
            }
            // How dumps and drivers write a `BIT` column.
            Value::Bytes(bytes) if self.mysql() && !self.explicit && bytes.len() <= 8 => {
                bytes.iter().fold(0, |int, byte| int << 8 | i128::from(*byte))
            }
            _ => match self.number(value)? {
                Value::Float(float) if float.is_nan() => return Err(self.out_of_range()),
                Value::Float(float) => libm::rint(float) as i128,
                exact => number::round(exact.as_decimal().unwrap_or_default(), 0).mantissa(),
            },
        };
        let fitted = match (self.lenient(), ty.unsigned) {
            (true, true) => (wide.clamp(i64::MIN.into(), u64::MAX.into()) as u64).into(),
            (true, false) => (wide.clamp(i64::MIN.into(), u64::MAX.into()) as i64).into(),
            (false, _) => wide,
        };
        ty.value(fitted).ok_or_else(|| self.out_of_range())
    }

    fn decimal(self, digits: Option<(u32, u32)>, unsigned: bool, value: &Value) -> Result<Value, SqlError> {
        let mut decimal = match self.number(value)? {
            // PostgreSQL trusts 15 digits of a float.
            Value::Float(float) if !self.mysql() => {
                format!("{float:.14e}").parse().ok().and_then(number::decimal_from_float)
            }
            number => number.as_decimal(),
        }
        .filter(|decimal| !unsigned || *decimal >= Decimal::ZERO)
        .ok_or_else(|| self.out_of_range())?;
        if let Some((precision, scale)) = digits {
            decimal = number::round(decimal, scale);
            let bound = 10_i128.checked_pow(precision - scale).unwrap_or(i128::MAX);
            if decimal.trunc().mantissa().abs() >= bound {
                let nines = 10_i128.checked_pow(precision).filter(|_| self.lenient());
                let signed = nines.map(|power| (power - 1) * decimal.mantissa().signum());
                decimal = signed
                    .and_then(|nines| Decimal::try_from_i128_with_scale(nines, scale).ok())
                    .ok_or_else(|| self.out_of_range())?;
            }
        }
        Ok(decimal.into())
    }

    fn float(self, single: bool, unsigned: bool, value: &Value) -> Result<Value, SqlError> {
        let wide = self.number(value)?.as_f64().unwrap_or_default();
        let float = if single { f64::from(wide as f32) } else { wide };
        if (unsigned && float < 0.0) || (!float.is_finite() && (wide.is_finite() || self.mysql())) {
            return Err(self.out_of_range());
        }
        Ok(Value::Float(float))
    }

    fn text(self, limit: Option<u32>, fixed: bool, value: Value) -> Result<Value, SqlError> {
        let text = match value {
            Value::Text(text) => text,
            other => other.to_text(self.dialect).into(),
        };
        let limit = limit.map(|limit| limit as usize).filter(|&limit| text.len() > limit);
        let end = limit.and_then(|limit| text.char_indices().nth(limit)).map_or(text.len(), |(end, _)| end);
        let (kept, cut) = text.split_at(end);
        if !self.explicit && cut.bytes().any(|byte| byte != b' ') {
            return Err(self.too_long());
        }
        let kept = if fixed { kept.trim_end_matches(' ') } else { kept };
        Ok(if kept.len() == text.len() { Value::Text(text) } else { kept.into() })
    }

    fn bytes(self, limit: Option<u32>, fixed: bool, value: &Value) -> Result<Value, SqlError> {
        let mut bytes = match value {
            Value::Bytes(bytes) => bytes.to_vec(),
            _ if self.mysql() => value.to_text(self.dialect).into_bytes(),
            Value::Text(text) => match text.strip_prefix("\\x") {
                Some(digits) => hex::decode(digits).map_err(|_| SqlError::invalid_text(self.to, text))?,
                None if text.contains('\\') => return Err(SqlError::unsupported("bytea's escape format")),
                None => text.as_bytes().to_vec(),
            },
            _ => return Err(self.mismatch(value)),
        };
        match limit.map(|limit| limit as usize) {
            Some(limit) if bytes.len() > limit && !self.explicit => return Err(self.too_long()),
            Some(limit) if bytes.len() > limit || fixed => bytes.resize(limit, 0),
            _ => {}
        }
        Ok(bytes.into())
    }

    fn bits(self, limit: Option<u32>, fixed: bool, value: &Value) -> Result<Value, SqlError> {
        let limit = limit.map(|limit| limit as usize);
        let mut digits: String = match (value, limit) {
            (Value::Int(int), Some(limit)) if self.explicit && fixed => {
                (0..limit).rev().map(|place| if int >> place.min(63) & 1 == 1 { '1' } else { '0' }).collect()
            }
            (Value::Bits(digits), _) => digits.to_string(),
            (Value::Text(text), _) => match text.strip_prefix(['x', 'X']) {
                Some(hex) => hex.chars().map(|digit| Some(format!("{:04b}", digit.to_digit(16)?))).collect(),
                None => text.bytes().all(|digit| matches!(digit, b'0' | b'1')).then(|| text.to_string()),
            }
            .ok_or_else(|| SqlError::invalid_text(self.to, text))?,
            _ => return Err(self.mismatch(value)),
        };
        match limit {
            Some(limit) if self.explicit && (fixed || digits.len() > limit) => {
                digits = digits.chars().chain(std::iter::repeat('0')).take(limit).collect();
            }
            Some(limit) if fixed && digits.len() != limit => {
                let message = format!("{} bits do not fit {}", digits.len(), self.to);
                return Err(SqlError::new(Condition::StringDataLengthMismatch, message));
            }
            Some(limit) if digits.len() > limit => return Err(self.too_long()),
            _ => {}
        }
        Ok(Value::Bits(digits.into()))
    }

    fn temporal(self, value: &Value) -> Result<Value, SqlError> {
        let zoned = self.mysql() || matches!(self.to, Type::Timestamp { zoned: true, .. });
        let instant = || match value {
            Value::Text(text) => {
                time::parse_timestamp(text).map(|(wall, offset)| if zoned { wall - offset } else { wall })
            }
            Value::Int(digits) if self.mysql() => Ok(time::parse_timestamp(&digits.to_string())?.0),
            _ => value.as_instant().ok_or_else(|| self.mismatch(value)),
        };
        let rounded =
            |micros, precision: &Option<u8>| precision.map_or(micros, |digits| time::round(micros, digits));
        Ok(match self.to {
            Type::Time { precision } => {
                let micros = match value {
                    Value::Time(micros) => *micros,
                    Value::Interval(interval) => interval.micros.rem_euclid(time::DAY),
                    Value::Text(text) if !text.get(4..).is_some_and(|rest| rest.starts_with('-')) => {
                        time::parse_clock(text)?
                    }
                    _ => instant()?.rem_euclid(time::DAY),
                };
                let range =
                    if self.mysql() { -time::MYSQL_MAX_TIME..=time::MYSQL_MAX_TIME } else { 0..=time::DAY };
                if !range.contains(&micros) {
                    return Err(time::overflow());
                }
                Value::Time(rounded(micros, precision))
            }
            Type::Timestamp { precision, .. } => Value::Timestamp(rounded(instant()?, precision)),
            _ => time::date_of(instant()?),
        })
    }
}
