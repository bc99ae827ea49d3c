//! Pure functions and operators, as tables. An entry says what it takes and gives, which the binder
//! checks, and its code gets arguments that are already of those kinds.

mod bits;
mod collection;
mod general;
mod json_path;
mod jsonb;
mod number;
mod pattern;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod time_format;

use std::borrow::Cow;
use std::fmt;

pub(super) use bits::bitwise;
pub(super) use general::container_arithmetic;
pub(super) use jsonb::json_object;

use super::CompareRules;
use super::arithmetic::mysql_number;
use crate::sql::{Condition, Dialect, Json, SqlError, Type, Value};

/// The most bytes in a text, or parts in an array or a document, that a function may return.
const MAX_LENGTH: usize = 1 << 22;

/// The kind of value that an argument must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Kind {
    Any,
    Bool,
    #[strum(to_string = "integer")]
    Int,
    /// An integer, a decimal or a float, left as it is.
    Number,
    #[strum(to_string = "number")]
    Float,
    #[strum(to_string = "integer or bits")]
    Bits,
    Text,
    /// Anything, as text.
    Printed,
    Timestamp,
    Json,
    Array,
}

impl Kind {
    /// Whether PostgreSQL passes a value of this type without a cast.
    pub fn accepts(self, ty: &Type) -> bool {
        *ty == Type::Unknown
            || match self {
                Self::Any | Self::Printed => true,
                Self::Bool => *ty == Type::Bool,
                Self::Int => matches!(ty, Type::Int(_)),
                Self::Number | Self::Float => ty.is_number(),
                Self::Bits => matches!(ty, Type::Int(_) | Type::Bits { .. }),
                Self::Text => ty.is_text(),
                Self::Timestamp => ty.is_instant(),
                Self::Json => *ty == Type::Json,
                Self::Array => matches!(ty, Type::Array(_)),
            }
    }

    fn convert(self, value: Value, dialect: Dialect) -> Result<Value, SqlError> {
        let ty = match (self, &value) {
            (Self::Any, _)
            | (_, Value::Null)
            | (Self::Array, Value::Array(_))
            | (Self::Bits, Value::Bits(_))
            | (Self::Number, Value::Int(_) | Value::Decimal(_) | Value::Float(_)) => return Ok(value),
            (Self::Number, _) if dialect == Dialect::Mysql => return mysql_number(&value),
            (Self::Number, _) => Type::NUMERIC,
            (Self::Bool, _) => Type::Bool,
            (Self::Int | Self::Bits, _) => Type::BIGINT,
            (Self::Float, _) => Type::DOUBLE,
            (Self::Text | Self::Printed, _) => Type::TEXT,
            (Self::Timestamp, _) => Type::TIMESTAMPTZ,
            (Self::Json, _) => Type::Json,
            (Self::Array, _) => Type::Array(Box::default()),
        };
        ty.cast(value, dialect)
    }
}

/// The type of a result, from those of the arguments.
type Returns = fn(&[Type]) -> Type;
type Outcome = Result<Value, SqlError>;
type Run = fn(&Arguments<'_>) -> Outcome;

pub(super) struct Function {
    /// The function's names or symbols, with spaces between.
    names: &'static str,
    only_in: Option<Dialect>,
    parameters: &'static [Kind],
    optional: usize,
    /// How many of the last parameters can be given again and again.
    repeated: usize,
    /// Whether a NULL argument makes the result NULL.
    strict: bool,
    pub returns: Returns,
    run: Run,
}

const fn function(names: &'static str, parameters: &'static [Kind], returns: Returns, run: Run) -> Function {
    Function { names, only_in: None, parameters, optional: 0, repeated: 0, strict: true, returns, run }
}

const fn postgres(names: &'static str, parameters: &'static [Kind], returns: Returns, run: Run) -> Function {
    Function { only_in: Some(Dialect::Postgres), ..function(names, parameters, returns, run) }
}

const fn mysql(names: &'static str, parameters: &'static [Kind], returns: Returns, run: Run) -> Function {
    Function { only_in: Some(Dialect::Mysql), ..function(names, parameters, returns, run) }
}

impl Function {
    const fn optional(self, optional: usize) -> Self {
        Self { optional, ..self }
    }

    const fn repeated(self, repeated: usize) -> Self {
        Self { repeated, ..self }
    }

    const fn sees_nulls(self) -> Self {
        Self { strict: false, ..self }
    }

    pub fn all(dialect: Dialect) -> impl Iterator<Item = &'static Self> {
        let tables = [
            bits::FUNCTIONS,
            collection::FUNCTIONS,
            general::FUNCTIONS,
            json_path::FUNCTIONS,
            jsonb::FUNCTIONS,
            number::FUNCTIONS,
            pattern::FUNCTIONS,
            text::FUNCTIONS,
            time::FUNCTIONS,
            time_format::FUNCTIONS,
        ];
        tables
            .into_iter()
            .flatten()
            .filter(move |function| function.only_in.is_none_or(|only| only == dialect))
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split(' ')
    }

    pub fn takes(&self, count: usize) -> bool {
        match count.checked_sub(self.parameters.len()) {
            Some(extra) => extra.is_multiple_of(self.repeated),
            None if self.repeated > 1 => count + self.optional == self.parameters.len(),
            None => count + self.optional >= self.parameters.len(),
        }
    }

    pub fn parameter(&self, place: usize) -> Kind {
        let count = self.parameters.len();
        self.parameters
            [if place < count { place } else { count - self.repeated + (place - count) % self.repeated }]
    }

    /// The parameter list as an error shows it, such as `(text, integer[, text])`.
    pub fn signature(&self) -> String {
        let required = self.parameters.len() - self.optional;
        let parameters = self.parameters.iter().enumerate().map(|(place, kind)| {
            let kind = if *kind == Kind::Printed { Kind::Any } else { *kind };
            let comma = if place == 0 { "" } else { ", " };
            if place < required { format!("{comma}{kind}") } else { format!("[{comma}{kind}]") }
        });
        format!("({}{})", parameters.collect::<String>(), if self.repeated > 0 { ", …" } else { "" })
    }
}

/// A function, as one place in a script calls it.
#[derive(Clone, Copy)]
pub struct Call {
    pub(super) function: &'static Function,
    pub(super) rules: CompareRules,
    /// The bits of the first argument's type if that is an integer, and otherwise 64.
    pub(super) width: u8,
}

impl Call {
    pub fn rules(self) -> CompareRules {
        self.rules
    }

    pub fn name(self) -> &'static str {
        self.function.names
    }

    pub(super) fn apply(self, values: &mut [Value]) -> Result<Value, SqlError> {
        for (place, value) in values.iter_mut().enumerate() {
            *value = self.function.parameter(place).convert(std::mem::take(value), self.rules.dialect)?;
        }
        if self.function.strict && values.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        (self.function.run)(&Arguments { values, rules: self.rules, width: self.width })
            .and_then(within_limits)
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.function, other.function) && (self.rules, self.width) == (other.rules, other.width)
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function.names)
    }
}

/// The values that a function runs on, each of its parameter's kind.
struct Arguments<'a> {
    values: &'a [Value],
    rules: CompareRules,
    width: u8,
}

impl std::ops::Deref for Arguments<'_> {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        self.values
    }
}

impl Arguments<'_> {
    fn dialect(&self) -> Dialect {
        self.rules.dialect
    }

    fn mysql(&self) -> bool {
        self.dialect() == Dialect::Mysql
    }

    fn int_or(&self, place: usize, default: i64) -> i64 {
        self.get(place).and_then(Value::as_int).unwrap_or(default)
    }

    fn int(&self, place: usize) -> i64 {
        self.int_or(place, 0)
    }

    fn float(&self, place: usize) -> f64 {
        self[place].as_f64().unwrap_or_default()
    }

    fn instant(&self, place: usize) -> i64 {
        self[place].as_instant().unwrap_or_default()
    }

    fn array(&self, place: usize) -> &[Value] {
        self[place].as_array().unwrap_or_default()
    }

    fn json(&self, place: usize) -> &Json {
        match &self[place] {
            Value::Json(json) => json,
            _ => &Json::Null,
        }
    }

    fn bytes(&self, place: usize) -> Cow<'_, [u8]> {
        match &self[place] {
            Value::Bytes(bytes) => bytes.as_slice().into(),
            other => other.to_text(self.dialect()).into_bytes().into(),
        }
    }

    fn equal(&self, left: &Value, right: &Value) -> Result<bool, SqlError> {
        Ok(self.rules.order(left, right)?.is_some_and(|order| order.is_eq()))
    }

    fn position(&self, list: &[Value], wanted: &Value) -> Result<Option<usize>, SqlError> {
        let equal = list.iter().map(|item| self.equal(item, wanted));
        itertools::process_results(equal, |mut equal| equal.position(|equal| equal))
    }

    fn text_or<'a>(&'a self, place: usize, default: &'a str) -> &'a str {
        self.get(place).and_then(Value::as_str).unwrap_or(default)
    }

    fn text(&self, place: usize) -> &str {
        self.text_or(place, "")
    }
}

fn count(count: usize) -> Value {
    Value::Int(count as i64)
}

fn mismatch(wanted: &str, given: &Value) -> SqlError {
    SqlError::new(Condition::DatatypeMismatch, format!("expected {wanted}, not {}", given.type_name()))
}

fn check_length(length: usize) -> Result<(), SqlError> {
    if length > MAX_LENGTH {
        return Err(SqlError::new(
            Condition::ProgramLimitExceeded,
            format!("a value is longer than the limit of {MAX_LENGTH} bytes or elements"),
        ));
    }
    Ok(())
}

/// Stops a value that a loop keeps doubling or wrapping before it takes all memory or stack.
pub(super) fn within_limits(value: Value) -> Outcome {
    check_length(match &value {
        Value::Text(text) | Value::Bits(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Json(json) => json.size()?,
        Value::Array(elements) if elements.iter().any(|element| element.as_array().is_some()) => {
            return Err(SqlError::unsupported("arrays of arrays"));
        }
        Value::Array(elements) => elements.len(),
        _ => 0,
    })?;
    Ok(value)
}

fn int(_: &[Type]) -> Type {
    Type::INT
}

fn bigint(_: &[Type]) -> Type {
    Type::BIGINT
}

fn double(_: &[Type]) -> Type {
    Type::DOUBLE
}

fn json(_: &[Type]) -> Type {
    Type::Json
}

fn boolean(_: &[Type]) -> Type {
    Type::Bool
}

/// Text in the collation of the arguments.
fn text(types: &[Type]) -> Type {
    Type::Text { limit: None, fixed: false, collation: types.iter().find_map(Type::collation) }
}

fn like_first(types: &[Type]) -> Type {
    types[0].unlimited()
}
