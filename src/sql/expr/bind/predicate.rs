//! Comparisons of values, of rows and with subqueries, lowered to the shapes that the planner knows.

use itertools::Itertools;
use sqlparser::ast::{self, BinaryOperator, InTarget};

use super::literal::as_number;
use super::{Binder, all_of, call, copy, operator};
use crate::source::Diagnostic;
use crate::sql::expr::{CompareRules, Comparison, Expr, Operator, SubqueryUse, Typed};
use crate::sql::{Dialect, Type, Value, function_name, unnested};

type Lowered = Result<Expr, Diagnostic>;

fn check(left: &Type, right: &Type, dialect: Dialect) -> Result<(), Diagnostic> {
    if dialect == Dialect::Mysql || left.matches(right) {
        return Ok(());
    }
    Err(Diagnostic::new(format!("PostgreSQL cannot compare {left} with {right}")).help("cast one side"))
}

/// The rules for comparing `value` with each of `others`. A `COLLATE` clause outranks a column.
pub(super) fn rules_for(
    value: &Typed,
    others: &[Typed],
    dialect: Dialect,
) -> Result<CompareRules, Diagnostic> {
    others.iter().try_for_each(|other| check(&value.ty, &other.ty, dialect))?;
    Ok(call::rules(std::iter::once(value).chain(others), dialect))
}

pub(super) fn compare(op: Comparison, left: Typed, right: Typed, dialect: Dialect) -> Lowered {
    let left = beside(left, &right.ty, dialect);
    let right = beside(right, &left.ty, dialect);
    Ok(rules_for(&left, std::slice::from_ref(&right), dialect)?.compare(op, left, right))
}

fn beside(value: Typed, other: &Type, dialect: Dialect) -> Typed {
    if other.is_number() { as_number(value, dialect) } else { value }
}

fn is_null(value: Expr) -> Expr {
    Expr::IsNull(Box::new(value)).folded()
}

/// `truth IS TRUE`, which is never NULL.
fn is_true(truth: Expr) -> Expr {
    Expr::Coalesce(vec![truth, Expr::Const(false.into())]).folded()
}

pub(super) fn not_distinct(left: Typed, right: Typed, dialect: Dialect) -> Lowered {
    let is_literal_null = |side: &Typed| matches!(side.expr, Expr::Const(Value::Null));
    if is_literal_null(&right) {
        return Ok(is_null(left.expr));
    }
    let (left_null, right_null) = (is_null(copy(&left)?.expr), is_null(copy(&right)?.expr));
    let present = [left_null.clone().negated(), right_null.clone().negated()];
    let equal = all_of(std::iter::once(compare(Comparison::Eq, left, right, dialect)?).chain(present));
    Ok(match right_null {
        Expr::Const(Value::Bool(false)) => equal,
        _ => Expr::Or(vec![equal, all_of([left_null, right_null])]).folded(),
    })
}

fn in_list(value: Typed, list: Vec<Typed>, dialect: Dialect) -> Lowered {
    let list = list.into_iter().map(|item| beside(item, &value.ty, dialect)).collect_vec();
    let rules = rules_for(&value, &list, dialect)?;
    // The list as a whole has no type, and PostgreSQL reads a quoted item beside a decimal as a decimal.
    let item_type = list.iter().fold(value.ty.clone(), |ty, item| Type::common(&ty, &item.ty));
    let list = list.into_iter().map(|item| rules.operand(Comparison::Eq, item, &item_type)).collect();
    Ok(Expr::InList { value: Box::new(rules.operand(Comparison::Eq, value, &item_type)), list, rules }
        .folded())
}

fn compare_rows(op: Comparison, left: Vec<Typed>, right: Vec<Typed>, dialect: Dialect) -> Lowered {
    if left.len() != right.len() {
        return Err(Diagnostic::new(format!(
            "a row of {} is compared with a row of {}",
            left.len(),
            right.len()
        )));
    }
    let pairs = left.into_iter().zip(right);
    let strict = match op {
        Comparison::Eq | Comparison::NotEq => {
            let mut terms: Vec<Expr> = pairs.map(|(a, b)| compare(op, a, b, dialect)).try_collect()?;
            return Ok(match (terms.len(), op) {
                (1, _) => terms.remove(0),
                (_, Comparison::Eq) => all_of(terms),
                _ => Expr::Or(terms),
            });
        }
        Comparison::Lt | Comparison::LtEq => Comparison::Lt,
        Comparison::Gt | Comparison::GtEq => Comparison::Gt,
    };
    // `(a, b) < (x, y)` is `a < x OR (a = x AND b < y)`.
    let mut result = None;
    for (a, b) in pairs.rev() {
        result = Some(match result {
            None => compare(op, a, b, dialect)?,
            Some(rest) => {
                let decides = compare(strict, copy(&a)?, copy(&b)?, dialect)?;
                Expr::Or(vec![decides, all_of([compare(Comparison::Eq, a, b, dialect)?, rest])]).folded()
            }
        });
    }
    let result = result.ok_or_else(|| Diagnostic::new("an empty row cannot be compared"))?;
    // MySQL makes no index range of this, so the planner must not see its parts.
    Ok(if dialect == Dialect::Mysql && matches!(result, Expr::Or(_)) {
        Expr::Coalesce(vec![result])
    } else {
        result
    })
}

/// The fields of `(a, b)` or `ROW(a, b)`. Anything else is a row of one.
fn fields(expr: &ast::Expr) -> Vec<&ast::Expr> {
    match unnested(expr) {
        ast::Expr::Tuple(fields) => fields.iter().collect(),
        ast::Expr::Function(function)
            if function_name(function) == "row"
                && let Ok(fields) = call::positional(function) =>
        {
            fields
        }
        _ => vec![expr],
    }
}

fn negate_if(negated: bool, expr: Expr) -> Expr {
    if negated { expr.negated() } else { expr }
}

impl Binder<'_> {
    /// Binds `expr` if it is one of SQL's predicates.
    pub(super) fn predicate(&mut self, expr: &ast::Expr) -> Result<Option<Expr>, Diagnostic> {
        use ast::Expr as E;
        Ok(Some(match expr {
            E::IsNull(row) | E::IsNotNull(row) => {
                let negated = matches!(expr, E::IsNotNull(_));
                let fields = self.row(row)?.into_iter();
                let mut tests = fields.map(|field| negate_if(negated, is_null(field.expr))).collect_vec();
                if tests.len() == 1 { tests.remove(0) } else { all_of(tests) }
            }
            E::IsUnknown(truth) => is_null(self.condition(truth)?),
            E::IsNotUnknown(truth) => is_null(self.condition(truth)?).negated(),
            E::IsTrue(truth) => is_true(self.truth(truth)?),
            E::IsNotTrue(truth) => is_true(self.truth(truth)?).negated(),
            E::IsFalse(truth) => is_true(self.condition(truth)?.negated().folded()),
            E::IsNotFalse(truth) => is_true(self.condition(truth)?.negated().folded()).negated(),
            E::IsDistinctFrom(left, right) | E::IsNotDistinctFrom(left, right) => {
                self.only_in(Dialect::Postgres, "`IS DISTINCT FROM`")
                    .map_err(|error| error.help("use `<=>`"))?;
                let (left, right) = (self.row(left)?, self.row(right)?);
                if left.len() != right.len() {
                    return compare_rows(Comparison::Eq, left, right, self.dialect).map(Some);
                }
                let same: Vec<Expr> = left
                    .into_iter()
                    .zip(right)
                    .map(|(a, b)| not_distinct(a, b, self.dialect))
                    .try_collect()?;
                negate_if(matches!(expr, E::IsDistinctFrom(..)), all_of(same))
            }
            E::Between { expr, negated, low, high } => {
                let (value, low, high) = (self.bind(expr)?, self.bind(low)?, self.bind(high)?);
                let above = compare(Comparison::GtEq, copy(&value)?, low, self.dialect)?;
                negate_if(*negated, all_of([above, compare(Comparison::LtEq, value, high, self.dialect)?]))
            }
            E::In { expr, target: InTarget::List(list), negated, .. } => {
                negate_if(*negated, self.within(expr, list)?)
            }
            E::In { expr, target: InTarget::Subquery(query), negated, .. } => {
                negate_if(*negated, self.with_subquery(SubqueryUse::Any, Comparison::Eq, expr, query)?)
            }
            E::AnyOp { left, compare_op, right, .. } => self.quantified(left, compare_op, right, false)?,
            E::AllOp { left, compare_op, right } => self.quantified(left, compare_op, right, true)?,
            E::Exists { subquery, negated } => {
                negate_if(*negated, Expr::Subquery(self.names.subquery(subquery)?.0, SubqueryUse::Exists))
            }
            _ => return Ok(None),
        }))
    }

    /// A condition whose value is a boolean even on MySQL.
    fn truth(&mut self, expr: &ast::Expr) -> Lowered {
        let value = self.bind(expr)?;
        let value = if self.mysql() { value.cast(Type::Bool, self.dialect) } else { value };
        operator::condition(value, self.dialect)
    }

    fn row(&mut self, expr: &ast::Expr) -> Result<Vec<Typed>, Diagnostic> {
        self.bind_all(fields(expr))
    }

    pub(super) fn comparison(&mut self, op: Comparison, left: &ast::Expr, right: &ast::Expr) -> Lowered {
        match unnested(right) {
            ast::Expr::Subquery(query) if fields(left).len() > 1 => {
                self.with_subquery(SubqueryUse::Row, op, left, query)
            }
            _ => compare_rows(op, self.row(left)?, self.row(right)?, self.dialect),
        }
    }

    pub(super) fn overlaps(&mut self, left: &ast::Expr, right: &ast::Expr) -> Result<Typed, Diagnostic> {
        let mut ends = Vec::new();
        for period in [left, right] {
            let malformed =
                |_| Diagnostic::new("each side of `OVERLAPS` is a start and an end, or a start and a length");
            let [start, mut end] = <[Typed; 2]>::try_from(self.row(period)?).map_err(malformed)?;
            if end.ty == Type::Interval {
                end = self.arithmetic(Operator::Add, copy(&start)?, end)?;
            }
            ends.extend([start, end]);
        }
        call::apply("OVERLAPS", ends, self.dialect)
    }

    fn within(&mut self, value: &ast::Expr, list: &[ast::Expr]) -> Lowered {
        let mut row = self.row(value)?;
        if row.len() == 1 {
            return in_list(row.remove(0), self.bind_all(list)?, self.dialect);
        }
        let mut terms = Vec::new();
        for item in list {
            terms.push(compare_rows(
                Comparison::Eq,
                row.iter().map(copy).try_collect()?,
                self.row(item)?,
                self.dialect,
            )?);
        }
        Ok(if terms.len() == 1 { terms.remove(0) } else { Expr::Or(terms) })
    }

    fn with_subquery(
        &mut self,
        usage: fn(Comparison, Vec<(Expr, CompareRules)>) -> SubqueryUse,
        op: Comparison,
        left: &ast::Expr,
        query: &ast::Query,
    ) -> Lowered {
        let left = self.row(left)?;
        let (query, types) = self.subquery(query, left.len())?;
        let fields = left.into_iter().zip(&types).map(|(field, ty)| {
            check(&field.ty, ty, self.dialect)?;
            Ok::<_, Diagnostic>((field.expr, CompareRules::between([&field.ty, ty], self.dialect)))
        });
        Ok(Expr::Subquery(query, usage(op, fields.try_collect()?)))
    }

    /// `x op ALL (…)` is `NOT (x opposite ANY (…))`.
    fn quantified(&mut self, left: &ast::Expr, op: &BinaryOperator, right: &ast::Expr, all: bool) -> Lowered {
        let op = operator::comparison(op)
            .ok_or_else(|| Diagnostic::unsupported(format!("`{op}` with ANY or ALL")))?;
        let op = if all { op.opposite() } else { op };
        if let ast::Expr::Subquery(query) = unnested(right) {
            return Ok(negate_if(all, self.with_subquery(SubqueryUse::Any, op, left, query)?));
        }
        self.only_in(Dialect::Postgres, "ANY or ALL of an array")?;
        let (value, array) = (self.bind(left)?, self.bind(right)?);
        let array = match (&array.ty, &array.expr) {
            (Type::Unknown, Expr::Const(_)) => {
                array.cast(Type::Array(Box::new(value.ty.unlimited())), self.dialect)
            }
            _ => array,
        };
        let element = match array.ty {
            Type::Array(element) => *element,
            Type::Unknown => Type::Unknown,
            other => {
                return Err(Diagnostic::new(format!("ANY and ALL need an array or a subquery, not {other}")));
            }
        };
        check(&value.ty, &element, self.dialect)?;
        let any = match items(&array.expr, self.dialect) {
            Some(list) if op == Comparison::Eq && !list.is_empty() => in_list(
                value,
                list.into_iter().map(|expr| Typed { expr, ty: element.clone() }).collect(),
                self.dialect,
            )?,
            _ => {
                let rules = CompareRules::between([&value.ty, &element], self.dialect);
                Expr::AnyElement { op, value: Box::new(value.expr), array: Box::new(array.expr), rules }
            }
        };
        Ok(negate_if(all, any))
    }
}

/// The elements of an array that is written out.
fn items(array: &Expr, dialect: Dialect) -> Option<Vec<Expr>> {
    match array {
        Expr::Const(value) => Some(value.as_array()?.iter().cloned().map(Expr::Const).collect()),
        Expr::Call(call, elements) if call.function.names().eq([super::syntax::ARRAY]) => {
            Some(elements.clone())
        }
        Expr::Cast(cast) => {
            let (Type::Array(from), Type::Array(to)) = (&cast.value.ty, &cast.to) else { return None };
            let convert = |expr| Typed { expr, ty: (**from).clone() }.cast((**to).clone(), dialect).expr;
            Some(items(&cast.value.expr, dialect)?.into_iter().map(convert).collect())
        }
        _ => None,
    }
}
