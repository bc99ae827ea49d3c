//! MySQL's JSON functions, which name places by paths such as `$.tags[0]`.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::Kind::{Any, Json as Document, Text};
use super::jsonb::{json_array, json_object};
use super::{Arguments, Function, Outcome, boolean, count, int, json, mysql};
use crate::sql::{Collation, Json, SqlError, Type, Value};

pub static FUNCTIONS: &[Function] = &[
    mysql("json_object", &[Any, Any], json, |a| json_object(a, a.dialect()))
        .optional(2)
        .repeated(2)
        .sees_nulls(),
    mysql("json_array", &[Any], json, json_array).optional(1).repeated(1).sees_nulls(),
    mysql("json_extract ->", &[Document, Text], json, |a| extract(a).map(Value::from)).repeated(1),
    mysql("->>", &[Document, Text], exact_text, |a| Ok(extract(a)?.map(|found| found.unquoted()).into())),
    mysql("json_unquote", &[Any], exact_text, |a| match &a[0] {
        Value::Json(json) => Ok(json.unquoted().into()),
        Value::Text(text) if text.starts_with('"') && text.ends_with('"') => {
            Ok(Json::parse(text)?.unquoted().into())
        }
        other => Ok(other.to_text(a.dialect()).into()),
    }),
    mysql("json_quote", &[Text], exact_text, |a| Ok(Json::String(a.text(0).to_owned()).to_string().into())),
    mysql("json_valid", &[Text], boolean, |a| Ok(Json::parse(a.text(0)).is_ok().into())),
    mysql("json_type", &[Document], exact_text, |a| {
        Ok(match a.json(0) {
            Json::Null => "NULL",
            Json::String(_) => "STRING",
            Json::Number(number) if number.scale() == 0 => "INTEGER",
            Json::Number(_) => "DOUBLE",
            Json::Bool(_) => "BOOLEAN",
            Json::Array(_) => "ARRAY",
            Json::Object(_) => "OBJECT",
        }
        .into())
    }),
    mysql("json_length", &[Document, Text], int, |a| {
        let length = |json: &Json| {
            if let Json::Object(members) = json { members.len() } else { json.as_elements().len() }
        };
        Ok(at(a, 1)?.map(|json| count(length(json))).into())
    })
    .optional(1),
    mysql("json_keys", &[Document, Text], json, |a| match at(a, 1)? {
        Some(Json::Object(members)) => {
            Ok(Json::Array(members.iter().map(|(key, _)| Json::String(key.clone())).collect()).into())
        }
        _ => Ok(Value::Null),
    })
    .optional(1),
    mysql("json_contains", &[Document, Document, Text], boolean, |a| {
        Ok(at(a, 2)?.map(|json| json.contains(a.json(1), a.dialect())).into())
    })
    .optional(1),
    mysql("json_contains_path", &[Document, Text, Text], boolean, |a| {
        let found: Vec<bool> = (2..a.len())
            .map(|place| parse(a.text(place)).map(|path| !find(a.json(0), &path).is_empty()))
            .try_collect()?;
        Ok(if a.text(1).eq_ignore_ascii_case("all") {
            !found.contains(&false)
        } else {
            found.contains(&true)
        }
        .into())
    })
    .repeated(1),
    mysql("MEMBER_OF", &[Any, Document], boolean, |a| {
        Ok(a.json(1).as_elements().contains(&Json::from_value(&a[0], a.dialect())).into())
    }),
    mysql("json_set", &[Document, Text, Any], json, |a| edit(a, |old, new| *old = new, true))
        .repeated(2)
        .sees_nulls(),
    mysql("json_insert", &[Document, Text, Any], json, |a| edit(a, |_, _| {}, true)).repeated(2).sees_nulls(),
    mysql("json_replace", &[Document, Text, Any], json, |a| edit(a, |old, new| *old = new, false))
        .repeated(2)
        .sees_nulls(),
    mysql("json_array_append", &[Document, Text, Any], json, |a| edit(a, append, false))
        .repeated(2)
        .sees_nulls(),
    mysql("json_remove", &[Document, Text], json, remove).repeated(1),
    mysql("json_merge_patch", &[Document, Document], json, |a| {
        Ok((1..a.len()).fold(a.json(0).clone(), |target, place| patch(target, a.json(place))).into())
    })
    .repeated(1),
];

/// Text from JSON is in `utf8mb4_bin`.
fn exact_text(_: &[Type]) -> Type {
    Type::text(Collation { ignores_trailing_spaces: true, ..Collation::EXACT })
}

#[derive(PartialEq)]
enum Step {
    Key(String),
    Index(usize),
    Last,
    EveryKey,
    EveryIndex,
}

impl Step {
    fn is_wild(&self) -> bool {
        matches!(self, Self::EveryKey | Self::EveryIndex)
    }

    fn place_in(&self, json: &Json) -> Option<usize> {
        match (self, json) {
            (Self::Key(key), _) => json.place_of(key),
            (Self::Index(index), Json::Array(elements)) => {
                Some(*index).filter(|index| *index < elements.len())
            }
            (Self::Last, Json::Array(elements)) => elements.len().checked_sub(1),
            _ => None,
        }
    }

    /// Anything but an array is taken for the only element of one.
    fn stays_at(&self, json: &Json) -> bool {
        matches!(self, Self::Index(0) | Self::Last) && !matches!(json, Json::Array(_))
    }
}

fn parse(path: &str) -> Result<Vec<Step>, SqlError> {
    static STEP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^(?:\.(\*|[\p{L}_$][\w$]*|"(?:[^"\\]|\\.)*")|\[ *(\*|last|[0-9]+) *\])"#)
            .expect("a valid pattern")
    });
    let invalid =
        || SqlError::invalid_argument(format!("'{path}' is not a JSON path of keys, indexes and `*`"));
    let (mut rest, mut steps) = (path.trim().strip_prefix('$').ok_or_else(invalid)?, Vec::new());
    while !rest.is_empty() {
        let (whole, [step]) = STEP.captures(rest).ok_or_else(invalid)?.extract();
        steps.push(match (whole.starts_with('.'), step) {
            (true, "*") => Step::EveryKey,
            (true, quoted) if quoted.starts_with('"') => Step::Key(Json::parse(quoted)?.unquoted()),
            (true, key) => Step::Key(key.to_owned()),
            (false, "*") => Step::EveryIndex,
            (false, "last") => Step::Last,
            (false, index) => Step::Index(index.parse().map_err(|_| invalid())?),
        });
        rest = &rest[whole.len()..];
    }
    Ok(steps)
}

fn parse_exact(path: &str) -> Result<Vec<Step>, SqlError> {
    let steps = Some(parse(path)?).filter(|steps| !steps.iter().any(Step::is_wild));
    steps.ok_or_else(|| SqlError::invalid_argument(format!("'{path}' must name one place, without `*`")))
}

fn find<'a>(document: &'a Json, path: &[Step]) -> Vec<&'a Json> {
    path.iter().fold(vec![document], |found, step| {
        let next = |json: &'a Json| match (step, json) {
            (Step::EveryKey, Json::Object(_)) | (Step::EveryIndex, Json::Array(_)) => {
                json.children().collect()
            }
            _ if step.stays_at(json) => vec![json],
            _ => Vec::from_iter(step.place_in(json).and_then(|place| json.children().nth(place))),
        };
        found.into_iter().flat_map(next).collect()
    })
}

fn find_mut<'a>(document: &'a mut Json, path: &[Step]) -> Option<&'a mut Json> {
    path.iter().try_fold(document, |json, step| {
        if step.stays_at(json) { Some(json) } else { json.child_mut(step.place_in(json)?) }
    })
}

/// What the path in an optional argument leads to.
fn at<'a>(a: &'a Arguments<'_>, place: usize) -> Result<Option<&'a Json>, SqlError> {
    Ok(find(a.json(0), &parse_exact(a.text_or(place, "$"))?).pop())
}

fn extract(a: &Arguments<'_>) -> Result<Option<Json>, SqlError> {
    let paths: Vec<_> = (1..a.len()).map(|place| parse(a.text(place))).try_collect()?;
    let mut found = paths.iter().flat_map(|path| find(a.json(0), path)).cloned().collect_vec();
    let several = paths.len() > 1 || paths[0].iter().any(Step::is_wild);
    Ok(if several && !found.is_empty() { Some(Json::Array(found)) } else { found.pop() })
}

fn append(old: &mut Json, new: Json) {
    *old = Json::Array([old.as_elements(), &[new]].concat());
}

/// Applies pairs of a path and a value: `change` where the path exists, and otherwise perhaps adds it.
fn edit(a: &Arguments<'_>, change: fn(&mut Json, Json), adds: bool) -> Outcome {
    if a[0].is_null() || a[1..].iter().step_by(2).any(Value::is_null) {
        return Ok(Value::Null);
    }
    let mut document = a.json(0).clone();
    for place in (1..a.len()).step_by(2) {
        let (path, new) = (parse_exact(a.text(place))?, Json::from_value(&a[place + 1], a.dialect()));
        if let Some(old) = find_mut(&mut document, &path) {
            change(old, new);
        } else if let Some((last, path)) = path.split_last().filter(|_| adds)
            && let Some(parent) = find_mut(&mut document, path)
        {
            match last {
                Step::Key(key) => parent.set(key, new),
                _ => append(parent, new),
            }
        }
    }
    Ok(document.into())
}

fn remove(a: &Arguments<'_>) -> Outcome {
    let mut document = a.json(0).clone();
    for place in 1..a.len() {
        let path = parse_exact(a.text(place))?;
        let (last, path) =
            path.split_last().ok_or_else(|| SqlError::invalid_argument("'$' cannot be removed"))?;
        if let Some(parent) = find_mut(&mut document, path)
            && let Some(place) = last.place_in(parent)
        {
            parent.remove(place);
        }
    }
    Ok(document.into())
}

/// RFC 7396.
fn patch(target: Json, changes: &Json) -> Json {
    let Json::Object(changes) = changes else { return changes.clone() };
    let mut target = if matches!(target, Json::Object(_)) { target } else { Json::Object(Vec::new()) };
    for (key, change) in changes {
        let place = target.place_of(key);
        if *change == Json::Null {
            place.into_iter().for_each(|place| target.remove(place));
        } else {
            let old = place.and_then(|place| target.children().nth(place)).cloned();
            target.set(key, patch(old.unwrap_or(Json::Null), change));
        }
    }
    target
}
