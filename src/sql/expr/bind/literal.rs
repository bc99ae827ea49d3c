//! Literals, variables and bare words.

use sqlparser::ast::{self, Ident};

use super::{Binder, Bound};
use crate::source::Diagnostic;
use crate::sql::expr::{Expr, Typed};
use crate::sql::value::number;
use crate::sql::{Dialect, IntType, Type, Value};

impl Binder<'_> {
    pub(super) fn literal(&mut self, value: &ast::Value) -> Bound {
        use ast::Value as V;
        let invalid = || Diagnostic::new(format!("`{value}` is not a valid literal"));
        match value {
            V::Null => Ok(Typed::constant(Value::Null, Type::Unknown)),
            V::Boolean(value) => Ok(Typed::constant(*value, Type::Bool)),
            V::Number(digits, _) => self.number(digits),
            V::Placeholder(name) => match name.strip_prefix(':') {
                Some(name) => self.names.variable(&name.to_lowercase()),
                None => Err(Diagnostic::new(format!("`{name}` is a parameter without a name")).help(
                    "name it, as in `WHERE id = :id`, and give `id` a value under `inputs` or `[params]`",
                )),
            },
            V::SingleQuotedByteStringLiteral(digits) if self.mysql() => {
                let bits = u64::from_str_radix(digits, 2).map_err(|_| invalid())?;
                Ok(Typed::constant(number::from_wide(bits.into()), Type::Int(IntType::UNSIGNED)))
            }
            V::HexStringLiteral(digits) if self.mysql() => {
                let padding = if digits.len() % 2 == 1 { "0" } else { "" };
                Ok(Typed::constant(
                    hex::decode(format!("{padding}{digits}")).map_err(|_| invalid())?,
                    Type::BYTES,
                ))
            }
            V::SingleQuotedByteStringLiteral(digits) | V::HexStringLiteral(digits) => {
                let radix = if matches!(value, V::HexStringLiteral(_)) { "x" } else { "" };
                let bits = Type::BITS
                    .cast(format!("{radix}{digits}").into(), self.dialect)
                    .map_err(|_| invalid())?;
                Ok(Typed::constant(bits, Type::BITS))
            }
            // PostgreSQL takes `N'…'` for a `char`, whose trailing spaces are padding.
            V::NationalStringLiteral(text) if !self.mysql() => {
                Ok(Typed::constant(text.trim_end_matches(' ').to_owned(), Type::BPCHAR))
            }
            _ => Ok(Typed::constant(value.clone().into_string().ok_or_else(invalid)?, Type::Unknown)),
        }
    }

    pub(super) fn number(&self, digits: &str) -> Bound {
        let digits = digits.replace('_', "");
        if let Ok(int) = digits.parse::<i64>() {
            let narrow = i32::try_from(int).is_ok() && !self.mysql();
            return Ok(Typed::constant(int, if narrow { Type::INT } else { Type::BIGINT }));
        }
        if self.mysql()
            && digits.contains(['e', 'E'])
            && let Some(float) = digits.parse::<f64>().ok().filter(|float| float.is_finite())
        {
            return Ok(Typed::constant(Value::Float(float), Type::DOUBLE));
        }
        let decimal = number::parse_decimal(&digits).ok_or_else(|| {
            Diagnostic::unsupported(format!("numbers of more than 28 digits, such as {digits}"))
        })?;
        let unsigned = self.mysql() && digits.parse::<u64>().is_ok();
        Ok(Typed::constant(decimal, if unsigned { Type::Int(IntType::UNSIGNED) } else { Type::NUMERIC }))
    }

    pub(super) fn identifier(&mut self, ident: &Ident) -> Bound {
        if ident.quote_style.is_none() && ident.value.starts_with('@') {
            let name = ident.value.trim_start_matches('@');
            return Err(Diagnostic::unsupported(format!("MySQL's session variables, such as `{ident}`"))
                .help(format!("set one with `LET {name} = …;` and read it as `:{name}`")));
        }
        self.names.column(std::slice::from_ref(ident)).map_err(|error| {
            if ident.quote_style == Some('"') && self.dialect == Dialect::Postgres && error.help.is_none() {
                error.help("double quotes name a column; text goes in single quotes")
            } else {
                error
            }
        })
    }
}

/// `value` where a number is wanted: there, MySQL's `0x1F` is one, and not bytes.
pub(super) fn as_number(value: Typed, dialect: Dialect) -> Typed {
    let unsigned = Type::Int(IntType::UNSIGNED);
    match &value.expr {
        Expr::Const(bytes @ Value::Bytes(_)) if let Ok(number) = unsigned.assign(bytes.clone(), dialect) => {
            Typed::constant(number, unsigned)
        }
        _ => value,
    }
}
