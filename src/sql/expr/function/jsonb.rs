//! PostgreSQL's JSON operators and functions.

use itertools::Itertools;

use super::Kind::{Any, Array, Bool, Json as Document, Text};
use super::{Arguments, Function, Outcome, boolean, count, int, json, postgres, text};
use crate::sql::{Condition, Dialect, Json, SqlError, Value};

pub static FUNCTIONS: &[Function] = &[
    postgres("->", &[Document, Any], json, |a| Ok(step(a).cloned().into())),
    postgres("->>", &[Document, Any], text, |a| Ok(as_text(step(a)))),
    postgres("#>", &[Document, Array], json, |a| Ok(descend(a.json(0), a.array(1)).cloned().into())),
    postgres("#>>", &[Document, Array], text, |a| Ok(as_text(descend(a.json(0), a.array(1))))),
    postgres("jsonb_extract_path json_extract_path", &[Document, Text], json, |a| {
        Ok(descend(a.json(0), &a[1..]).cloned().into())
    })
    .repeated(1),
    postgres("jsonb_extract_path_text json_extract_path_text", &[Document, Text], text, |a| {
        Ok(as_text(descend(a.json(0), &a[1..])))
    })
    .repeated(1),
    postgres("? jsonb_exists", &[Document, Text], boolean, |a| Ok(has(a.json(0), &a[1]).into())),
    postgres("?|", &[Document, Array], boolean, |a| {
        Ok(a.array(1).iter().any(|key| has(a.json(0), key)).into())
    }),
    postgres("?&", &[Document, Array], boolean, |a| {
        Ok(a.array(1).iter().all(|key| has(a.json(0), key)).into())
    }),
    postgres("to_jsonb to_json", &[Any], json, |a| Ok(Json::from_value(&a[0], a.dialect()).into())),
    postgres("jsonb_build_object json_build_object", &[Any, Any], json, |a| json_object(a, a.dialect()))
        .optional(2)
        .repeated(2)
        .sees_nulls(),
    postgres("jsonb_build_array json_build_array", &[Any], json, json_array)
        .optional(1)
        .repeated(1)
        .sees_nulls(),
    postgres("jsonb_typeof json_typeof", &[Document], text, |a| {
        Ok(match a.json(0) {
            Json::Null => "null",
            Json::String(_) => "string",
            Json::Number(_) => "number",
            Json::Bool(_) => "boolean",
            Json::Array(_) => "array",
            Json::Object(_) => "object",
        }
        .into())
    }),
    postgres("jsonb_array_length json_array_length", &[Document], int, |a| match a.json(0) {
        Json::Array(elements) => Ok(count(elements.len())),
        other => Err(SqlError::invalid_argument(format!("{other} is not an array"))),
    }),
    postgres("jsonb_strip_nulls", &[Document], json, |a| Ok(strip_nulls(a.json(0)).into())),
    postgres("jsonb_set", &[Document, Array, Document, Bool], json, |a| {
        let (new, create) = (a.json(2).clone(), a.get(3) != Some(&Value::Bool(false)));
        edit(a, |parent, key| match (child_mut(parent, key), create) {
            (Some(old), _) => {
                *old = new;
                Ok(())
            }
            (None, true) => insert(parent, key, new, false),
            (None, false) => Ok(()),
        })
    })
    .optional(1),
    postgres("jsonb_insert", &[Document, Array, Document, Bool], json, |a| {
        edit(a, |parent, key| insert(parent, key, a.json(2).clone(), a.get(3) == Some(&Value::Bool(true))))
    })
    .optional(1),
    postgres("#-", &[Document, Array], json, |a| {
        edit(a, |parent, key| {
            place(parent, key).into_iter().for_each(|place| parent.remove(place));
            Ok(())
        })
    }),
];

pub fn json_object(pairs: &[Value], dialect: Dialect) -> Outcome {
    if pairs.iter().step_by(2).any(Value::is_null) {
        return Err(SqlError::new(Condition::InvalidParameterValue, "a JSON key cannot be NULL"));
    }
    let members =
        pairs.iter().tuples().map(|(key, value)| (key.to_text(dialect), Json::from_value(value, dialect)));
    Ok(Json::object(members.collect()).into())
}

pub(super) fn json_array(a: &Arguments<'_>) -> Outcome {
    Ok(Json::Array(a.iter().map(|value| Json::from_value(value, a.dialect())).collect()).into())
}

fn as_text(json: Option<&Json>) -> Value {
    json.filter(|json| **json != Json::Null).map(Json::unquoted).into()
}

/// Where a key is in an object, or an index in an array. A negative index counts from the end.
fn place(json: &Json, key: &str) -> Option<usize> {
    let Json::Array(elements) = json else { return json.place_of(key) };
    let index: i64 = key.parse().ok()?;
    usize::try_from(if index < 0 { index + elements.len() as i64 } else { index })
        .ok()
        .filter(|place| *place < elements.len())
}

pub(super) fn child<'a>(json: &'a Json, key: &str) -> Option<&'a Json> {
    json.children().nth(place(json, key)?)
}

fn child_mut<'a>(json: &'a mut Json, key: &str) -> Option<&'a mut Json> {
    json.child_mut(place(json, key)?)
}

/// `->` takes an integer only for an array, and text only for an object.
fn step<'a>(a: &'a Arguments<'_>) -> Option<&'a Json> {
    let fits = matches!(a.json(0), Json::Array(_)) == matches!(a[1], Value::Int(_));
    child(a.json(0), &a[1].to_string()).filter(|_| fits)
}

fn descend<'a>(json: &'a Json, path: &[Value]) -> Option<&'a Json> {
    path.iter().try_fold(json, |json, key| child(json, &key.to_string()))
}

fn has(json: &Json, key: &Value) -> bool {
    let is_key = |json: &Json| matches!(json, Json::String(text) if Some(&**text) == key.as_str());
    match json {
        Json::Object(_) => key.as_str().and_then(|key| json.place_of(key)).is_some(),
        Json::Array(elements) => elements.iter().any(is_key),
        scalar => is_key(scalar),
    }
}

fn strip_nulls(json: &Json) -> Json {
    match json {
        Json::Array(elements) => Json::Array(elements.iter().map(strip_nulls).collect()),
        Json::Object(members) => {
            let kept = members.iter().filter(|(_, value)| *value != Json::Null);
            Json::Object(kept.map(|(key, value)| (key.clone(), strip_nulls(value))).collect())
        }
        scalar => scalar.clone(),
    }
}

fn container(json: &Json) -> Result<Json, SqlError> {
    match json {
        Json::Array(_) | Json::Object(_) => Ok(json.clone()),
        scalar => Err(SqlError::invalid_argument(format!("{scalar} is not an object or an array"))),
    }
}

/// Changes the parent of the place that the second argument's path leads to, if that parent exists.
fn edit(a: &Arguments<'_>, change: impl FnOnce(&mut Json, &str) -> Result<(), SqlError>) -> Outcome {
    let mut document = container(a.json(0))?;
    if let Some((last, path)) = a.array(1).split_last()
        && let Some(parent) =
            path.iter().try_fold(&mut document, |json, key| child_mut(json, &key.to_string()))
    {
        change(parent, &last.to_string())?;
    }
    Ok(document.into())
}

fn insert(parent: &mut Json, key: &str, new: Json, after: bool) -> Result<(), SqlError> {
    match (place(parent, key), parent) {
        (Some(place), Json::Array(elements)) => elements.insert(place + usize::from(after), new),
        (None, Json::Array(elements)) => {
            let index: i64 = key.parse().map_err(|_| SqlError::invalid_text("index", key))?;
            elements.insert(if index < 0 { 0 } else { elements.len() }, new);
        }
        (Some(_), _) => return Err(SqlError::invalid_argument(format!("the key '{key}' exists already"))),
        (None, parent) => parent.set(key, new),
    }
    Ok(())
}

/// `||`: merges two objects, and makes one array of anything else.
pub(super) fn join(left: &Json, right: &Json) -> Json {
    match (left, right) {
        (Json::Object(left), Json::Object(right)) => Json::object([&left[..], right].concat()),
        _ => Json::Array([left.as_elements(), right.as_elements()].concat()),
    }
}

/// `-`: without an index, a key or several keys.
pub(super) fn without(json: &Json, unwanted: &Value) -> Outcome {
    let mut json = container(json)?;
    let keys = unwanted.as_array().unwrap_or(std::slice::from_ref(unwanted));
    let is_unwanted = |text: &str| keys.iter().any(|key| key.as_str() == Some(text));
    match (&mut json, unwanted) {
        (Json::Object(_), Value::Int(_)) => {
            return Err(SqlError::invalid_argument("an object has no indexes"));
        }
        (array, Value::Int(index)) => {
            place(array, &index.to_string()).into_iter().for_each(|place| array.remove(place))
        }
        (Json::Object(members), _) => members.retain(|(key, _)| !is_unwanted(key)),
        (Json::Array(elements), _) => {
            elements.retain(|element| !matches!(element, Json::String(text) if is_unwanted(text)))
        }
        _ => {}
    }
    Ok(json.into())
}
