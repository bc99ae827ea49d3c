//! Functions of dates and times.

use chrono::{Datelike, NaiveDateTime};
use rust_decimal::Decimal;

use super::Kind::{Any, Float, Int, Number, Text, Timestamp};
use super::{Arguments, Function, Outcome, bigint, double, int, like_first, mysql, postgres};
use crate::sql::value::time::{self, DAY, HOUR, MINUTE, SECOND};
use crate::sql::{Interval, SqlError, Type, Value};

/// One of MySQL's functions that is a field of `EXTRACT` by another name.
macro_rules! field {
    ($names:literal, $field:literal) => {
        field!($names, $field, 0)
    };
    ($names:literal, $field:literal, $offset:literal) => {
        mysql($names, &[Any], int, |a| Ok(mysql_field(a, $field, &a[0])?.map(|field| field + $offset).into()))
    };
}

pub static FUNCTIONS: &[Function] = &[
    postgres(
        "EXTRACT",
        &[Text, Any],
        |_| Type::NUMERIC,
        |a| extract(a.text(0), &temporal(a, &a[1])?).map(Value::from),
    ),
    postgres("date_part", &[Text, Any], double, |a| {
        Type::DOUBLE.cast(extract(a.text(0), &temporal(a, &a[1])?)?.into(), a.dialect())
    }),
    mysql("EXTRACT", &[Text, Any], int, |a| {
        mysql_field(a, &a.text(0).to_lowercase(), &a[1]).map(Value::from)
    }),
    field!("year", "year"),
    field!("quarter", "quarter"),
    field!("month", "month"),
    field!("day dayofmonth", "day"),
    field!("hour", "hour"),
    field!("minute", "minute"),
    field!("second", "second"),
    field!("microsecond", "microsecond"),
    field!("dayofyear", "doy"),
    field!("dayofweek", "dow", 1),
    field!("weekday", "isodow", -1),
    field!("weekofyear", "isoweek"),
    postgres("date_trunc", &[Text, Timestamp], |types| instant_type(&types[1]), truncate),
    mysql("TRUNCATE_TIME", &[Timestamp, Int], like_first, |a| {
        Ok(Value::Timestamp(a.instant(0).saturating_sub(a.instant(0).rem_euclid(time::tick(a.int(1) as u8)))))
    }),
    postgres("OVERLAPS", &[Timestamp, Timestamp, Timestamp, Timestamp], |_| Type::Bool, overlaps)
        .sees_nulls(),
    postgres(
        "timezone",
        &[Text, Timestamp],
        |types| rezoned(&types[1]),
        |a| match offset(a.text(0)) {
            Ok(0) => Ok(a[1].clone()),
            _ => Err(unknown_zone(a.text(0))),
        },
    ),
    mysql(
        "convert_tz",
        &[Timestamp, Text, Text],
        |_| Type::TIMESTAMP,
        |a| {
            Ok(Value::Timestamp(
                Interval::from_micros(offset(a.text(2))? - offset(a.text(1))?).after(a.instant(0))?,
            ))
        },
    ),
    postgres("to_timestamp", &[Float], |_| Type::TIMESTAMPTZ, |a| from_seconds(a.float(0))),
    mysql(
        "from_unixtime",
        &[Number],
        |_| Type::TIMESTAMP,
        |a| Ok(from_seconds(a.float(0)).ok().filter(|_| a.float(0) >= 0.0).into()),
    ),
    mysql(
        "UNIX_TIMESTAMP",
        &[Timestamp],
        |_| Type::Unknown,
        |a| {
            let micros = a.instant(0).max(0);
            Ok(if micros % SECOND == 0 { (micros / SECOND).into() } else { Decimal::new(micros, 6).into() })
        },
    ),
    postgres(
        "make_date",
        &[Int, Int, Int],
        |_| Type::Date,
        |a| time::midnight(a.int(0), a.int(1), a.int(2)).map(time::date_of),
    ),
    postgres("make_time", &[Int, Int, Float], |_| Type::TIME, |a| clock(a, 0).map(Value::Time)),
    postgres("make_timestamp", &[Int, Int, Int, Int, Int, Float], |_| Type::TIMESTAMP, make_timestamp),
    postgres("make_timestamptz", &[Int, Int, Int, Int, Int, Float], |_| Type::TIMESTAMPTZ, make_timestamp),
    super::function("date", &[Timestamp], |_| Type::Date, |a| Ok(time::date_of(a.instant(0)))),
    mysql("time", &[Any], |_| Type::TIME, |a| Type::TIME.cast(a[0].clone(), a.dialect())),
    mysql("timestamp", &[Timestamp], |_| Type::TIMESTAMP, |a| Ok(a[0].clone())),
    mysql(
        "last_day",
        &[Timestamp],
        |_| Type::Date,
        |a| {
            let civil = time::civil(a.instant(0))?;
            time::midnight(civil.year().into(), civil.month().into(), civil.num_days_in_month().into())
                .map(time::date_of)
        },
    ),
    mysql("datediff", &[Timestamp, Timestamp], int, |a| {
        Ok((a.instant(0).div_euclid(DAY) - a.instant(1).div_euclid(DAY)).into())
    }),
    mysql(
        "timediff",
        &[Any, Any],
        |_| Type::TIME,
        |a| {
            Ok(match (temporal(a, &a[0])?, temporal(a, &a[1])?) {
                (Value::Time(end), Value::Time(start)) => end.checked_sub(start),
                (end, start) => {
                    end.as_instant().zip(start.as_instant()).and_then(|(end, start)| end.checked_sub(start))
                }
            }
            .map(mysql_time)
            .into())
        },
    ),
    mysql("time_to_sec", &[Any], bigint, |a| match Type::TIME.cast(a[0].clone(), a.dialect())? {
        Value::Time(micros) => Ok((micros / SECOND).into()),
        _ => Ok(Value::Null),
    }),
    mysql("sec_to_time", &[Int], |_| Type::TIME, |a| Ok(mysql_time(a.int(0).saturating_mul(SECOND)))),
    mysql("TIMESTAMPDIFF", &[Any, Timestamp, Timestamp], bigint, |a| {
        let Value::Interval(unit) = &a[0] else { return Ok(Value::Null) };
        Ok(match unit.months {
            0 => a.instant(2).saturating_sub(a.instant(1)).checked_div(unit.length() as i64).into(),
            months => Value::Int((age(a.instant(2), a.instant(1))?.months / months).into()),
        })
    }),
    postgres(
        "age",
        &[Timestamp, Timestamp],
        |_| Type::Interval,
        |a| age(a.instant(0), a.instant(1)).map(Value::from),
    ),
];

fn instant_type(ty: &Type) -> Type {
    Type::Timestamp { zoned: !matches!(ty, Type::Timestamp { zoned: false, .. }), precision: None }
}

fn rezoned(ty: &Type) -> Type {
    Type::Timestamp { zoned: matches!(ty, Type::Timestamp { zoned: false, .. }), precision: None }
}

/// A period holds its start and not its end, whichever of the two is written first.
fn overlaps(a: &Arguments<'_>) -> Outcome {
    let period = |first: usize| match (a[first].as_instant(), a[first + 1].as_instant()) {
        (Some(one), Some(other)) => Some((one.min(other), Some(one.max(other)))),
        (one, other) => Some((one.or(other)?, None)),
    };
    let (Some(one), Some(other)) = (period(0), period(2)) else { return Ok(Value::Null) };
    let ((start, end), (later_start, later_end)) = (one.min(other), one.max(other));
    let is_known = end.is_some() && later_end.is_some();
    let begins_within = start < later_start && end.is_some_and(|end| later_start < end);
    Ok((begins_within || is_known).then_some(begins_within || start == later_start).into())
}

fn unknown_zone(zone: &str) -> SqlError {
    SqlError::unsupported(format!("the time zone '{zone}'; every clock is in UTC"))
}

fn offset(zone: &str) -> Result<i64, SqlError> {
    match zone.to_ascii_lowercase().as_str() {
        "utc" | "etc/utc" | "gmt" | "z" | "system" => Ok(0),
        _ => time::parse_clock(zone).map_err(|_| unknown_zone(zone)),
    }
}

fn mysql_time(micros: i64) -> Value {
    Value::Time(micros.clamp(-time::MYSQL_MAX_TIME, time::MYSQL_MAX_TIME))
}

fn from_seconds(seconds: f64) -> Outcome {
    time::in_calendar(seconds.is_finite().then(|| libm::rint(seconds * 1e6) as i64)).map(Value::Timestamp)
}

/// The time of day in the three arguments from `first`.
fn clock(a: &Arguments<'_>, first: usize) -> Result<i64, SqlError> {
    let (hour, minute, second) = (a.int(first), a.int(first + 1), a.float(first + 2));
    if !(0..24).contains(&hour) || !(0..60).contains(&minute) || !(0.0..=60.0).contains(&second) {
        return Err(time::overflow());
    }
    Ok(hour * HOUR + minute * MINUTE + libm::rint(second * 1e6) as i64)
}

fn make_timestamp(a: &Arguments<'_>) -> Outcome {
    Ok(Value::Timestamp(time::midnight(a.int(0), a.int(1), a.int(2))? + clock(a, 3)?))
}

/// `value`, read as a timestamp, a time or an interval if it is not one yet.
fn temporal(a: &Arguments<'_>, value: &Value) -> Outcome {
    let read = |ty: Type| ty.assign(value.clone(), a.dialect());
    match value {
        Value::Date(_) | Value::Time(_) | Value::Timestamp(_) | Value::Interval(_) => Ok(value.clone()),
        _ if a.mysql() => Ok(read(Type::TIMESTAMP).or_else(|_| read(Type::TIME)).unwrap_or_default()),
        _ => read(Type::TIMESTAMPTZ).or_else(|error| read(Type::Interval).map_err(|_| error)),
    }
}

fn mysql_field(a: &Arguments<'_>, field: &str, value: &Value) -> Result<Option<i64>, SqlError> {
    let value = temporal(a, value)?;
    let whole = |field| Ok(extract(field, &value)?.and_then(|field| Value::from(field.trunc()).as_int()));
    match field {
        "microsecond" => Ok(whole("microseconds")?.map(|micros| micros % SECOND)),
        "week" | "epoch" => Err(SqlError::unsupported(format!("`EXTRACT({field} …)` on MySQL"))),
        "isoweek" => whole("week"),
        _ => whole(field),
    }
}

fn extract(field: &str, value: &Value) -> Result<Option<Decimal>, SqlError> {
    let field = field.to_lowercase();
    let field = field.strip_suffix('s').unwrap_or(&field);
    let (clock, epoch, date_field) = match (value, value.as_instant()) {
        (Value::Time(micros), _) => (*micros, i128::from(*micros), None),
        (Value::Interval(interval), _) => {
            // A whole year counts 365.25 days, which is 5.25 more than its months do.
            let epoch = interval.length() + i128::from(interval.months / 12) * i128::from(21 * DAY / 4);
            let parts =
                [("year", interval.months / 12), ("month", interval.months % 12), ("day", interval.days)];
            (interval.micros, epoch, parts.iter().find(|(name, _)| *name == field).map(|(_, part)| *part))
        }
        (_, Some(micros)) if !time::is_infinite(micros) => {
            (micros.rem_euclid(DAY), micros.into(), calendar_field(field, time::civil(micros)?))
        }
        _ => return Ok(None),
    };
    Ok(Some(match field {
        "epoch" if matches!(value, Value::Date(_)) => (epoch / i128::from(SECOND)).into(),
        "epoch" => Decimal::from_i128_with_scale(epoch, 6),
        "hour" => (clock / HOUR).into(),
        "minute" => (clock % HOUR / MINUTE).into(),
        "second" => Decimal::new(clock % MINUTE, 6),
        "millisecond" => Decimal::new(clock % MINUTE, 3),
        "microsecond" => (clock % MINUTE).into(),
        _ => date_field
            .ok_or_else(|| SqlError::unsupported(format!("the field `{field}` of {}", value.type_name())))?
            .into(),
    }))
}

fn calendar_field(field: &str, civil: NaiveDateTime) -> Option<i32> {
    Some(match field {
        "year" => civil.year(),
        "isoyear" => civil.iso_week().year(),
        "decade" => civil.year() / 10,
        "century" => (civil.year() + 99) / 100,
        "quarter" => civil.quarter() as i32,
        "month" => civil.month() as i32,
        "week" => civil.iso_week().week() as i32,
        "day" => civil.day() as i32,
        "doy" => civil.ordinal() as i32,
        "dow" => civil.weekday().num_days_from_sunday() as i32,
        "isodow" => civil.weekday().number_from_monday() as i32,
        "timezone" | "timezone_hour" | "timezone_minute" => 0,
        _ => return None,
    })
}

fn truncate(a: &Arguments<'_>) -> Outcome {
    const FIRST_MONDAY: i64 = 4 * DAY;
    let unit = Interval::unit(&a.text(0).to_lowercase()).filter(|unit| unit.months <= 12);
    let unit = unit.ok_or_else(|| SqlError::invalid_argument(format!("cannot truncate to '{}'", a[0])))?;
    let micros = a.instant(1);
    Ok(Value::Timestamp(match unit.months {
        _ if time::is_infinite(micros) => micros,
        0 => micros - (micros - FIRST_MONDAY).rem_euclid(unit.length() as i64),
        months => {
            let civil = time::civil(micros)?;
            time::midnight(civil.year().into(), (civil.month() - civil.month0() % months as u32).into(), 1)?
        }
    }))
}

/// `end - start` in whole months, then days, then time.
fn age(end: i64, start: i64) -> Result<Interval, SqlError> {
    if end < start {
        return age(start, end)?.negated();
    }
    let (last, first) = (time::civil(end)?, time::civil(start)?);
    let micros = end.rem_euclid(DAY) - start.rem_euclid(DAY);
    let days = last.day() as i32 - first.day() as i32 - i32::from(micros < 0);
    let months =
        (last.year() - first.year()) * 12 + last.month() as i32 - first.month() as i32 - i32::from(days < 0);
    Ok(Interval {
        months,
        days: days.rem_euclid(if days < 0 { first.num_days_in_month().into() } else { 32 }),
        micros: micros.rem_euclid(DAY),
    })
}
