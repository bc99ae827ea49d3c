//! PostgreSQL's functions of arrays and ranges.

use itertools::Itertools;

use super::Kind::{Any, Array, Int, Text};
use super::{Arguments, Function, Outcome, boolean, count, int, like_first, postgres, text};
use crate::sql::{Range, Type, Value};

macro_rules! range_of {
    ($name:literal, $element:expr) => {
        postgres($name, &[Any, Any, Text], |_| Type::Range(Box::new($element)), |a| range(a, &$element))
            .optional(1)
            .sees_nulls()
    };
}

pub static FUNCTIONS: &[Function] = &[
    postgres("ARRAY", &[Any], |_| Type::Unknown, |a| Ok(a.to_vec().into()))
        .optional(1)
        .repeated(1)
        .sees_nulls(),
    postgres("cardinality", &[Array], int, |a| Ok(count(a.array(0).len()))),
    postgres("array_length array_upper", &[Array, Int], int, |a| {
        Ok(has_dimension(a).then(|| count(a.array(0).len())).into())
    }),
    postgres("array_lower", &[Array, Int], int, |a| Ok(has_dimension(a).then_some(1).into())),
    postgres("array_append", &[Array, Any], like_first, |a| rebuilt(a, 0, [a.array(0), &a[1..]].concat()))
        .sees_nulls(),
    postgres(
        "array_prepend",
        &[Any, Array],
        |types| types[1].unlimited(),
        |a| rebuilt(a, 1, [&a[..1], a.array(1)].concat()),
    )
    .sees_nulls(),
    postgres("array_cat", &[Array, Array], like_first, |a| {
        if a.iter().all(Value::is_null) {
            Ok(Value::Null)
        } else {
            rebuilt(a, 0, [a.array(0), a.array(1)].concat())
        }
    })
    .sees_nulls(),
    postgres("array_remove", &[Array, Any], like_first, replace).sees_nulls(),
    postgres("array_replace", &[Array, Any, Any], like_first, replace).sees_nulls(),
    postgres("array_position", &[Array, Any], int, |a| {
        let place = if a[1].is_null() {
            a.array(0).iter().position(Value::is_null)
        } else {
            a.position(a.array(0), &a[1])?
        };
        Ok(place.map(|place| count(place + 1)).into())
    })
    .sees_nulls(),
    postgres("array_to_string", &[Array, Text, Text], text, |a| {
        let shown =
            a.array(0).iter().filter_map(|element| if element.is_null() { a.get(2) } else { Some(element) });
        super::check_length(a.array(0).len().saturating_mul(a.text(1).len() + a.text(2).len()))?;
        Ok(shown.format(a.text(1)).to_string().into())
    })
    .optional(1),
    postgres(
        "string_to_array",
        &[Text, Text],
        |_| Type::Array(Box::new(Type::TEXT)),
        |a| {
            Ok(match (a.text(0), a.text(1)) {
                ("", _) => Vec::new(),
                (whole, "") => vec![whole.into()],
                (whole, separator) => whole.split(separator).map(Value::from).collect(),
            }
            .into())
        },
    ),
    range_of!("int4range", Type::INT),
    range_of!("int8range", Type::BIGINT),
    range_of!("numrange", Type::NUMERIC),
    range_of!("daterange", Type::Date),
    range_of!("tsrange", Type::TIMESTAMP),
    range_of!("tstzrange", Type::TIMESTAMPTZ),
    postgres("isempty", &[Any], boolean, |a| Ok(as_range(a, 0)?.is_empty().into())),
    postgres("lower_inf", &[Any], boolean, |a| {
        as_range(a, 0).map(|range| (!range.is_empty() && range.lower().is_none()).into())
    }),
    postgres("upper_inf", &[Any], boolean, |a| {
        as_range(a, 0).map(|range| (!range.is_empty() && range.upper().is_none()).into())
    }),
    postgres("-|-", &[Any, Any], boolean, |a| Ok(as_range(a, 0)?.touches(as_range(a, 1)?).into())),
];

fn has_dimension(a: &Arguments<'_>) -> bool {
    a.int(1) == 1 && !a.array(0).is_empty()
}

/// `elements`, in the type of the array that is argument `place`.
fn rebuilt(a: &Arguments<'_>, place: usize, elements: Vec<Value>) -> Outcome {
    Type::of(&a[place]).cast(elements.into(), a.dialect())
}

/// Puts the third argument, or nothing, wherever the second is.
fn replace(a: &Arguments<'_>) -> Outcome {
    if a[0].is_null() {
        return Ok(Value::Null);
    }
    let mut elements = Vec::new();
    for element in a.array(0) {
        let matches = (element.is_null() && a[1].is_null()) || a.equal(element, &a[1])?;
        elements.extend(if matches { a.get(2) } else { Some(element) }.cloned());
    }
    rebuilt(a, 0, elements)
}

fn range(a: &Arguments<'_>, element: &Type) -> Outcome {
    let bound = |place: usize| element.cast(a[place].clone(), a.dialect());
    Range::new(bound(0)?, bound(1)?, a.text_or(2, "[)")).map(Value::from)
}

fn as_range<'a>(a: &'a Arguments<'_>, place: usize) -> Result<&'a Range, crate::sql::SqlError> {
    match &a[place] {
        Value::Range(range) => Ok(range),
        other => Err(super::mismatch("a range", other)),
    }
}
