//! Lengths of time, in the three parts that do not convert into one another exactly.

use std::fmt::{self, Display};
use std::sync::LazyLock;

use chrono::Months;
use regex::Regex;
use rust_decimal::Decimal;

use super::number;
use super::time::{self, DAY, HOUR, MINUTE, SECOND};
use crate::sql::{Condition, SqlError};

#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    pub(crate) fn from_micros(micros: i64) -> Self {
        Self { micros, ..Self::default() }
    }

    pub(crate) fn from_days(days: i32) -> Self {
        Self { days, ..Self::default() }
    }

    /// The interval of one unit, given the unit's name in lower case.
    pub(crate) fn unit(name: &str) -> Option<Self> {
        let months = |months| Self { months, ..Self::default() };
        Some(match name {
            "us" | "usec" | "usecs" | "microsecond" | "microseconds" => Self::from_micros(1),
            "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => Self::from_micros(1000),
            "s" | "sec" | "secs" | "second" | "seconds" => Self::from_micros(SECOND),
            "m" | "min" | "mins" | "minute" | "minutes" => Self::from_micros(MINUTE),
            "h" | "hr" | "hrs" | "hour" | "hours" => Self::from_micros(HOUR),
            "d" | "day" | "days" => Self::from_days(1),
            "w" | "week" | "weeks" => Self::from_days(7),
            "mon" | "mons" | "month" | "months" => months(1),
            "quarter" => months(3),
            "y" | "yr" | "yrs" | "year" | "years" => months(12),
            "decade" | "decades" => months(120),
            "century" | "centuries" => months(1200),
            _ => return None,
        })
    }

    /// PostgreSQL's forms: `1 day 2 hours ago`, `1 day 02:00:00` and ISO 8601's `P1DT2H`.
    pub(crate) fn parse(text: &str) -> Result<Self, SqlError> {
        static PART: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^[ ,]*([+-]? *[0-9.:]+) *([a-z]*)").expect("a valid pattern"));
        let malformed =
            || SqlError::new(Condition::InvalidDatetimeFormat, format!("'{text}' is not a valid interval"));
        let mut words = text.trim().trim_start_matches('@').to_ascii_lowercase();
        if let Some(iso) = words.strip_prefix('p') {
            let (date, clock) = iso.split_once('t').unwrap_or((iso, ""));
            words = format!("{}{clock}", date.replace('m', "mon"));
        }
        let (mut rest, ago) = words.strip_suffix(" ago").map_or((&*words, false), |rest| (rest, true));
        let mut total = Self::default();
        loop {
            let part = PART.captures(rest).ok_or_else(malformed)?;
            rest = &rest[part[0].len()..];
            let amount = part[1].replace(' ', "");
            total = total.plus(if amount.contains(':') && part[2].is_empty() {
                Self::from_micros(time::parse_clock(&amount)?)
            } else {
                let bare = if rest.is_empty() { "second" } else { "day" };
                let unit =
                    Self::unit(if part[2].is_empty() { bare } else { &part[2] }).ok_or_else(malformed)?;
                unit.times(number::parse_decimal(&amount).ok_or_else(malformed)?)?
            })?;
            if rest.is_empty() {
                return if ago { total.negated() } else { Ok(total) };
            }
        }
    }

    /// Microseconds, with 30 days to a month: what intervals are compared by.
    pub(crate) fn length(&self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * i128::from(DAY) + i128::from(self.micros)
    }

    pub(crate) fn plus(self, other: Self) -> Result<Self, SqlError> {
        Ok(Self {
            months: self.months.checked_add(other.months).ok_or_else(time::overflow)?,
            days: self.days.checked_add(other.days).ok_or_else(time::overflow)?,
            micros: self.micros.checked_add(other.micros).ok_or_else(time::overflow)?,
        })
    }

    pub(crate) fn negated(self) -> Result<Self, SqlError> {
        Ok(Self {
            months: self.months.checked_neg().ok_or_else(time::overflow)?,
            days: self.days.checked_neg().ok_or_else(time::overflow)?,
            micros: self.micros.checked_neg().ok_or_else(time::overflow)?,
        })
    }

    /// Fractions of a month spill into days, and fractions of a day into the time.
    pub(crate) fn times(self, factor: Decimal) -> Result<Self, SqlError> {
        let scaled = || {
            // Rounding first keeps a third of three days from falling just short of one.
            let part = |amount: i64| Some(Decimal::from(amount).checked_mul(factor)?.round_dp(16));
            let months = part(self.months.into())?;
            let days =
                part(self.days.into())?.checked_add((months.fract() * Decimal::from(30)).round_dp(6))?;
            let micros = part(self.micros)?.checked_add(days.fract() * Decimal::from(DAY))?;
            Some(Self {
                months: months.trunc().try_into().ok()?,
                days: days.trunc().try_into().ok()?,
                micros: micros.round().try_into().ok()?,
            })
        };
        scaled().ok_or_else(time::overflow)
    }

    /// The instant that is this long after `start`. A day past a month's end becomes its last day.
    pub(crate) fn after(self, mut start: i64) -> Result<i64, SqlError> {
        if time::is_infinite(start) {
            return Ok(start);
        }
        if self.months != 0 {
            let (civil, months) = (time::civil(start)?, Months::new(self.months.unsigned_abs()));
            let moved = if self.months < 0 {
                civil.checked_sub_months(months)
            } else {
                civil.checked_add_months(months)
            };
            start = moved.ok_or_else(time::overflow)?.and_utc().timestamp_micros();
        }
        time::in_calendar((i128::from(start) + Self { months: 0, ..self }.length()).try_into().ok())
    }
}

impl Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        let mut after_negative = false;
        let sign = |needed| if needed { "+" } else { "" };
        for (amount, unit) in [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")] {
            if amount != 0 {
                let plural = if amount == 1 { "" } else { "s" };
                parts.push(format!("{}{amount} {unit}{plural}", sign(after_negative && amount > 0)));
                after_negative = amount < 0;
            }
        }
        if self.micros != 0 || parts.is_empty() {
            parts.push(format!(
                "{}{}",
                sign(after_negative && self.micros > 0),
                time::clock_text(self.micros, None)
            ));
        }
        f.pad(&parts.join(" "))
    }
}
