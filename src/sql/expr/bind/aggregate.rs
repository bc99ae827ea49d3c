//! Aggregate calls.

use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
    OrderByExpr, OrderBySort,
};

use super::{Binder, Bound, call};
use crate::source::Diagnostic;
use crate::sql::Dialect::{self, Mysql, Postgres};
use crate::sql::Type;
use crate::sql::expr::aggregate::{Fold, SortKey};
use crate::sql::expr::{Aggregate, Expr, Typed};

const AGGREGATES: &[(&str, Option<Dialect>, Fold)] = &[
    ("count", None, Fold::Count),
    ("sum", None, Fold::Sum),
    ("avg", None, Fold::Avg),
    ("min", None, Fold::Min),
    ("max", None, Fold::Max),
    ("any_value", None, Fold::First),
    ("bit_and", None, Fold::BitAnd),
    ("bit_or", None, Fold::BitOr),
    ("bit_xor", None, Fold::BitXor),
    ("json_arrayagg", None, Fold::JsonArray),
    ("bool_and", Some(Postgres), Fold::BoolAnd),
    ("every", Some(Postgres), Fold::BoolAnd),
    ("bool_or", Some(Postgres), Fold::BoolOr),
    ("array_agg", Some(Postgres), Fold::Array),
    ("string_agg", Some(Postgres), Fold::Join),
    ("json_agg", Some(Postgres), Fold::JsonArray),
    ("jsonb_agg", Some(Postgres), Fold::JsonArray),
    ("json_object_agg", Some(Postgres), Fold::JsonObject),
    ("jsonb_object_agg", Some(Postgres), Fold::JsonObject),
    ("group_concat", Some(Mysql), Fold::Join),
    ("json_objectagg", Some(Mysql), Fold::JsonObject),
];

pub(super) fn names(dialect: Dialect) -> impl Iterator<Item = &'static str> {
    AGGREGATES
        .iter()
        .filter(move |(_, only, _)| only.is_none_or(|only| only == dialect))
        .map(|(name, ..)| *name)
}

pub(super) fn fold(name: &str) -> Option<Fold> {
    AGGREGATES.iter().find(|(known, ..)| *known == name).map(|(.., fold)| *fold)
}

fn postgres_accepts(fold: Fold, ty: &Type) -> bool {
    *ty == Type::Unknown
        || match fold {
            Fold::Sum | Fold::Avg => ty.is_number() || *ty == Type::Interval,
            Fold::Min | Fold::Max => !matches!(ty, Type::Bool | Type::Uuid | Type::Json | Type::Range(_)),
            Fold::BoolAnd | Fold::BoolOr => *ty == Type::Bool,
            Fold::BitAnd | Fold::BitOr | Fold::BitXor => matches!(ty, Type::Int(_) | Type::Bits { .. }),
            Fold::Join => ty.is_text(),
            Fold::Array => !matches!(ty, Type::Array(_)),
            Fold::Count | Fold::First | Fold::JsonArray | Fold::JsonObject => true,
        }
}

impl Binder<'_> {
    pub(super) fn aggregate(&mut self, fold: Fold, name: &str, function: &ast::Function) -> Bound {
        if self.in_aggregate {
            return Err(Diagnostic::new("an aggregate cannot be inside another").help("use a subquery"));
        }
        self.in_aggregate = true;
        let call = self.aggregate_call(fold, name, function);
        self.in_aggregate = false;
        let call = call?;
        let ty = call.result_type();
        Ok(Typed { expr: Expr::Column(self.names.aggregate(call)?), ty })
    }

    fn aggregate_call(
        &mut self,
        fold: Fold,
        name: &str,
        function: &ast::Function,
    ) -> Result<Aggregate, Diagnostic> {
        let dialect = self.dialect;
        let FunctionArguments::List(list) = &function.args else {
            return Err(Diagnostic::new(format!("`{name}` needs an argument")));
        };
        let distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        let all_rows = matches!(list.args[..], [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]);
        let counts_rows = fold == Fold::Count && all_rows && !distinct;
        let mut arguments =
            if counts_rows { Vec::new() } else { self.bind_all(call::positional(function)?)? };
        let (mut order, mut separator) = (Vec::new(), Typed::constant(",", Type::Unknown));
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::OrderBy(keys) => {
                    order = keys.iter().map(|key| self.sort_key(key)).collect::<Result<_, _>>()?;
                }
                FunctionArgumentClause::Separator(text) if name == "group_concat" => {
                    separator = self.literal(&text.value)?;
                }
                _ => return Err(Diagnostic::unsupported(format!("`{clause}` in `{name}`"))),
            }
        }
        if name == "group_concat" {
            let text = if arguments.len() == 1 {
                arguments.remove(0)
            } else {
                call::apply("concat", arguments, dialect)?
            };
            arguments = vec![text, separator];
        }
        let wanted = match fold {
            Fold::Count if counts_rows => 0,
            Fold::Count if distinct && self.mysql() => arguments.len().max(1),
            Fold::Join | Fold::JsonObject => 2,
            _ => 1,
        };
        if arguments.len() != wanted {
            return Err(super::special::wrong_count(name, wanted..=wanted, arguments.len()));
        }
        if let Some(refused) =
            arguments.iter().find(|argument| !self.mysql() && !postgres_accepts(fold, &argument.ty))
        {
            return Err(
                Diagnostic::new(format!("`{name}` cannot take {}", refused.ty)).help("cast the argument")
            );
        }
        // MySQL finds the least and the greatest of an enum by its labels.
        let as_text = |ty: &Type| match fold {
            Fold::Join => !ty.is_text(),
            Fold::Min | Fold::Max => self.mysql() && matches!(ty, Type::Enum(_)),
            _ => false,
        };
        let convert = |argument: Typed| {
            let text = Type::Text { limit: None, fixed: false, collation: argument.ty.collation() };
            if as_text(&argument.ty) { argument.cast(text, dialect) } else { argument }
        };
        let arguments = arguments.into_iter().map(convert).collect();
        if function.filter.is_some() {
            self.only_in(Postgres, "`FILTER`")?;
        }
        let filter = function.filter.as_ref().map(|filter| self.condition(filter)).transpose()?;
        Ok(Aggregate { fold, arguments, distinct, filter, order, dialect })
    }

    fn sort_key(&mut self, key: &OrderByExpr) -> Result<SortKey, Diagnostic> {
        if let Some(OrderBySort::Using(_)) = key.options.sort {
            return Err(Diagnostic::unsupported("`ORDER BY … USING`"));
        }
        let descending = key.options.sort == Some(OrderBySort::Desc);
        let nulls_first = key.options.nulls_first.unwrap_or(descending != self.mysql());
        Ok(SortKey { value: self.bind(&key.expr)?, descending, nulls_first })
    }
}
