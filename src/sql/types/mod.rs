//! SQL types.

mod cast;
mod collation;
mod key;
mod parse;

use std::fmt::{self, Display};

use rust_decimal::Decimal;
use triomphe::Arc;

pub use collation::Collation;

use super::value::number;
use super::{Dialect, Interval, Json, Value};
use crate::source::Diagnostic;

/// The type of a column, or what is known of an expression's type before it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Type {
    /// Known only from the value: a variable, `NULL` or a quoted literal.
    #[default]
    Unknown,
    Bool,
    /// Also MySQL's `BOOLEAN`, `BIT` and `YEAR`.
    Int(IntType),
    /// `digits` is the precision and the scale.
    Decimal {
        digits: Option<(u32, u32)>,
        unsigned: bool,
    },
    Float {
        single: bool,
        unsigned: bool,
    },
    /// `fixed` is `CHAR(n)`, whose padding is not stored. Without a collation, the dialect's applies.
    Text {
        limit: Option<u32>,
        fixed: bool,
        collation: Option<Collation>,
    },
    Bytes {
        limit: Option<u32>,
        fixed: bool,
    },
    Bits {
        limit: Option<u32>,
        fixed: bool,
    },
    Enum(Arc<Enumeration>),
    Uuid,
    Date,
    /// `precision` is the digits of a second that are kept, where that is known.
    Time {
        precision: Option<u8>,
    },
    Timestamp {
        zoned: bool,
        precision: Option<u8>,
    },
    Interval,
    Array(Box<Type>),
    Json,
    Range(Box<Type>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntType {
    pub bits: u8,
    pub unsigned: bool,
}

impl IntType {
    pub(super) const SIGNED: Self = Self { bits: 64, unsigned: false };
    pub(super) const UNSIGNED: Self = Self { bits: 64, unsigned: true };

    pub fn max(self) -> i128 {
        (1 << (self.bits - u8::from(!self.unsigned))) - 1
    }

    pub fn min(self) -> i128 {
        if self.unsigned { 0 } else { -self.max() - 1 }
    }

    #[inline]
    pub(super) fn holds(self, int: i64) -> bool {
        let above = int >> (self.bits - u8::from(!self.unsigned)).min(63);
        above == 0 || (above == -1 && !self.unsigned)
    }

    /// `int` as a value, if this type holds it.
    pub(super) fn value(self, int: i128) -> Option<Value> {
        let min = self.min();
        number::from_wide(int).filter(|_| (min..=self.max()).contains(&int))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Enumeration {
    pub name: String,
    pub labels: Vec<String>,
    /// How a text is matched to a label.
    pub collation: Collation,
}

impl Enumeration {
    pub(super) fn value(this: &Arc<Self>, label: &str) -> Option<Value> {
        let place = this.labels.iter().position(|known| this.collation.order(known, label).is_eq())?;
        Some(Value::member(this, place as u32))
    }
}

impl Type {
    pub const SMALLINT: Self = Self::Int(IntType { bits: 16, unsigned: false });
    pub const INT: Self = Self::Int(IntType { bits: 32, unsigned: false });
    pub const BIGINT: Self = Self::Int(IntType::SIGNED);
    pub const NUMERIC: Self = Self::Decimal { digits: None, unsigned: false };
    pub const DOUBLE: Self = Self::Float { single: false, unsigned: false };
    pub const TEXT: Self = Self::Text { limit: None, fixed: false, collation: None };
    /// PostgreSQL's `char` of any length.
    pub const BPCHAR: Self = Self::Text {
        limit: None,
        fixed: true,
        collation: Some(Collation { ignores_trailing_spaces: true, ..Collation::EXACT }),
    };
    pub const BYTES: Self = Self::Bytes { limit: None, fixed: false };
    pub const BITS: Self = Self::Bits { limit: None, fixed: false };
    pub const TIME: Self = Self::Time { precision: None };
    pub const TIMESTAMP: Self = Self::Timestamp { zoned: false, precision: None };
    pub const TIMESTAMPTZ: Self = Self::Timestamp { zoned: true, precision: None };

    pub fn enumeration(name: impl Into<String>, labels: Vec<String>, dialect: Dialect) -> Self {
        Self::Enum(Arc::new(Enumeration {
            name: name.into(),
            labels,
            collation: Collation::default_in(dialect),
        }))
    }

    /// This type under `COLLATE name`. A type that holds no text is unchanged.
    pub fn with_collation(self, name: &str) -> Result<Self, Diagnostic> {
        let collation = Collation::named(name)?;
        Ok(match self {
            Self::Unknown => Self::text(collation),
            Self::Text { limit, fixed, .. } => Self::Text { limit, fixed, collation: Some(collation) },
            Self::Enum(old) => Self::Enum(Arc::new(Enumeration {
                name: old.name.clone(),
                labels: old.labels.clone(),
                collation,
            })),
            other => other,
        })
    }

    pub(super) fn text(collation: Collation) -> Self {
        Self::Text { limit: None, fixed: false, collation: Some(collation) }
    }

    /// This type, with the dialect's collation if it is text that has none.
    pub(super) fn collated_in(self, dialect: Dialect) -> Self {
        if self == Self::TEXT { Self::text(Collation::default_in(dialect)) } else { self }
    }

    pub(super) fn collation(&self) -> Option<Collation> {
        match self {
            Self::Text { collation, .. } => *collation,
            Self::Enum(enumeration) => Some(enumeration.collation),
            Self::Bytes { .. } => Some(Collation::EXACT),
            _ => None,
        }
    }

    /// The widest type that `value` belongs to.
    pub(super) fn of(value: &Value) -> Self {
        let of_first = |value: Option<&Value>| Box::new(value.map_or(Self::Unknown, Self::of));
        match value {
            Value::Null => Self::Unknown,
            Value::Bool(_) => Self::Bool,
            Value::Int(_) => Self::BIGINT,
            Value::Decimal(_) => Self::NUMERIC,
            Value::Float(_) => Self::DOUBLE,
            Value::Text(_) => Self::TEXT,
            Value::Bytes(_) => Self::BYTES,
            Value::Bits(_) => Self::BITS,
            Value::Enum(member) => Self::Enum(member.0.clone()),
            Value::Uuid(_) => Self::Uuid,
            Value::Date(_) => Self::Date,
            Value::Timestamp(_) => Self::TIMESTAMPTZ,
            Value::Time(_) => Self::TIME,
            Value::Interval(_) => Self::Interval,
            Value::Array(elements) => {
                Self::Array(of_first(elements.iter().find(|element| !element.is_null())))
            }
            Value::Json(_) => Self::Json,
            Value::Range(range) => Self::Range(of_first(range.lower().or(range.upper()))),
        }
    }

    pub(super) fn is_number(&self) -> bool {
        matches!(self, Self::Int(_) | Self::Decimal { .. } | Self::Float { .. })
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text { .. })
    }

    pub fn is_instant(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp { .. })
    }

    /// Whether PostgreSQL compares and mixes the two types without a cast.
    pub(super) fn matches(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unknown, _) | (_, Self::Unknown) => true,
            (Self::Enum(a), Self::Enum(b)) => a.name == b.name,
            (Self::Array(a), Self::Array(b)) | (Self::Range(a), Self::Range(b)) => a.matches(b),
            _ => {
                (self.is_number() && other.is_number())
                    || (self.is_instant() && other.is_instant())
                    || std::mem::discriminant(self) == std::mem::discriminant(other)
            }
        }
    }

    /// This type without the limits of a column.
    pub(super) fn unlimited(&self) -> Self {
        match self {
            Self::Decimal { .. } => Self::NUMERIC,
            Self::Text { collation, .. } => Self::Text { limit: None, fixed: false, collation: *collation },
            Self::Bytes { .. } => Self::BYTES,
            Self::Bits { .. } => Self::BITS,
            Self::Time { .. } => Self::TIME,
            Self::Timestamp { zoned, precision: Some(..6) } => {
                Self::Timestamp { zoned: *zoned, precision: None }
            }
            Self::Array(element) => Self::Array(Box::new(element.unlimited())),
            other => other.clone(),
        }
    }

    /// A type that holds the values of both. Unrelated types meet in text, as they do on MySQL.
    pub fn common(a: &Self, b: &Self) -> Self {
        let either = |test: fn(&Self) -> bool| test(a) || test(b);
        let numeric = |ty: &Self| ty.is_number() || *ty == Self::Bool;
        match (a, b) {
            _ if a == b => a.clone(),
            (Self::Unknown, known) | (known, Self::Unknown) => known.unlimited(),
            (Self::Int(a), Self::Int(b)) if a.unsigned == b.unsigned => {
                Self::Int(IntType { bits: a.bits.max(b.bits), ..*a })
            }
            (Self::Int(_) | Self::Bool, Self::Int(_) | Self::Bool) => Self::BIGINT,
            _ if numeric(a) && numeric(b) && either(|ty| matches!(ty, Self::Float { .. })) => Self::DOUBLE,
            _ if numeric(a) && numeric(b) => Self::NUMERIC,
            _ if a.is_instant() && b.is_instant() => Self::Timestamp {
                zoned: either(|ty| matches!(ty, Self::Timestamp { zoned: true, .. })),
                precision: either(|ty| matches!(ty, Self::Timestamp { precision: Some(6), .. })).then_some(6),
            },
            (Self::Array(a), Self::Array(b)) => Self::Array(Box::new(Self::common(a, b))),
            _ if a.matches(b) && !a.is_text() => a.unlimited(),
            _ => Self::Text { limit: None, fixed: false, collation: a.collation().or(b.collation()) },
        }
    }

    /// What MySQL stores in a `NOT NULL` column when it is told to ignore a missing value.
    pub fn implicit_default(&self) -> Value {
        match self {
            Self::Bool => false.into(),
            Self::Int(_) => Value::Int(0),
            Self::Decimal { digits, .. } => {
                number::round(Decimal::ZERO, digits.map_or(0, |(_, scale)| scale)).into()
            }
            Self::Float { .. } => Value::Float(0.0),
            Self::Text { .. } => "".into(),
            Self::Bytes { limit, fixed } => vec![0_u8; limit.filter(|_| *fixed).unwrap_or(0) as usize].into(),
            Self::Enum(enumeration) if !enumeration.labels.is_empty() => Value::member(enumeration, 0),
            Self::Date => Value::Date(0),
            Self::Time { .. } => Value::Time(0),
            Self::Timestamp { .. } => Value::Timestamp(0),
            Self::Interval => Interval::default().into(),
            Self::Json => Json::Null.into(),
            Self::Uuid => Value::uuid(0),
            Self::Unknown | Self::Bits { .. } | Self::Enum(_) | Self::Array(_) | Self::Range(_) => {
                Value::Null
            }
        }
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sized = |fixed: bool, name: &str, varying: &str, limit: u32| {
            format!("{}({limit})", if fixed { name } else { varying })
        };
        let name: &str = match self {
            Self::Unknown => "unknown",
            Self::Bool => "boolean",
            Self::Int(IntType { bits: 8, .. }) => "tinyint",
            Self::Int(IntType { bits: 16, .. }) => "smallint",
            Self::Int(IntType { bits: 24, .. }) => "mediumint",
            Self::Int(IntType { bits: 32, .. }) => "integer",
            Self::Int(IntType { bits: 64, .. }) => "bigint",
            Self::Int(IntType { bits, .. }) => return write!(f, "bit({bits})"),
            Self::Decimal { digits: Some((precision, scale)), .. } => {
                &format!("numeric({precision},{scale})")
            }
            Self::Decimal { .. } => "numeric",
            Self::Float { single: true, .. } => "real",
            Self::Float { .. } => "double precision",
            Self::Text { limit: Some(limit), fixed, .. } => &sized(*fixed, "char", "varchar", *limit),
            Self::Text { .. } => "text",
            Self::Bytes { limit: Some(limit), fixed } => &sized(*fixed, "binary", "varbinary", *limit),
            Self::Bytes { .. } => "bytea",
            Self::Bits { limit: Some(limit), fixed } => &sized(*fixed, "bit", "varbit", *limit),
            Self::Bits { .. } => "varbit",
            Self::Enum(enumeration) => &enumeration.name,
            Self::Uuid => "uuid",
            Self::Date => "date",
            Self::Time { .. } => "time",
            Self::Timestamp { zoned: true, .. } => "timestamptz",
            Self::Timestamp { .. } => "timestamp",
            Self::Interval => "interval",
            Self::Array(element) => &format!("{element}[]"),
            Self::Json => "json",
            Self::Range(element) => &format!("range of {element}"),
        };
        write!(f, "{name}{}", if self.is_unsigned() { " unsigned" } else { "" })
    }
}
