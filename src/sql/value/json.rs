//! JSON documents as both servers store them: exact numbers, and keys sorted by length.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt::{self, Display};

use itertools::{Either, Itertools};
use rust_decimal::Decimal;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Value, number};
use crate::sql::{Condition, Dialect, SqlError};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Json {
    Null,
    String(String),
    Number(Decimal),
    Bool(bool),
    Array(Vec<Json>),
    /// The members, sorted by the keys' lengths and then their bytes, with no key twice.
    Object(Vec<(String, Json)>),
}

/// The deepest nesting of a document, which is MySQL's own limit.
const MAX_DEPTH: usize = 100;

fn too_deep() -> SqlError {
    SqlError::new(Condition::ProgramLimitExceeded, format!("JSON is nested more than {MAX_DEPTH} deep"))
}

impl Json {
    pub(crate) fn parse(text: &str) -> Result<Self, SqlError> {
        Self::parse_at(text, 0)
    }

    /// Goes through raw values, because a float would lose the digits of a number.
    fn parse_at(text: &str, depth: usize) -> Result<Self, SqlError> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let invalid = |_| SqlError::invalid_text("JSON document", text);
        let inner = |raw: &RawValue| Self::parse_at(raw.get(), depth + 1);
        let raw = serde_json::from_str::<&RawValue>(text).map_err(invalid)?.get();
        Ok(match raw.as_bytes().first() {
            Some(b'[') => {
                let elements: Vec<&RawValue> = serde_json::from_str(raw).map_err(invalid)?;
                Self::Array(elements.into_iter().map(inner).try_collect()?)
            }
            Some(b'{') => {
                let members: BTreeMap<String, &RawValue> = serde_json::from_str(raw).map_err(invalid)?;
                let members = members.into_iter().map(|(key, raw)| Ok((key, inner(raw)?)));
                Self::object(members.collect::<Result<_, SqlError>>()?)
            }
            Some(b'"') => Self::String(serde_json::from_str(raw).map_err(invalid)?),
            Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Bool(raw == "true"),
            _ => Self::Number(
                number::parse_decimal(raw).ok_or_else(|| SqlError::out_of_range("a JSON number"))?,
            ),
        })
    }

    /// The last of the members with one key wins.
    pub(crate) fn object(mut members: Vec<(String, Json)>) -> Self {
        members.reverse();
        members.sort_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
        members.dedup_by(|(a, _), (b, _)| a == b);
        Self::Object(members)
    }

    /// `to_jsonb`: text becomes a string, and is not parsed.
    pub(crate) fn from_value(value: &Value, dialect: Dialect) -> Self {
        match (value, dialect) {
            (Value::Null, _) => Self::Null,
            (Value::Bool(value), _) => Self::Bool(*value),
            (Value::Float(_), Dialect::Mysql) if let Some(whole) = value.as_int() => {
                Self::Number(number::round(whole.into(), 1))
            }
            (Value::Json(json), _) => (**json).clone(),
            (Value::Array(elements), _) => {
                Self::Array(elements.iter().map(|element| Self::from_value(element, dialect)).collect())
            }
            (Value::Timestamp(_), Dialect::Postgres) => Self::String(value.to_string().replace(' ', "T")),
            (Value::Timestamp(micros), Dialect::Mysql) => {
                Self::String(super::time::timestamp_text(*micros, Some(6)))
            }
            _ => value.as_decimal().map_or_else(|| Self::String(value.to_text(dialect)), Self::Number),
        }
    }

    /// A string without its quotes, and anything else as it is written.
    pub(crate) fn unquoted(&self) -> String {
        match self {
            Self::String(text) => text.clone(),
            _ => self.to_string(),
        }
    }

    /// An array's elements, or an object's values.
    pub(crate) fn children(&self) -> impl Iterator<Item = &Self> {
        match self {
            Self::Object(members) => Either::Left(members.iter().map(|(_, value)| value)),
            Self::Array(elements) => Either::Right(elements.iter()),
            _ => Either::Right([].iter()),
        }
    }

    pub(crate) fn child_mut(&mut self, place: usize) -> Option<&mut Self> {
        match self {
            Self::Object(members) => members.get_mut(place).map(|(_, value)| value),
            Self::Array(elements) => elements.get_mut(place),
            _ => None,
        }
    }

    /// An array's elements, and anything else as the only one.
    pub(crate) fn as_elements(&self) -> &[Self] {
        match self {
            Self::Array(elements) => elements,
            other => std::slice::from_ref(other),
        }
    }

    /// Where `key` is among an object's children.
    pub(crate) fn place_of(&self, key: &str) -> Option<usize> {
        let Self::Object(members) = self else { return None };
        members.iter().position(|(known, _)| known == key)
    }

    /// Sets a member, if this is an object.
    pub(crate) fn set(&mut self, key: &str, value: Self) {
        if let Self::Object(members) = self {
            members.push((key.to_owned(), value));
            *self = Self::object(std::mem::take(members));
        }
    }

    pub(crate) fn remove(&mut self, place: usize) {
        match self {
            Self::Object(members) => drop(members.remove(place)),
            Self::Array(elements) => drop(elements.remove(place)),
            _ => {}
        }
    }

    /// `@>` and `JSON_CONTAINS`. An array contains its bare elements: on PostgreSQL only scalars, at the top.
    pub(crate) fn contains(&self, part: &Self, dialect: Dialect) -> bool {
        let is_scalar = !matches!(part, Self::Array(_) | Self::Object(_));
        self.covers(part, dialect) || (is_scalar && self.as_elements().contains(part))
    }

    fn covers(&self, part: &Self, dialect: Dialect) -> bool {
        match (self, part) {
            (Self::Object(members), Self::Object(wanted)) => wanted.iter().all(|(key, part)| {
                self.place_of(key).is_some_and(|place| members[place].1.covers(part, dialect))
            }),
            (Self::Array(elements), _) if dialect == Dialect::Mysql || matches!(part, Self::Array(_)) => part
                .as_elements()
                .iter()
                .all(|part| elements.iter().any(|element| element.covers(part, dialect))),
            _ => self == part,
        }
    }

    /// The number of parts and of bytes in strings. Fails if it is nested too deep.
    pub(crate) fn size(&self) -> Result<usize, SqlError> {
        self.size_at(0)
    }

    fn size_at(&self, depth: usize) -> Result<usize, SqlError> {
        match self {
            _ if depth > MAX_DEPTH => Err(too_deep()),
            Self::String(text) => Ok(text.len() + 1),
            Self::Object(members) => members
                .iter()
                .try_fold(1, |size, (key, value)| Ok(size + key.len() + value.size_at(depth + 1)?)),
            _ => self.children().try_fold(1, |size, child| Ok(size + child.size_at(depth + 1)?)),
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::String(_) => 1,
            Self::Number(_) => 2,
            Self::Bool(_) => 3,
            Self::Array(_) => 4,
            Self::Object(_) => 5,
        }
    }
}

/// The order of `jsonb`.
impl Ord for Json {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::String(a), Self::String(b)) => a.cmp(b),
            (Self::Number(a), Self::Number(b)) => a.cmp(b),
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Array(a), Self::Array(b)) => (a.len(), a).cmp(&(b.len(), b)),
            (Self::Object(a), Self::Object(b)) => (a.len(), a).cmp(&(b.len(), b)),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl PartialOrd for Json {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| serde_json::Value::from(text);
        match self {
            Self::Null => f.write_str("null"),
            Self::String(text) => write!(f, "{}", quoted(text)),
            Self::Number(number) => write!(f, "{number}"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Array(elements) => write!(f, "[{}]", elements.iter().format(", ")),
            Self::Object(members) => {
                let members = members.iter().map(|(key, value)| format!("{}: {value}", quoted(key)));
                write!(f, "{{{}}}", members.format(", "))
            }
        }
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_none(),
            Self::String(text) => serializer.serialize_str(text),
            Self::Number(number) => number::serialize_decimal(number, serializer),
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Array(elements) => serializer.collect_seq(elements),
            Self::Object(members) => serializer.collect_map(members.iter().map(|(key, value)| (key, value))),
        }
    }
}
