//! Functions of text. Places count characters, from 1.

use itertools::Itertools;

use super::Kind::{Any, Int, Printed, Text};
use super::{
    Arguments, Function, Outcome, boolean, check_length, count, function, int, mysql, postgres, text,
};
use crate::sql::{Condition, SqlError, Value};

pub static FUNCTIONS: &[Function] = &[
    postgres("JOIN_TEXT", &[Printed, Printed], text, |a| Ok(joined(a, "").into())),
    mysql("concat", &[Printed], text, |a| Ok(joined(a, "").into())).repeated(1),
    postgres("concat", &[Printed], text, |a| Ok(joined(a, "").into())).repeated(1).sees_nulls(),
    function("concat_ws", &[Text, Printed], text, |a| {
        Ok(a[0].as_str().map(|between| joined(&a[1..], between)).into())
    })
    .repeated(1)
    .sees_nulls(),
    postgres("format", &[Text, Printed], text, format).optional(1).repeated(1).sees_nulls(),
    mysql("lower lcase", &[Text], text, |a| Ok(a.text(0).to_lowercase().into())),
    mysql("upper ucase", &[Text], text, |a| Ok(a.text(0).to_uppercase().into())),
    postgres("initcap", &[Text], text, |a| {
        let words = a.text(0).split_inclusive(|char: char| !char.is_alphanumeric());
        Ok(words
            .map(|word| slice(word, 0, 1).to_uppercase() + &slice(word, 1, i64::MAX).to_lowercase())
            .join("")
            .into())
    }),
    function("char_length character_length", &[Text], int, |a| Ok(length(a.text(0)).into())),
    postgres("length", &[Any], int, |a| match &a[0] {
        Value::Bytes(bytes) => Ok(count(bytes.len())),
        other => Ok(length(&other.to_string()).into()),
    }),
    mysql("length", &[Any], int, |a| Ok(count(a.bytes(0).len()))),
    function("octet_length", &[Any], int, |a| Ok(count(a.bytes(0).len()))),
    postgres("substring substr", &[Text, Int, Int], text, |a| {
        if a.int_or(2, 0) < 0 {
            return Err(SqlError::new(Condition::SubstringError, "a substring's length cannot be negative"));
        }
        let start = a.int(1).saturating_sub(1);
        Ok(slice(a.text(0), start, start.saturating_add(a.int_or(2, i64::MAX))).into())
    })
    .optional(1),
    mysql("substring substr mid", &[Text, Int, Int], text, |a| {
        let start = if a.int(1) < 0 { length(a.text(0)) + a.int(1) } else { a.int(1) - 1 };
        Ok(if start < 0 { "" } else { slice(a.text(0), start, start.saturating_add(a.int_or(2, i64::MAX))) }
            .into())
    })
    .optional(1),
    function("left", &[Text, Int], text, |a| Ok(slice(a.text(0), 0, kept(a)).into())),
    function("right", &[Text, Int], text, |a| {
        Ok(slice(a.text(0), length(a.text(0)).saturating_sub(kept(a)), i64::MAX).into())
    }),
    function("BTRIM", &[Text, Text], text, |a| Ok(trim_end(a, trim_start(a)).into())).optional(1),
    postgres("btrim", &[Text, Text], text, |a| Ok(trim_end(a, trim_start(a)).into())).optional(1),
    function("ltrim LTRIM", &[Text, Text], text, |a| Ok(trim_start(a).into())).optional(1),
    function("rtrim RTRIM", &[Text, Text], text, |a| Ok(trim_end(a, a.text(0)).into())).optional(1),
    function("lpad", &[Text, Int, Text], text, |a| pad(a, |text, padding| format!("{padding}{text}")))
        .optional(1),
    function("rpad", &[Text, Int, Text], text, |a| pad(a, |text, padding| format!("{text}{padding}")))
        .optional(1),
    function("repeat", &[Text, Int], text, |a| repeat(a.text(0), a.int(1))),
    mysql("space", &[Int], text, |a| repeat(" ", a.int(0))),
    function("reverse", &[Text], text, |a| Ok(a.text(0).chars().rev().collect::<String>().into())),
    function("replace", &[Text, Text, Text], text, |a| {
        if a.text(1).is_empty() {
            return Ok(a[0].clone());
        }
        check_length(a.text(0).matches(a.text(1)).count().saturating_mul(a.text(2).len()))?;
        Ok(a.text(0).replace(a.text(1), a.text(2)).into())
    }),
    postgres("translate", &[Text, Text, Text], text, |a| {
        let translated = |char| {
            a.text(1).chars().position(|from| from == char).map_or(Some(char), |at| a.text(2).chars().nth(at))
        };
        Ok(a.text(0).chars().filter_map(translated).collect::<String>().into())
    }),
    postgres("strpos", &[Text, Text], int, |a| Ok(find(a, a.text(0), a.text(1), 1))),
    mysql("instr", &[Text, Text], int, |a| Ok(find(a, a.text(0), a.text(1), 1))),
    mysql("locate", &[Text, Text, Int], int, |a| Ok(find(a, a.text(1), a.text(0), a.int_or(2, 1))))
        .optional(1),
    postgres("starts_with ^@", &[Text, Text], boolean, |a| Ok(a.text(0).starts_with(a.text(1)).into())),
    postgres("split_part", &[Text, Text, Int], text, |a| {
        let parts = if a.text(1).is_empty() { vec![a.text(0)] } else { a.text(0).split(a.text(1)).collect() };
        let skipped = a
            .int(2)
            .unsigned_abs()
            .checked_sub(1)
            .ok_or_else(|| SqlError::invalid_argument("fields count from 1"))?;
        let part =
            if a.int(2) > 0 { parts.get(skipped as usize) } else { parts.iter().nth_back(skipped as usize) };
        Ok(part.copied().unwrap_or_default().into())
    }),
    mysql("substring_index", &[Text, Text, Int], text, |a| {
        let (whole, separator, wanted) = (a.text(0), a.text(1), a.int(2).unsigned_abs() as usize);
        let parts = if separator.is_empty() { Vec::new() } else { whole.split(separator).collect_vec() };
        let skipped = if a.int(2) < 0 { parts.len().saturating_sub(wanted) } else { 0 };
        Ok(parts.iter().skip(skipped).take(wanted).join(separator).into())
    }),
    mysql("find_in_set", &[Text, Text], int, |a| {
        let place = a.text(1).split(',').position(|item| a.rules.collation.order(item, a.text(0)).is_eq());
        Ok(count(place.filter(|_| !a.text(1).is_empty()).map_or(0, |place| place + 1)))
    }),
    mysql("elt", &[Int, Text], text, |a| {
        Ok(usize::try_from(a.int(0))
            .ok()
            .filter(|place| *place > 0)
            .and_then(|place| a.get(place))
            .cloned()
            .into())
    })
    .repeated(1)
    .sees_nulls(),
    mysql(
        "strcmp",
        &[Text, Text],
        int,
        |a| Ok((a.rules.collation.order(a.text(0), a.text(1)) as i64).into()),
    ),
    postgres("ascii", &[Text], int, |a| Ok(a.text(0).chars().next().map_or(0, |char| char as i64).into())),
    mysql("ascii", &[Text], int, |a| Ok(a.text(0).bytes().next().map_or(0, i64::from).into())),
    postgres("chr", &[Int], text, |a| {
        let char = u32::try_from(a.int(0)).ok().filter(|code| *code > 0).and_then(char::from_u32);
        let error = || SqlError::new(Condition::ProgramLimitExceeded, format!("{} is not a character", a[0]));
        Ok(char.ok_or_else(error)?.to_string().into())
    }),
];

fn joined(parts: &[Value], between: &str) -> String {
    parts.iter().filter_map(Value::as_str).join(between)
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// The characters from `start` up to `end`, counted from 0, as far as there are any.
fn slice(text: &str, start: i64, end: i64) -> &str {
    let offset =
        |place: i64| text.char_indices().nth(place.max(0) as usize).map_or(text.len(), |(offset, _)| offset);
    &text[offset(start)..offset(end.max(start))]
}

/// How many characters `left` and `right` keep. To PostgreSQL, a negative number is how many to drop.
fn kept(a: &Arguments<'_>) -> i64 {
    if a.int(1) < 0 && !a.mysql() { length(a.text(0)) + a.int(1) } else { a.int(1) }
}

/// MySQL trims repeats of a text, and PostgreSQL any of its characters.
fn trim_start<'a>(a: &'a Arguments<'_>) -> &'a str {
    let (text, unwanted) = (a.text(0), a.text_or(1, " "));
    if a.mysql() {
        text.trim_start_matches(unwanted)
    } else {
        text.trim_start_matches(|char| unwanted.contains(char))
    }
}

fn trim_end<'a>(a: &Arguments<'_>, text: &'a str) -> &'a str {
    let unwanted = a.text_or(1, " ");
    if a.mysql() {
        text.trim_end_matches(unwanted)
    } else {
        text.trim_end_matches(|char| unwanted.contains(char))
    }
}

fn pad(a: &Arguments<'_>, join: fn(&str, &str) -> String) -> Outcome {
    let (text, wanted, filler) = (slice(a.text(0), 0, a.int(1)), a.int(1), a.text_or(2, " "));
    let missing = wanted.saturating_sub(length(text)).max(0) as usize;
    check_length(missing)?;
    Ok(match a.mysql() {
        true if wanted < 0 => Value::Null,
        true if missing > 0 && filler.is_empty() => "".into(),
        _ => join(text, &filler.chars().cycle().take(missing).collect::<String>()).into(),
    })
}

fn repeat(text: &str, times: i64) -> Outcome {
    let times = times.max(0) as usize;
    check_length(text.len().saturating_mul(times))?;
    Ok(text.repeat(times).into())
}

fn find(a: &Arguments<'_>, haystack: &str, needle: &str, from: i64) -> Value {
    if !(1..=length(haystack) + 1).contains(&from) {
        return Value::Int(0);
    }
    let collation = a.rules.collation.keeping_spaces();
    let rest = collation.fold(slice(haystack, from - 1, i64::MAX));
    rest.find(&*collation.fold(needle)).map_or(0, |offset| from + length(&rest[..offset])).into()
}

fn format(a: &Arguments<'_>) -> Outcome {
    let Some(template) = a[0].as_str() else { return Ok(Value::Null) };
    let (mut result, mut chars, mut values) = (String::new(), template.chars(), a[1..].iter());
    while let Some(char) = chars.next() {
        match (char == '%').then(|| chars.next()) {
            None | Some(Some('%')) => result.push(char),
            Some(Some('s')) => {
                let value = values
                    .next()
                    .ok_or_else(|| SqlError::invalid_argument("`format` has too few arguments"))?;
                result.push_str(value.as_str().unwrap_or_default());
            }
            Some(_) => return Err(SqlError::unsupported("anything but %s and %% in `format`")),
        }
    }
    Ok(result.into())
}
