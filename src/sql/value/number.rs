//! Reading, rounding and writing numbers.

use std::fmt::{Display, LowerExp};

use rust_decimal::{Decimal, RoundingStrategy};
use serde::ser::{Error, Serialize, Serializer};

use super::Value;
use crate::sql::Dialect;

/// An integer, as a decimal if it needs more than 64 bits.
pub fn from_wide(int: i128) -> Option<Value> {
    match i64::try_from(int) {
        Ok(int) => Some(int.into()),
        Err(_) => Decimal::try_from_i128_with_scale(int, 0).ok().map(Value::from),
    }
}

pub fn parse_decimal(text: &str) -> Option<Decimal> {
    let text = text.trim();
    if numeric_prefix(text) != text {
        return None;
    }
    if text.contains(['e', 'E']) { Decimal::from_scientific(text).ok() } else { text.parse().ok() }
}

/// The longest start of `text` that is a number, which is all of it that MySQL reads.
pub fn numeric_prefix(text: &str) -> &str {
    let text = text.trim_start();
    let bytes = text.as_bytes();
    let sign = |at: usize| at + usize::from(matches!(bytes.get(at), Some(b'+' | b'-')));
    let digits = |at: usize| at + bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let mut end = digits(sign(0));
    if bytes.get(end) == Some(&b'.') {
        end = digits(end + 1);
    }
    if !bytes[..end].iter().any(u8::is_ascii_digit) {
        return "";
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) && digits(sign(end + 1)) > sign(end + 1) {
        end = digits(sign(end + 1));
    }
    &text[..end]
}

/// The decimal that a float's shortest text spells.
pub fn decimal_from_float(float: f64) -> Option<Decimal> {
    float.to_string().parse().ok()
}

/// Rounds half away from zero to `scale` places, and pads to them as far as 28 digits allow.
pub fn round(decimal: Decimal, scale: u32) -> Decimal {
    let mut rounded = decimal.round_dp_with_strategy(scale, RoundingStrategy::MidpointAwayFromZero);
    rounded.rescale(scale.min(Decimal::MAX_SCALE));
    rounded
}

/// The shortest text that reads back as `float`, with an exponent where the server uses one.
pub fn float_text(float: impl Display + LowerExp, dialect: Dialect) -> String {
    let scientific = format!("{float:e}");
    let Some((digits, exponent)) = scientific.split_once('e') else {
        return scientific.replace("inf", "Infinity");
    };
    match (dialect, exponent.parse::<i32>().unwrap_or_default()) {
        (Dialect::Postgres, -4..15) | (Dialect::Mysql, -15..15) => float.to_string(),
        (Dialect::Postgres, exponent) => format!("{digits}e{exponent:+03}"),
        (Dialect::Mysql, _) => scientific,
    }
}

/// With every digit, and so not by way of a float.
pub fn serialize_decimal<S: Serializer>(decimal: &Decimal, serializer: S) -> Result<S::Ok, S::Error> {
    decimal.to_string().parse::<serde_json::Number>().map_err(S::Error::custom)?.serialize(serializer)
}
