//! Pure functions and operators, as tables. An entry says what it takes and gives, which the binder
//! checks, and its code gets arguments that are already of those kinds.

mod general;

use std::fmt;

pub(super) use general::{bitwise, container_arithmetic, json_object};

use super::arithmetic::mysql_number;
use crate::sql::{Collation, Dialect, SqlError, Type, Value};

/// What an argument must be.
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
            | (Self::Number, Value::Int(_) | Value::Decimal(_) | Value::Float(_)) => return Ok(value),
            (Self::Number, _) if dialect == Dialect::Mysql => return mysql_number(&value),
            (Self::Number, _) => Type::NUMERIC,
            (Self::Bool, _) => Type::BOOL,
            (Self::Int, _) => Type::BIGINT,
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
type Run = fn(&Arguments<'_>) -> Result<Value, SqlError>;

pub(super) struct Function {
    /// Its names or symbols, with spaces between.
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
        let tables = [general::FUNCTIONS];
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

    /// Such as `(text, integer[, text])`.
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
    pub(super) dialect: Dialect,
    pub(super) collation: Collation,
}

impl Call {
    pub(super) fn apply(self, values: &mut [Value]) -> Result<Value, SqlError> {
        for (place, value) in values.iter_mut().enumerate() {
            *value = self.function.parameter(place).convert(std::mem::take(value), self.dialect)?;
        }
        if self.function.strict && values.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        (self.function.run)(&Arguments { values, dialect: self.dialect, collation: self.collation })
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.function, other.function) && self.collation == other.collation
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
    dialect: Dialect,
    collation: Collation,
}

impl std::ops::Deref for Arguments<'_> {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        self.values
    }
}

impl Arguments<'_> {
    fn mysql(&self) -> bool {
        self.dialect == Dialect::Mysql
    }

    fn text_or<'a>(&'a self, place: usize, default: &'a str) -> &'a str {
        self.get(place).and_then(Value::as_str).unwrap_or(default)
    }

    fn text(&self, place: usize) -> &str {
        self.text_or(place, "")
    }
}

fn boolean(_: &[Type]) -> Type {
    Type::BOOL
}

/// Text in the collation of the arguments.
fn text(types: &[Type]) -> Type {
    Type::Text { limit: None, fixed: false, collation: types.iter().find_map(Type::collation) }
}

fn like_first(types: &[Type]) -> Type {
    types[0].unlimited()
}
