//! A statement's text, with holes for the values that a worker supplies.

use std::fmt::Write;

use smallvec::SmallVec;

use crate::handler::{Environment, Interpreter};
use crate::server::Kind;
use crate::sql::expr::Expr;
use crate::sql::{Dialect, Row, SqlError, Value};

/// Stands before and after a hole's number. No SQL can hold this character.
pub const MARK: char = '\0';

/// The bytes that the text of a bound value commonly takes.
const USUAL_HOLE: usize = 20;

pub type Values = SmallVec<[Value; 4]>;

#[derive(Clone, Debug, Default)]
pub struct Template {
    /// The text before each hole, and that hole's number.
    pieces: Vec<(String, Option<usize>)>,
    holes: Vec<Hole>,
    /// Whether the statement can have no bound values, as a definition cannot.
    needs_literals: bool,
}

#[derive(Clone, Debug)]
pub struct Hole {
    pub value: Expr,
    /// Whether nothing around the hole tells PostgreSQL the value's type.
    pub is_bare: bool,
}

impl Template {
    pub fn new(text: &str, holes: Vec<Hole>) -> Self {
        let parts: Vec<&str> = text.split(MARK).collect();
        let pieces =
            parts.chunks(2).map(|pair| (pair[0].to_owned(), pair.get(1).and_then(|hole| hole.parse().ok())));
        Self { pieces: pieces.collect(), holes, needs_literals: false }
    }

    pub fn with_literals(self) -> Self {
        Self { needs_literals: true, ..self }
    }

    /// Whether the statement reads or writes rows, and so can have values bound to it.
    pub fn takes_values(&self) -> bool {
        !self.needs_literals
    }

    /// `head` with a `VALUES` list.
    pub fn of_rows(head: &str, rows: &[Row]) -> Self {
        let mut template = Self::new(&format!("{head} VALUES "), Vec::new());
        for (place, row) in rows.iter().enumerate() {
            for (column, value) in row.iter().enumerate() {
                let before = match (place, column) {
                    (0, 0) => "(",
                    (_, 0) => "), (",
                    _ => ", ",
                };
                template.pieces.push((before.to_owned(), Some(template.holes.len())));
                template.holes.push(Hole { value: Expr::Const(value.clone()), is_bare: false });
            }
        }
        template.pieces.push((")".to_owned(), None));
        template
    }

    /// The statement's `EXPLAIN`, with NULL in every hole. `None` unless it reads or writes rows.
    pub fn explanation(&self) -> Option<String> {
        let pieces =
            self.pieces.iter().map(|(piece, hole)| format!("{piece}{}", hole.map_or("", |_| "NULL")));
        (!self.pieces.is_empty() && self.takes_values())
            .then(|| format!("EXPLAIN {}", pieces.collect::<String>()))
    }

    pub fn values(
        &self,
        handler: &Interpreter,
        environment: &mut impl Environment,
    ) -> Result<Values, SqlError> {
        self.holes.iter().map(|hole| handler.evaluate(&hole.value, environment)).collect()
    }

    /// The text to send and the values to bind. Unless `binds` is set, all values are in the text.
    pub fn fill(&self, values: &[Value], kind: Kind, binds: bool) -> (String, Values) {
        let length = self.pieces.iter().map(|(piece, _)| piece.len() + USUAL_HOLE).sum();
        let (mut text, mut bound) = (String::with_capacity(length), Values::new());
        for (piece, hole) in &self.pieces {
            text.push_str(piece);
            let Some(hole) = *hole else { continue };
            let (value, hole) = (&values[hole], &self.holes[hole]);
            let is_fixed = !binds || self.needs_literals || matches!(hole.value, Expr::Const(_));
            let number = bound.len() + 1;
            let written = match (kind, value) {
                (Kind::Sqlite, _) if self.takes_values() => write!(text, "?"),
                _ if is_fixed
                    || matches!((kind, value), (_, Value::Null) | (Kind::Mysql, Value::Interval(_))) =>
                {
                    text.push_str(&literal(value, hole, kind.dialect()));
                    continue;
                }
                (Kind::Postgres, _) => {
                    match postgres_type(value).or_else(|| hole.is_bare.then(|| "text".into())) {
                        Some(ty) => write!(text, "(${number}::{ty})"),
                        None => write!(text, "${number}"),
                    }
                }
                (Kind::Mysql, Value::Decimal(decimal)) => {
                    write!(text, "CAST(? AS DECIMAL(65, {}))", decimal.scale())
                }
                (Kind::Mysql, Value::Timestamp(_)) => write!(text, "CAST(? AS DATETIME(6))"),
                (Kind::Mysql, Value::Date(_)) => write!(text, "CAST(? AS DATE)"),
                _ => write!(text, "?"),
            };
            written.expect("a string takes any text");
            bound.push(value.clone());
        }
        (text, bound)
    }
}

fn literal(value: &Value, hole: &Hole, dialect: Dialect) -> String {
    match (value.literal(dialect), value, dialect) {
        // MariaDB has no JSON type to cast to.
        (_, Value::Json(json), Dialect::Mysql) => Value::from(json.to_string()).literal(dialect),
        (text, Value::Text(_), Dialect::Postgres) if hole.is_bare => format!("{text}::text"),
        (text, ..) if text.starts_with('-') => format!("({text})"),
        (text, ..) => text,
    }
}

/// The type that the value would have as a literal. Text takes whichever its place asks for.
fn postgres_type(value: &Value) -> Option<std::borrow::Cow<'static, str>> {
    let name = match value {
        Value::Bool(_) => "boolean",
        Value::Int(int) if i32::try_from(*int).is_ok() => "integer",
        Value::Int(_) => "bigint",
        Value::Decimal(_) => "numeric",
        Value::Float(_) => "float8",
        Value::Bytes(_) => "bytea",
        Value::Bits(_) => "varbit",
        Value::Uuid(_) => "uuid",
        Value::Date(_) => "date",
        Value::Timestamp(_) => "timestamptz",
        Value::Time(_) => "time",
        Value::Interval(_) => "interval",
        Value::Json(_) => "jsonb",
        Value::Array(elements) => {
            let known = elements.iter().filter(|element| !element.is_null());
            let widest = known.max_by_key(|element| element.as_int().map(i64::unsigned_abs))?;
            return Some(format!("{}[]", postgres_type(widest)?).into());
        }
        Value::Text(_) | Value::Enum(..) | Value::Range(_) | Value::Null => return None,
    };
    Some(name.into())
}
