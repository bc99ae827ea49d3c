//! Functions and operators that take values of several types, and choose by what they are given.

use std::cmp::Ordering;

use super::Kind::{Any, Bool, Text};
use super::{Arguments, Function, Outcome, boolean, function, int, like_first, mysql, postgres, text};
use crate::sql::expr::Operator;
use crate::sql::expr::arithmetic::no_operator;
use crate::sql::value::list;
use crate::sql::{Dialect, SqlError, Type, Value};

pub static FUNCTIONS: &[Function] = &[
    function("nullif", &[Any, Any], like_first, |a| {
        Ok(if a.equal(&a[0], &a[1])? { Value::Null } else { a[0].clone() })
    })
    .sees_nulls(),
    postgres("GREATEST", &[Any], like_first, |a| extreme(a, Ordering::Greater)).repeated(1).sees_nulls(),
    postgres("LEAST", &[Any], like_first, |a| extreme(a, Ordering::Less)).repeated(1).sees_nulls(),
    mysql("GREATEST", &[Any], like_first, |a| extreme(a, Ordering::Greater)).repeated(1),
    mysql("LEAST", &[Any], like_first, |a| extreme(a, Ordering::Less)).repeated(1),
    postgres("num_nulls", &[Any], int, |a| {
        Ok(super::count(a.iter().filter(|value| value.is_null()).count()))
    })
    .repeated(1)
    .sees_nulls(),
    postgres("num_nonnulls", &[Any], int, |a| {
        Ok(super::count(a.iter().filter(|value| !value.is_null()).count()))
    })
    .repeated(1)
    .sees_nulls(),
    // Nobody listens here, and the function returns `void`.
    postgres("pg_notify", &[Text, Text], text, |_| Ok("".into())).sees_nulls(),
    mysql("isnull", &[Any], boolean, |a| Ok(a[0].is_null().into())).sees_nulls(),
    mysql("XOR", &[Bool, Bool], boolean, |a| Ok((a[0] != a[1]).into())),
    mysql("field", &[Any, Any], int, |a| {
        Ok(a.position(&a[1..], &a[0])?.map_or(Value::Int(0), |at| super::count(at + 1)))
    })
    .repeated(1)
    .sees_nulls(),
    postgres("||", &[Any, Any], joined_type, join).sees_nulls(),
    postgres("&&", &[Any, Any], boolean, overlaps),
    postgres("@>", &[Any, Any], boolean, |a| contains(a, &a[0], &a[1])),
    postgres("<@", &[Any, Any], boolean, |a| contains(a, &a[1], &a[0])),
    postgres("lower", &[Any], bound_type, |a| match &a[0] {
        Value::Range(range) => Ok(range.lower().cloned().into()),
        other => Ok(other.to_string().to_lowercase().into()),
    }),
    postgres("upper", &[Any], bound_type, |a| match &a[0] {
        Value::Range(range) => Ok(range.upper().cloned().into()),
        other => Ok(other.to_string().to_uppercase().into()),
    }),
    postgres("SUBSCRIPT", &[Any, Any], subscript_type, subscript),
    postgres("pg_get_serial_sequence", &[Text, Text], text, |a| {
        let table = a.text(0).rsplit('.').next().unwrap_or_default();
        let table =
            if table.starts_with('"') { table.trim_matches('"').to_owned() } else { table.to_lowercase() };
        let name = format!("{table}_{}_seq", a.text(1));
        Ok(if name == name.to_lowercase() { format!("public.{name}") } else { format!("public.\"{name}\"") }
            .into())
    }),
];

fn extreme(a: &Arguments<'_>, wanted: Ordering) -> Outcome {
    let mut best = &Value::Null;
    for value in a.iter() {
        if best.is_null() || a.rules.order(value, best)? == Some(wanted) {
            best = value;
        }
    }
    Ok(best.clone())
}

fn joined_type(types: &[Type]) -> Type {
    let container = |ty: &&Type| matches!(ty, Type::Json | Type::Bytes { .. } | Type::Bits { .. });
    let array = types.iter().find(|ty| matches!(ty, Type::Array(_)));
    array.or(types.iter().find(container)).map_or(Type::Unknown, Type::unlimited)
}

fn bound_type(types: &[Type]) -> Type {
    match &types[0] {
        Type::Range(element) => (**element).clone(),
        Type::Unknown => Type::Unknown,
        _ => Type::TEXT,
    }
}

fn subscript_type(types: &[Type]) -> Type {
    match &types[0] {
        Type::Array(element) => (**element).clone(),
        other => other.clone(),
    }
}

/// `value`, read as the type of `other` if it is only text so far.
fn like(value: &Value, other: &Value) -> Outcome {
    match value {
        Value::Text(_) => Type::of(other).cast(value.clone(), Dialect::Postgres),
        _ => Ok(value.clone()),
    }
}

fn join(a: &Arguments<'_>) -> Outcome {
    if let Some(array) = a.iter().find(|value| value.as_array().is_some()) {
        let part = |value: &Value| match value {
            Value::Null => Ok(Vec::new()),
            Value::Array(elements) => Ok(elements.to_vec()),
            Value::Text(text) if text.starts_with('{') => list::parse_array(text),
            element => Ok(vec![element.clone()]),
        };
        return Type::of(array).cast([part(&a[0])?, part(&a[1])?].concat().into(), a.dialect());
    }
    let is_container = |value: &Value| matches!(value, Value::Json(_) | Value::Bytes(_) | Value::Bits(_));
    if a.iter().any(Value::is_null) {
        return Ok(Value::Null);
    }
    if !a.iter().any(is_container) {
        return Ok(format!("{}{}", a[0], a[1]).into());
    }
    match (like(&a[0], &a[1])?, like(&a[1], &a[0])?) {
        (Value::Json(left), Value::Json(right)) => Ok(super::jsonb::join(&left, &right).into()),
        (Value::Bytes(left), Value::Bytes(right)) => Ok([&left[..], &right[..]].concat().into()),
        (Value::Bits(left), Value::Bits(right)) => Ok(Value::Bits(format!("{left}{right}").into())),
        (left, right) => Err(no_operator("||", &left, &right)),
    }
}

/// How many of `wanted` are among `elements`.
fn found(a: &Arguments<'_>, wanted: &[Value], elements: &[Value]) -> Result<usize, SqlError> {
    wanted.iter().map(|value| Ok(usize::from(a.position(elements, value)?.is_some()))).sum()
}

fn overlaps(a: &Arguments<'_>) -> Outcome {
    match (like(&a[0], &a[1])?, like(&a[1], &a[0])?) {
        (Value::Range(left), Value::Range(right)) => Ok((!left.intersection(&right).is_empty()).into()),
        (Value::Array(left), Value::Array(right)) => Ok((found(a, &left, &right)? > 0).into()),
        (left, right) => Err(no_operator("&&", &left, &right)),
    }
}

fn contains(a: &Arguments<'_>, outer: &Value, inner: &Value) -> Outcome {
    let outer = like(outer, inner)?;
    let inner = like(inner, &outer).or_else(|error| match outer {
        Value::Range(_) => Ok(inner.clone()),
        _ => Err(error),
    })?;
    Ok(match (&outer, &inner) {
        (Value::Range(outer), Value::Range(inner)) => outer.intersection(inner) == **inner,
        (Value::Range(outer), element) => {
            outer.holds(&|bound| Ok(a.rules.order(element, bound)?.unwrap_or(Ordering::Equal)))?
        }
        (Value::Array(outer), Value::Array(inner)) => found(a, inner, outer)? == inner.len(),
        (Value::Json(outer), Value::Json(inner)) => outer.contains(inner, a.dialect()),
        (Value::Text(_), _) => return contains(a, &Type::Json.cast(outer, a.dialect())?, &inner),
        _ => return Err(no_operator("@>", &outer, &inner)),
    }
    .into())
}

fn subscript(a: &Arguments<'_>) -> Outcome {
    match &a[0] {
        Value::Json(json) => Ok(super::jsonb::child(json, &a[1].to_string()).cloned().into()),
        Value::Array(elements) => {
            let place = Type::BIGINT
                .cast(a[1].clone(), a.dialect())?
                .as_int()
                .and_then(|place| usize::try_from(place).ok());
            Ok(place.and_then(|place| elements.get(place.checked_sub(1)?)).cloned().into())
        }
        other => Err(no_operator("[]", other, &a[1])),
    }
}

/// `-` on JSON, and `+`, `-` and `*` on ranges.
pub fn container_arithmetic(op: Operator, left: &Value, right: &Value) -> Outcome {
    match (left, op, right) {
        (Value::Json(json), Operator::Subtract, _) => super::jsonb::without(json, right),
        (Value::Range(range), _, _) if let Value::Range(other) = like(right, left)? => match op {
            Operator::Add => range.union(&other).map(Value::from),
            Operator::Subtract => range.difference(&other).map(Value::from),
            Operator::Multiply => Ok(range.intersection(&other).into()),
            _ => Err(no_operator(op, left, right)),
        },
        _ => Err(no_operator(op, left, right)),
    }
}
