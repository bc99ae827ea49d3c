//! Types as users write them.

use sqlparser::ast::{
    ArrayElemTypeDef, BinaryLength, CharacterLength, DataType, EnumMember, ExactNumberInfo, Ident,
    TimezoneInfo,
};

use super::{Collation, IntType, Type};
use crate::source::{Diagnostic, Span};
use crate::sql::{Dialect, last_part};

/// The longest that a type may pad its values to.
const MAX_FIXED_LENGTH: u64 = 1 << 16;

impl Type {
    pub fn from_sql(
        data_type: &DataType,
        dialect: Dialect,
        user_type: &dyn Fn(&Ident) -> Option<Type>,
    ) -> Result<Self, Diagnostic> {
        use DataType as D;
        let inner = |data_type| Self::from_sql(data_type, dialect, user_type);
        match data_type {
            D::Custom(name, _) => last_part(name)
                .and_then(|ident| user_type(ident).or_else(|| named(&ident.value.to_lowercase(), dialect)))
                .ok_or_else(|| Diagnostic::new(format!("unknown type `{name}`")).at(Span::of(name))),
            D::Collate(data_type, name) => {
                inner(data_type)?.with_collation(last_part(name).map_or("", |ident| &ident.value))
            }
            D::Array(
                ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::Qualified(element, _),
            ) if dialect == Dialect::Postgres => {
                // PostgreSQL does not hold a column to its declared dimensions.
                Ok(match inner(element)? {
                    array @ Self::Array(_) => array,
                    element => Self::Array(Box::new(element)),
                })
            }
            D::Array(ArrayElemTypeDef::Qualified(..)) if dialect == Dialect::Mysql => {
                Err(Diagnostic::unsupported("multi-valued indexes"))
            }
            D::Zerofill(number) => Ok(inner(number)?.into_unsigned()),
            _ => built_in(data_type, dialect).ok_or_else(|| {
                let other = dialect.other();
                if matches!(data_type, D::Array(_)) || built_in(data_type, other).is_some() {
                    other.foreign(format!("the type `{data_type}`"))
                } else {
                    Diagnostic::unsupported(format!("the type `{data_type}`"))
                }
            }),
        }
    }

    pub(crate) fn is_unsigned(&self) -> bool {
        matches!(
            self,
            Self::Int(IntType { unsigned: true, .. })
                | Self::Decimal { unsigned: true, .. }
                | Self::Float { unsigned: true, .. }
        )
    }

    fn into_unsigned(mut self) -> Self {
        if let Self::Int(IntType { unsigned, .. })
        | Self::Decimal { unsigned, .. }
        | Self::Float { unsigned, .. } = &mut self
        {
            *unsigned = true;
        }
        self
    }
}

fn built_in(data_type: &DataType, dialect: Dialect) -> Option<Type> {
    use DataType as D;
    let mysql = dialect == Dialect::Mysql;
    let int = |bits| Type::Int(IntType { bits, unsigned: false });
    let float = |single| Type::Float { single, unsigned: false };
    let narrow = |limit: u64| u32::try_from(limit).unwrap_or(u32::MAX);
    let fixed =
        |limit: &Option<u64>| Some(limit.unwrap_or(1)).filter(|&limit| limit <= MAX_FIXED_LENGTH).map(narrow);
    let precision = |digits: &Option<u64>| digits.map(|digits| digits.min(6) as u8).or(mysql.then_some(0));
    let text = |length: &Option<CharacterLength>, fixed: bool| {
        let limit = match length {
            Some(CharacterLength::IntegerLength { length, .. }) => Some(narrow(*length)),
            _ => fixed.then_some(1),
        };
        let collation =
            Collation { ignores_trailing_spaces: fixed && !mysql, ..Collation::default_in(dialect) };
        Type::Text { limit, fixed, collation: Some(collation) }
    };
    let decimal = |digits: &ExactNumberInfo| {
        let digits = match *digits {
            ExactNumberInfo::None => mysql.then_some((10, 0)),
            ExactNumberInfo::Precision(precision) => Some((narrow(precision), 0)),
            ExactNumberInfo::PrecisionAndScale(precision, scale) => Some((
                narrow(precision),
                u32::try_from(scale).ok().filter(|&scale| u64::from(scale) <= precision)?,
            )),
        };
        Some(Type::Decimal { digits, unsigned: false })
    };
    let sized_float = |digits: &ExactNumberInfo| match digits {
        ExactNumberInfo::Precision(bits) => float(*bits <= 24),
        _ => float(mysql),
    };
    Some(match data_type {
        D::Bool | D::Boolean if mysql => int(8),
        D::Bool | D::Boolean => Type::Bool,
        D::SmallInt(_) | D::Int2(_) => int(16),
        D::Int(_) | D::Int4(_) | D::Integer(_) => int(32),
        D::BigInt(_) | D::Int8(_) => int(64),
        D::Numeric(digits) | D::Decimal(digits) | D::Dec(digits) => decimal(digits)?,
        D::Float(digits) => sized_float(digits),
        D::Real => float(!mysql),
        D::Float4 => float(true),
        D::Float8 | D::Double(_) | D::DoublePrecision => float(false),
        D::Character(length) | D::Char(length) => text(length, true),
        D::CharacterVarying(length) | D::CharVarying(length) | D::Varchar(length) | D::Nvarchar(length) => {
            text(length, false)
        }
        D::Text => text(&None, false),
        D::Date => Type::Date,
        D::Time(digits, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            Type::Time { precision: precision(digits) }
        }
        D::Timestamp(digits, zone) => Type::Timestamp {
            zoned: matches!(zone, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz),
            precision: precision(digits),
        },
        D::JSON => Type::Json,
        _ if mysql => match data_type {
            D::TinyInt(_) => int(8),
            D::MediumInt(_) => int(24),
            D::Signed | D::SignedInteger => int(64),
            D::TinyIntUnsigned(_) => int(8).into_unsigned(),
            D::SmallIntUnsigned(_) | D::Int2Unsigned(_) => int(16).into_unsigned(),
            D::MediumIntUnsigned(_) => int(24).into_unsigned(),
            D::IntUnsigned(_) | D::Int4Unsigned(_) | D::IntegerUnsigned(_) => int(32).into_unsigned(),
            D::BigIntUnsigned(_) | D::Int8Unsigned(_) | D::Unsigned | D::UnsignedInteger => {
                int(64).into_unsigned()
            }
            D::Bit(bits @ (None | Some(1..=64))) => int(bits.unwrap_or(1) as u8).into_unsigned(),
            D::DecimalUnsigned(digits) | D::DecUnsigned(digits) => decimal(digits)?.into_unsigned(),
            D::FloatUnsigned(digits) => sized_float(digits).into_unsigned(),
            D::RealUnsigned | D::DoubleUnsigned(_) | D::DoublePrecisionUnsigned => {
                float(false).into_unsigned()
            }
            D::TinyText | D::MediumText | D::LongText | D::Set(_) => text(&None, false),
            D::Binary(limit) => Type::Bytes { limit: Some(fixed(limit)?), fixed: true },
            D::Varbinary(Some(BinaryLength::IntegerLength { length })) => {
                Type::Bytes { limit: Some(narrow(*length)), fixed: false }
            }
            D::Blob(_) | D::TinyBlob | D::MediumBlob | D::LongBlob => Type::BYTES,
            D::Datetime(digits) => Type::Timestamp { zoned: false, precision: precision(digits) },
            D::Enum(members, _) => {
                let label = |member: &EnumMember| {
                    let (EnumMember::Name(label) | EnumMember::NamedValue(label, _)) = member;
                    label.clone()
                };
                Type::enumeration("enum", members.iter().map(label).collect(), dialect)
            }
            _ => return None,
        },
        D::Uuid => Type::Uuid,
        D::JSONB => Type::Json,
        D::Bytea => Type::BYTES,
        D::Interval { fields: None, .. } => Type::Interval,
        D::Bit(limit) => Type::Bits { limit: Some(fixed(limit)?), fixed: true },
        D::BitVarying(limit) | D::VarBit(limit) => Type::Bits { limit: limit.map(narrow), fixed: false },
        D::Regclass | D::TsVector | D::TsQuery | D::GeometricType(_) => Type::TEXT,
        _ => return None,
    })
}

/// The types that are not keywords to the parser.
fn named(name: &str, dialect: Dialect) -> Option<Type> {
    let range = |element| Type::Range(Box::new(element));
    Some(match (dialect, name) {
        (Dialect::Mysql, "year") => Type::SMALLINT,
        (Dialect::Mysql, "geometry" | "point" | "linestring" | "polygon" | "multipolygon") => Type::BYTES,
        (Dialect::Mysql, _) => return None,
        (_, "int4range") => range(Type::INT),
        (_, "int8range") => range(Type::BIGINT),
        (_, "numrange") => range(Type::NUMERIC),
        (_, "daterange") => range(Type::Date),
        (_, "tsrange") => range(Type::TIMESTAMP),
        (_, "tstzrange") => range(Type::TIMESTAMPTZ),
        (_, "citext") => Type::text(Collation { ignores_case: true, ..Collation::EXACT }),
        (_, "bpchar") => Type::BPCHAR,
        (_, "money") => Type::Decimal { digits: Some((19, 2)), unsigned: false },
        (_, "oid") => Type::BIGINT,
        (_, "int2") => Type::SMALLINT,
        (_, "int4") => Type::INT,
        (_, "int8") => Type::BIGINT,
        (_, "bool") => Type::Bool,
        (_, "date") => Type::Date,
        (_, "bytea") => Type::BYTES,
        (_, "uuid") => Type::Uuid,
        (_, "json" | "jsonb") => Type::Json,
        (
            _,
            "text" | "varchar" | "name" | "regclass" | "inet" | "cidr" | "macaddr" | "macaddr8" | "xml"
            | "ltree" | "hstore" | "tsvector" | "vector" | "geometry" | "geography" | "point",
        ) => Type::TEXT,
        _ => return None,
    })
}
