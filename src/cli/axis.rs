//! The value of `--vary`: a name, then values and ranges between commas.

use std::time::Duration;

use itertools::Itertools;
use rust_decimal::Decimal;

use crate::analysis::Axis;
use crate::limits;
use crate::script::Delay;

const FORMS: &str = "a range is 1..8, or 10..50:10 with a step, or 1..64:x2 with a factor";

pub fn parse(text: &str) -> Result<Axis, String> {
    let (name, list) = text.split_once('=').ok_or("write a name, `=` and values, such as workers=1,8,64")?;
    let mut values = Vec::new();
    for item in items(list) {
        match item.split_once("..") {
            _ if item.is_empty() => return Err("a value is missing".to_owned()),
            Some((first, rest)) if !item.starts_with(['"', '\'']) => values.extend(range(first, rest)?),
            _ => values.push(item.to_owned()),
        }
        if values.len() > limits::SWEEP_POINTS {
            return Err(format!("this is past the limit of {} points", limits::SWEEP_POINTS));
        }
    }
    Ok(Axis { name: name.trim().to_owned(), values: values.into_iter().unique().collect() })
}

/// The comma in `uniform(1ms, 3ms)` parts nothing.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let parts = move |character: char| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    list.split(parts).map(str::trim)
}

/// The range's values with both ends, but at most one more than the limit allows.
fn range(first: &str, rest: &str) -> Result<Vec<String>, String> {
    let (last, step) = rest.split_once(':').map_or((rest, None), |(last, step)| (last, Some(step.trim())));
    let unit = if Unit::Number.read(last).is_ok() { Unit::Number } else { Unit::Nanoseconds };
    let (first, last) = (unit.read(first)?, unit.read(last)?);
    let (factor, step) = match step {
        Some(step) if let Some(factor) = step.strip_prefix('x') => {
            (Unit::Number.read(factor)?, Decimal::ZERO)
        }
        Some(step) => (Decimal::ONE, unit.read(step)?),
        None if unit == Unit::Number => (Decimal::ONE, Decimal::ONE),
        None => return Err("a range of durations needs a step, such as 0ms..10ms:2ms".to_owned()),
    };
    let next = |value: &Decimal| value.checked_mul(factor)?.checked_add(step);
    if first > last || next(&first).is_some_and(|second| second <= first) {
        return Err(format!("this range does not rise; {FORMS}"));
    }
    let values = std::iter::successors(Some(first), next).take_while(|value| *value <= last);
    Ok(values.take(limits::SWEEP_POINTS + 1).map(|value| unit.write(value)).collect())
}

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Number,
    Nanoseconds,
}

impl Unit {
    fn read(self, text: &str) -> Result<Decimal, String> {
        let text = text.trim();
        match (self, text.parse()) {
            (Self::Number, _) => text.parse().map_err(|_| format!("`{text}` is not a number; {FORMS}")),
            (Self::Nanoseconds, Ok(Delay::Fixed(length)))
                if let Ok(nanos) = u64::try_from(length.as_nanos()) =>
            {
                Ok(nanos.into())
            }
            (Self::Nanoseconds, _) => Err(format!("the ends must be two numbers or two durations; {FORMS}")),
        }
    }

    fn write(self, value: Decimal) -> String {
        match self {
            Self::Number => value.normalize().to_string(),
            Self::Nanoseconds => {
                Delay::Fixed(Duration::from_nanos(value.try_into().unwrap_or(u64::MAX))).to_string()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn lists_and_ranges_mix() {
        for (list, values) in [
            ("1..3, 8,3", "1|2|3|8"),
            ("10..35:10", "10|20|30"),
            ("1..64:x4", "1|4|16|64"),
            ("0..0.3:0.1", "0|0.1|0.2|0.3"),
            ("1ms..4ms:x2", "1ms|2ms|4ms"),
            ("1s..3s:2s", "1s|3s"),
            ("uniform(1ms, 3ms),2ms", "uniform(1ms, 3ms)|2ms"),
        ] {
            assert_eq!(parse(&format!("a={list}")).unwrap().values.join("|"), values);
        }
    }

    #[test]
    fn a_range_that_never_ends_is_refused() {
        for list in ["0..8:x2", "1..8:x1", "1..8:0", "8..1", "1..8:-1", "1..99999999999", "1..", "1ms..5", ""]
        {
            assert!(parse(&format!("a={list}")).is_err(), "{list}");
        }
    }
}
