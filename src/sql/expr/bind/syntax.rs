//! The functions that SQL spells with keywords or brackets. Their table entries have names in
//! capitals, which no call by name can reach.

use sqlparser::ast::{self, AccessExpr, CeilFloorKind, DateTimeField, Subscript, TrimWhereField};

use super::{Binder, Bound, call};
use crate::source::Diagnostic;
use crate::sql::expr::{Cast, Expr, Operator, Typed};
use crate::sql::{Dialect, Interval, Type, last_part};

pub(super) const ARRAY: &str = "ARRAY";

pub(super) fn trim_function(side: Option<TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        Some(TrimWhereField::Both) | None => "btrim",
    }
}

impl Binder<'_> {
    pub(super) fn syntax(&mut self, expr: &ast::Expr) -> Bound {
        use ast::Expr as E;
        const NO_FIELD: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let dialect = self.dialect;
        match expr {
            E::Like { negated, any, expr: text, pattern, escape_char }
            | E::ILike { negated, any, expr: text, pattern, escape_char } => {
                let name = if matches!(expr, E::Like { .. }) { "LIKE" } else { "ILIKE" };
                let name = if *any { &format!("{name}_ANY") } else { name };
                self.matching(name, *negated, [&**text, pattern].into_iter().chain(escape_char.as_deref()))
            }
            E::RLike { negated, expr, pattern, .. } => self.matching("REGEXP", *negated, [&**expr, pattern]),
            E::MemberOf(member) => self.call("MEMBER_OF", [&*member.value, &member.array]),
            E::Ceil { expr, field } if *field == NO_FIELD => self.call("ceil", [&**expr]),
            E::Floor { expr, field } if *field == NO_FIELD => self.call("floor", [&**expr]),
            E::Position { expr, r#in } => {
                self.call(if self.mysql() { "instr" } else { "strpos" }, [&**r#in, expr])
            }
            E::AtTimeZone { timestamp, time_zone } => self.call("timezone", [&**time_zone, timestamp]),
            E::Substring { expr, substring_from, substring_for, .. } => {
                let mut arguments = self.bind_all(
                    [Some(expr), substring_from.as_ref(), substring_for.as_ref()]
                        .into_iter()
                        .flatten()
                        .map(Box::as_ref),
                )?;
                if substring_from.is_none() {
                    arguments.insert(1, Typed::constant(1, Type::INT));
                }
                let is_pattern = |from: &Typed| {
                    from.ty.is_text() || matches!(&from.expr, Expr::Const(text) if text.as_str().is_some())
                };
                let matches = !self.mysql() && arguments.len() == 2 && is_pattern(&arguments[1]);
                call::apply(if matches { "SUBSTRING_MATCH" } else { "substring" }, arguments, dialect)
            }
            E::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = trim_function(*trim_where);
                let what = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.call(&name.to_uppercase(), std::iter::once(&**expr).chain(what))
            }
            E::Extract { field, expr, .. } => {
                let field = Typed::constant(field.to_string().trim_matches('\''), Type::Unknown);
                call::apply("EXTRACT", vec![field, self.bind(expr)?], dialect)
            }
            E::TypedString(typed) => {
                let text = self.literal(&typed.value.value)?;
                match typed.data_type {
                    ast::DataType::Timestamp(None, _) if self.mysql() => {
                        Ok(text.cast(Type::TIMESTAMP, dialect))
                    }
                    _ => self.cast(text, &typed.data_type),
                }
            }
            E::Convert { is_try: false, expr, data_type, .. } if self.mysql() => {
                let value = self.bind(expr)?;
                self.cast(value, data_type.as_ref().unwrap_or(&ast::DataType::Char(None)))
            }
            E::Prefixed { prefix, value } if self.mysql() => {
                let value = self.bind(value)?;
                Ok(if prefix.value.eq_ignore_ascii_case("_binary") {
                    value.cast(Type::BYTES, dialect)
                } else {
                    value
                })
            }
            E::Collate { expr, collation } => {
                let value = self.bind(expr)?;
                let name = last_part(collation).map_or("", |ident| &ident.value);
                let to = Type::TEXT.with_collation(name)?;
                let cast = Cast { value, to: to.clone(), explicit_collation: true, dialect };
                Ok(Typed { expr: Expr::Cast(Box::new(cast)), ty: to })
            }
            E::Interval(interval) => self.interval(interval),
            E::Array(array) => {
                let elements = self.bind_all(&array.elem)?;
                let (elements, element) = self.unify(elements)?;
                if matches!(element, Type::Array(_)) {
                    return Err(Diagnostic::unsupported("arrays of arrays"));
                }
                Ok(Typed { ty: Type::Array(Box::new(element)), ..call::apply(ARRAY, elements, dialect)? })
            }
            E::CompoundFieldAccess { root, access_chain } => self.subscripts(root, access_chain),
            E::Tuple(_) => Err(Diagnostic::new("a row of values can only be compared with another")),
            E::Wildcard(_) | E::QualifiedWildcard(..) => Err(Diagnostic::new("`*` cannot be used here")),
            E::SimilarTo { .. } => Err(Diagnostic::unsupported("`SIMILAR TO`").help("use `LIKE` or `~`")),
            E::MatchAgainst { .. } => Err(Diagnostic::unsupported("full-text search")),
            _ => Err(Diagnostic::unsupported("this kind of expression")),
        }
    }

    fn call<'e>(&mut self, name: &str, arguments: impl IntoIterator<Item = &'e ast::Expr>) -> Bound {
        call::apply(name, self.bind_all(arguments)?, self.dialect)
    }

    fn matching<'e>(
        &mut self,
        name: &str,
        negated: bool,
        arguments: impl IntoIterator<Item = &'e ast::Expr>,
    ) -> Bound {
        if negated && name.ends_with("_ANY") {
            return Err(Diagnostic::unsupported("`NOT LIKE ANY`"));
        }
        let matches = self.call(name, arguments)?;
        Ok(if negated { Typed::boolean(matches.expr.negated()) } else { matches })
    }

    fn interval(&mut self, interval: &ast::Interval) -> Bound {
        if interval.last_field.is_some() {
            return Err(Diagnostic::unsupported("intervals with `TO`")
                .help("write it as in `interval '1 day 2 hours'`"));
        }
        let amount = self.bind(&interval.value)?;
        let is_worded = matches!(&amount.expr, Expr::Const(text) if text.as_str().is_some_and(|text| text.contains(char::is_alphabetic)));
        match &interval.leading_field {
            Some(_) if !self.mysql() && amount.ty.is_number() => Err(Dialect::Mysql
                .foreign("`INTERVAL n UNIT`")
                .help("put it in quotes, as in `interval '5 minutes'`")),
            Some(unit) if self.mysql() || !is_worded => self.amount_of(amount, &unit.to_string()),
            _ => Ok(amount.cast(Type::Interval, self.dialect)),
        }
    }

    /// The interval that is `amount` of the unit called `unit`.
    pub(super) fn amount_of(&self, amount: Typed, unit: &str) -> Bound {
        let unit = unit.to_lowercase();
        let one =
            Interval::unit(&unit).ok_or_else(|| Diagnostic::unsupported(format!("the unit `{unit}`")))?;
        let ty = if unit.starts_with("sec") { Type::NUMERIC } else { Type::BIGINT };
        let length = self.arithmetic(
            Operator::Multiply,
            Typed::constant(one, Type::Interval),
            amount.cast(ty, self.dialect),
        )?;
        Ok(Typed { ty: Type::Interval, ..length })
    }

    fn subscripts(&mut self, root: &ast::Expr, chain: &[AccessExpr]) -> Bound {
        // The parser puts the `.tags` of `t.tags[1]` in the chain.
        let path = chain.iter().map_while(|access| match access {
            AccessExpr::Dot(ast::Expr::Identifier(ident)) => Some(ident.clone()),
            _ => None,
        });
        let (mut value, rest) = match root {
            ast::Expr::Identifier(first) => {
                let name: Vec<_> = std::iter::once(first.clone()).chain(path).collect();
                (self.names.column(&name)?, &chain[name.len() - 1..])
            }
            _ => (self.bind(root)?, chain),
        };
        if rest.len() > super::MAX_DEPTH {
            return Err(Diagnostic::new(format!("there are more than {} subscripts here", super::MAX_DEPTH)));
        }
        for access in rest {
            value = match access {
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    call::apply("SUBSCRIPT", vec![value, self.bind(index)?], self.dialect)?
                }
                _ => return Err(Diagnostic::unsupported("slices, or fields of composite values")),
            };
        }
        Ok(value)
    }
}
