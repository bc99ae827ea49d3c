//! Bound values as literals, and the rows of a reply as values.

use std::io;

use fallible_iterator::FallibleIterator;
use itertools::Itertools;
use postgres_protocol::types::array_from_sql;
use postgres_types::{Kind, Type};

use super::message::{Fields, Message, failure};
use crate::proxy::literals::is_number;
use crate::proxy::statement::Text;
use crate::proxy::{Failure, Rows};
use crate::server::postgres::values::decode;
use crate::sql::{self, Dialect, Value};

/// A parameter as SQL. Its `oid` is 0 if the client leaves the type to the server.
pub fn literal(oid: u32, is_binary: bool, raw: Option<&[u8]>) -> Text {
    let ty = Type::from_oid(oid).filter(|ty| *ty != Type::UNKNOWN);
    let Some(raw) = raw else { return Text::exact("NULL") };
    let text = match &ty {
        _ if !is_binary => Text::from_bytes(raw),
        Some(ty) => binary_text(ty, raw).unwrap_or_else(|| Text::inexact(format!("\\x{}", hex::encode(raw)))),
        // The binary form of an enumeration is its label. Other types of the user's have lengths or versions.
        None if oid != 0 && raw.iter().all(|&byte| byte >= b' ') => Text::from_bytes(raw),
        None => Text::inexact(format!("\\x{}", hex::encode(raw))),
    };
    let quoted = || Value::from(&*text.sql).literal(Dialect::Postgres);
    let sql = match ty {
        None | Some(Type::TEXT | Type::VARCHAR) => quoted(),
        // A whole numeric without its cast would divide as an integer does.
        Some(ty @ (Type::INT2 | Type::INT4 | Type::INT8 | Type::NUMERIC))
            if is_number(&text.sql) && text.sql.contains('.') == (ty == Type::NUMERIC) =>
        {
            if text.sql.starts_with('-') { format!("({})", text.sql) } else { text.sql.clone() }
        }
        Some(Type::BOOL) if ["t", "true"].contains(&&*text.sql) => "TRUE".to_owned(),
        Some(Type::BOOL) if ["f", "false"].contains(&&*text.sql) => "FALSE".to_owned(),
        Some(ty) => format!("{}::{}", quoted(), type_name(&ty)),
    };
    Text { sql, is_exact: text.is_exact && !text.sql.contains('\0') }
}

fn type_name(ty: &Type) -> String {
    match ty.kind() {
        Kind::Array(element) if ty.name().starts_with('_') => format!("{}[]", type_name(element)),
        // Without quotes, these two names imply a length of one.
        _ if matches!(*ty, Type::CHAR | Type::BIT) => format!("\"{}\"", ty.name()),
        _ => ty.name().to_owned(),
    }
}

/// The text form of a value that came in binary.
fn binary_text(ty: &Type, raw: &[u8]) -> Option<Text> {
    let shown = || decode(ty, raw).ok().map(|value| value.to_string());
    match (ty, ty.kind()) {
        (&Type::TEXT | &Type::VARCHAR | &Type::BPCHAR | &Type::NAME | &Type::JSON | &Type::XML, _) => {
            Some(Text::from_bytes(raw))
        }
        (&Type::JSONB, _) => raw.strip_prefix(&[1]).map(Text::from_bytes),
        (&Type::OID, _) => Some(Text::exact(Fields(raw).u32().ok()?.to_string())),
        (&Type::FLOAT4, _) => Some(Text::exact(f32::from_be_bytes(raw.try_into().ok()?).to_string())),
        (&Type::INT4_RANGE | &Type::INT8_RANGE | &Type::DATE_RANGE, _) => {
            Some(Text::exact(shown()?.replace('"', "")))
        }
        (&Type::NUMERIC, _) => numeric_text(raw).map(Text::exact),
        (&Type::TIMESTAMPTZ, _) => {
            let text = shown()?;
            Some(Text::exact(if text.ends_with("infinity") { text } else { text + "+00" }))
        }
        (&Type::BOOL | &Type::INT2 | &Type::INT4 | &Type::INT8 | &Type::FLOAT8, _)
        | (&Type::BYTEA | &Type::UUID | &Type::BIT | &Type::VARBIT, _)
        | (&Type::DATE | &Type::TIME | &Type::TIMESTAMP | &Type::INTERVAL, _)
        | (&Type::TS_RANGE, _) => shown().map(Text::exact),
        // Their zones are lost.
        (&Type::TIMETZ | &Type::TSTZ_RANGE, _) => shown().map(Text::inexact),
        (_, Kind::Array(element)) => array_text(element, raw),
        _ => None,
    }
}

/// A `Decimal` would round it. The digits come in groups of four, of which the first has the given weight.
fn numeric_text(raw: &[u8]) -> Option<String> {
    const MOST_GROUPS: usize = 250;
    let words: Vec<_> = raw.as_chunks().0.iter().map(|word| u16::from_be_bytes(*word)).collect();
    let (&[_, weight, sign, scale], groups) = words.split_first_chunk()?;
    let (weight, scale) = (isize::from(weight.cast_signed()), usize::from(scale));
    let sign = match sign {
        0x0000 => "",
        0x4000 => "-",
        0xc000 => return Some("NaN".to_owned()),
        0xd000 => return Some("Infinity".to_owned()),
        0xf000 => return Some("-Infinity".to_owned()),
        _ => return None,
    };
    if weight.unsigned_abs() > MOST_GROUPS || scale > 4 * MOST_GROUPS {
        return None;
    }
    let group = |place: isize| {
        format!("{:04}", usize::try_from(place).ok().and_then(|place| groups.get(place)).unwrap_or(&0))
    };
    let whole: String = (0..=weight).map(group).collect();
    let fraction: String = (weight + 1..).take(scale.div_ceil(4)).map(group).collect();
    let point = if scale > 0 { "." } else { "" };
    Some(format!("{sign}{:0>1}{point}{}", whole.trim_start_matches('0'), &fraction[..scale]))
}

fn array_text(element: &Type, raw: &[u8]) -> Option<Text> {
    let array = array_from_sql(raw).ok()?;
    let dimensions: Vec<_> = array.dimensions().collect().ok()?;
    let mut is_exact = dimensions.len() <= 1 && dimensions.iter().all(|dimension| dimension.lower_bound == 1);
    // The library reads past the end of an element that is cut short.
    let mut elements = Fields(raw.get(12 + 8 * dimensions.len()..)?);
    let mut texts = Vec::new();
    while !elements.0.is_empty() {
        texts.push(match elements.value().ok()? {
            None => "NULL".to_owned(),
            Some(raw) => {
                let text = binary_text(element, raw)?;
                is_exact &= text.is_exact;
                let is_plain = is_number(&text.sql);
                if is_plain {
                    text.sql
                } else {
                    format!("\"{}\"", text.sql.replace('\\', r"\\").replace('"', "\\\""))
                }
            }
        });
    }
    Some(Text { sql: format!("{{{}}}", texts.iter().format(",")), is_exact })
}

fn value(oid: u32, is_binary: bool, raw: Option<&[u8]>) -> Value {
    let Some(raw) = raw else { return Value::Null };
    let ty = Type::from_oid(oid).unwrap_or(Type::TEXT);
    let text = if is_binary { binary_text(&ty, raw) } else { Some(Text::from_bytes(raw)) };
    let Some(text) = text.map(|text| Value::from(text.sql)) else { return raw.to_vec().into() };
    let ty = match ty {
        Type::BOOL => sql::Type::Bool,
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => sql::Type::BIGINT,
        Type::NUMERIC => sql::Type::NUMERIC,
        Type::FLOAT4 | Type::FLOAT8 => sql::Type::DOUBLE,
        Type::BYTEA => sql::Type::BYTES,
        Type::UUID => sql::Type::Uuid,
        Type::DATE => sql::Type::Date,
        Type::TIMESTAMP => sql::Type::TIMESTAMP,
        Type::TIMESTAMPTZ => sql::Type::TIMESTAMPTZ,
        _ => return text,
    };
    ty.cast(text.clone(), Dialect::Postgres).unwrap_or(text)
}

/// Gathers what a reply says, message by message.
#[derive(Default)]
pub struct Summary {
    /// How many rows are decoded.
    wanted: usize,
    /// Each column's type, and whether it comes in binary.
    columns: Vec<(u32, bool)>,
    /// The rows since the last statement ended.
    seen: u64,
    rows: Rows,
    failure: Option<Failure>,
}

impl Summary {
    pub fn new(wanted: usize) -> Self {
        Self { wanted, ..Self::default() }
    }

    pub fn note(&mut self, message: &Message) -> io::Result<()> {
        let mut fields = message.fields();
        match message.tag {
            b'T' => {
                let columns = fields.list(Fields::column)?.into_iter();
                (self.rows.columns, self.columns) =
                    columns.map(|column| (column.name, (column.oid, column.is_binary))).unzip();
                self.rows.rows.clear();
            }
            b'D' => {
                self.seen += 1;
                if self.rows.rows.len() < self.wanted {
                    let values = fields.list(Fields::value)?.into_iter().zip(&self.columns);
                    self.rows
                        .rows
                        .push(values.map(|(raw, &(oid, is_binary))| value(oid, is_binary, raw)).collect());
                }
            }
            b'C' | b's' => {
                self.rows.count = self.rows.count.saturating_add(fields.count().unwrap_or(self.seen));
                self.seen = 0;
            }
            b'E' => self.failure = Some(failure(&message.body)),
            _ => {}
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Rows, Failure> {
        self.failure.map_or(Ok(self.rows), Err)
    }
}
