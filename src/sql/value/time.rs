//! Dates and times as microseconds, in UTC.

use std::sync::LazyLock;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use regex::Regex;

use super::Value;
use crate::sql::{Condition, SqlError};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// The longest that MySQL's `TIME` holds.
pub const MYSQL_MAX_TIME: i64 = 839 * HOUR - SECOND;

/// The instants of the years 1 to 9999.
const CALENDAR: std::ops::Range<i64> = -719_162 * DAY..2_932_897 * DAY;

pub fn overflow() -> SqlError {
    SqlError::new(Condition::DatetimeFieldOverflow, "the date or time is out of range")
}

/// PostgreSQL's `infinity` and `-infinity`.
pub fn is_infinite(micros: i64) -> bool {
    matches!(micros, i64::MIN | i64::MAX)
}

pub fn in_calendar(micros: Option<i64>) -> Result<i64, SqlError> {
    micros.filter(|micros| CALENDAR.contains(micros)).ok_or_else(overflow)
}

pub fn civil(micros: i64) -> Result<NaiveDateTime, SqlError> {
    DateTime::from_timestamp_micros(micros).map(|instant| instant.naive_utc()).ok_or_else(overflow)
}

pub fn midnight(year: i64, month: i64, day: i64) -> Result<i64, SqlError> {
    let date =
        || NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?);
    in_calendar(date().map(|date| date.and_time(NaiveTime::MIN).and_utc().timestamp_micros()))
}

pub fn date_of(micros: i64) -> Value {
    Value::Date(match micros {
        i64::MIN => i32::MIN,
        i64::MAX => i32::MAX,
        _ => micros.div_euclid(DAY) as i32,
    })
}

/// The microseconds in the last of `precision` digits of a second.
pub fn tick(precision: u8) -> i64 {
    10_i64.pow(6 - u32::from(precision.min(6)))
}

pub fn round(micros: i64, precision: u8) -> i64 {
    let tick = tick(precision);
    if is_infinite(micros) { micros } else { micros.saturating_add(tick / 2).div_euclid(tick) * tick }
}

fn malformed(kind: &str, text: &str) -> SqlError {
    SqlError::new(Condition::InvalidDatetimeFormat, format!("'{text}' is not a valid {kind}"))
}

/// `h:mm[:ss[.fff]]`, with any number of hours.
pub fn parse_clock(text: &str) -> Result<i64, SqlError> {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([+-]?)([0-9]{1,9}):([0-9]{1,2})(?::([0-9]{1,2}(?:\.[0-9]*)?))?$")
            .expect("a valid pattern")
    });
    let parts = CLOCK.captures(text.trim()).ok_or_else(|| malformed("time", text))?;
    let part = |group| parts.get(group).and_then(|part| part.as_str().parse::<f64>().ok()).unwrap_or(0.0);
    if part(3) >= 60.0 || part(4) >= 61.0 {
        return Err(overflow());
    }
    let micros = part(2) as i64 * HOUR + part(3) as i64 * MINUTE + libm::rint(part(4) * 1e6) as i64;
    Ok(if &parts[1] == "-" { -micros } else { micros })
}

/// An ISO 8601 date with an optional time, as the instant on the wall clock and its zone's offset.
pub fn parse_timestamp(text: &str) -> Result<(i64, i64), SqlError> {
    static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
        let date = r"([0-9]{4})[-/]?([0-9]{1,2})[-/]?([0-9]{1,2})";
        let zone = r"z|utc|gmt|([+-])([0-9]{1,2}):?([0-9]{2})?";
        Regex::new(&format!(r"^{date}(?:(?:t| +)([0-9:.]+) *(?:{zone})?)?$")).expect("a valid pattern")
    });
    let lower = text.trim().to_ascii_lowercase();
    match lower.as_str() {
        "infinity" => return Ok((i64::MAX, 0)),
        "-infinity" => return Ok((i64::MIN, 0)),
        "epoch" => return Ok((0, 0)),
        "now" | "today" | "tomorrow" | "yesterday" => {
            return Err(SqlError::unsupported(format!("'{text}' as a date; use now() or current_date")));
        }
        _ => {}
    }
    let parts = TIMESTAMP.captures(&lower).ok_or_else(|| malformed("date or timestamp", text))?;
    let part = |group| parts.get(group).and_then(|part| part.as_str().parse::<i64>().ok()).unwrap_or(0);
    let clock = parts.get(4).map_or(Ok(0), |clock| parse_clock(clock.as_str()))?;
    if clock > DAY {
        return Err(overflow());
    }
    let sign = if parts.get(5).is_some_and(|sign| sign.as_str() == "-") { -1 } else { 1 };
    Ok((midnight(part(1), part(2), part(3))? + clock, sign * (part(6) * HOUR + part(7) * MINUTE)))
}

pub fn date_text(micros: i64) -> String {
    match civil(micros) {
        Ok(civil) => civil.date().to_string(),
        Err(_) if micros < 0 => "-infinity".to_owned(),
        Err(_) => "infinity".to_owned(),
    }
}

/// `hh:mm:ss`, then `precision` digits of a second, or as many as it needs.
pub fn clock_text(micros: i64, precision: Option<u8>) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let [hours, minutes, seconds] =
        [micros / HOUR, micros % HOUR / MINUTE, micros % MINUTE / SECOND].map(i64::abs);
    let fraction = format!("{:06}", (micros % SECOND).abs());
    let fraction = match precision {
        Some(digits) => &fraction[..usize::from(digits.min(6))],
        None => fraction.trim_end_matches('0'),
    };
    let point = if fraction.is_empty() { "" } else { "." };
    format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{point}{fraction}")
}

pub fn timestamp_text(micros: i64, precision: Option<u8>) -> String {
    if is_infinite(micros) {
        return date_text(micros);
    }
    format!("{} {}", date_text(micros), clock_text(micros.rem_euclid(DAY), precision))
}
