//! Lowers sqlparser's expressions: resolves names, checks types as far as they are known, and folds
//! constants.

mod aggregate;
mod call;
mod literal;
mod naming;
mod operator;
mod precedence;
mod predicate;
mod special;
mod syntax;

use itertools::Itertools;
use sqlparser::ast::{self, BinaryOperator, CastKind, UnaryOperator};

pub use naming::{UNNAMED_COLUMN, column_name};
pub use operator::bind_binary;

use super::{Case, CompareRules, Expr, Names, QueryId, SubqueryUse, Typed};
use crate::source::{Diagnostic, Span};
use crate::sql::{Dialect, Type, Value};

/// Keeps binding and evaluation, which recurse, well inside a thread's stack.
const MAX_DEPTH: usize = 128;

type Bound = Result<Typed, Diagnostic>;

pub fn bind(expr: &ast::Expr, names: &mut dyn Names) -> Bound {
    let mut bound = Binder::new(names).bind(expr)?;
    if names.writes() {
        bound.expr = bound.expr.unrounded();
    }
    Ok(bound)
}

/// Binds a `WHERE`, an `IF` or the like, which on PostgreSQL must be boolean.
pub fn bind_condition(expr: &ast::Expr, names: &mut dyn Names) -> Result<Expr, Diagnostic> {
    Binder::new(names).condition(expr)
}

/// The value of an expression that needs no row, variable, clock or chance.
pub fn evaluate_constant(expr: &ast::Expr, dialect: Dialect) -> Result<Value, Diagnostic> {
    struct NoNames(Dialect);

    impl Names for NoNames {
        fn dialect(&self) -> Dialect {
            self.0
        }
    }

    let bound = bind(expr, &mut NoNames(dialect))?.expr;
    if bound.calls(|_| true) {
        return Err(Diagnostic::new(format!("`{expr}` is not a constant")));
    }
    bound.eval_on(&[]).map_err(|error| Diagnostic::new(error.to_string()))
}

struct Binder<'a> {
    names: &'a mut dyn Names,
    dialect: Dialect,
    depth: usize,
    in_aggregate: bool,
}

impl<'a> Binder<'a> {
    fn new(names: &'a mut dyn Names) -> Self {
        Self { dialect: names.dialect(), names, depth: 0, in_aggregate: false }
    }

    fn mysql(&self) -> bool {
        self.dialect == Dialect::Mysql
    }

    /// Refuses `what` unless the scenario is written in `dialect`.
    fn only_in(&self, dialect: Dialect, what: &str) -> Result<(), Diagnostic> {
        if self.dialect == dialect { Ok(()) } else { Err(dialect.foreign(what)) }
    }

    fn bind(&mut self, expr: &ast::Expr) -> Bound {
        if self.depth == MAX_DEPTH {
            return Err(Diagnostic::new(format!("this expression is nested more than {MAX_DEPTH} deep"))
                .help("split it up with `LET`")
                .at(Span::of(leftmost(expr))));
        }
        self.depth += 1;
        let bound = self.lower(expr);
        self.depth -= 1;
        bound.map_err(|error| locate(error, expr))
    }

    fn bind_all<'e>(
        &mut self,
        list: impl IntoIterator<Item = &'e ast::Expr>,
    ) -> Result<Vec<Typed>, Diagnostic> {
        list.into_iter().map(|expr| self.bind(expr)).collect()
    }

    fn condition(&mut self, expr: &ast::Expr) -> Result<Expr, Diagnostic> {
        operator::condition(self.bind(expr)?, self.dialect).map_err(|error| locate(error, expr))
    }

    fn lower(&mut self, expr: &ast::Expr) -> Bound {
        if let Some(regrouped) = precedence::regrouped(expr, self.dialect)? {
            return self.bind(&regrouped);
        }
        use ast::Expr as E;
        match expr {
            E::Nested(inner) => self.bind(inner),
            E::Value(value) => self.literal(&value.value),
            E::Identifier(ident) => self.identifier(ident),
            E::CompoundIdentifier(name) => self.names.column(name),
            E::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.connective(op, expr)
            }
            E::BinaryOp { left, op: BinaryOperator::Overlaps, right } => self.overlaps(left, right),
            E::BinaryOp { left, op, right } => self.binary(left, op, right),
            E::UnaryOp { op: UnaryOperator::Not, expr } => {
                Ok(Typed::boolean(self.condition(expr)?.negated()))
            }
            E::UnaryOp { op, expr } => self.unary(*op, expr),
            E::Function(function) => self.function(function),
            E::Cast { expr, .. } if matches!(**expr, E::Cast { data_type: ast::DataType::Regclass, .. }) => {
                Err(Diagnostic::unsupported("the numbers of tables").help("write a number of your own"))
            }
            E::Cast {
                kind: kind @ (CastKind::Cast | CastKind::DoubleColon),
                expr,
                data_type,
                format: None,
            } => {
                if *kind == CastKind::DoubleColon {
                    self.only_in(Dialect::Postgres, "`::`")?;
                }
                let value = self.bind(expr)?;
                self.cast(value, data_type)
            }
            E::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            E::Subquery(query) => {
                let (query, mut types) = self.subquery(query, 1)?;
                Ok(Typed::new(Expr::Subquery(query, SubqueryUse::Scalar), types.remove(0)))
            }
            _ => match self.predicate(expr)? {
                Some(predicate) => Ok(Typed::boolean(predicate)),
                None => self.syntax(expr),
            },
        }
    }

    /// A chain of `AND` or of `OR`, walked in a loop because generated SQL makes them long.
    fn connective(&mut self, connective: &BinaryOperator, mut expr: &ast::Expr) -> Bound {
        let mut terms = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = expr
            && op == connective
        {
            terms.push(&**right);
            expr = left;
        }
        terms.push(expr);
        let terms: Vec<Expr> = terms.into_iter().rev().map(|term| self.condition(term)).try_collect()?;
        Ok(Typed::boolean(if *connective == BinaryOperator::And { all_of(terms) } else { Expr::Or(terms) }))
    }

    fn subquery(&mut self, query: &ast::Query, width: usize) -> Result<(QueryId, Vec<Type>), Diagnostic> {
        let (query, types) = self.names.subquery(query)?;
        if types.len() != width {
            let columns = if width == 1 { "column" } else { "columns" };
            return Err(Diagnostic::new(format!(
                "this subquery must return {width} {columns}, not {}",
                types.len()
            )));
        }
        Ok((query, types))
    }

    fn cast(&self, mut value: Typed, data_type: &ast::DataType) -> Bound {
        let mut to = Type::from_sql(data_type, self.dialect, &|name| self.names.user_type(name))?;
        if let (Type::Text { limit, fixed, .. }, true) = (&mut to, self.mysql()) {
            *fixed = false;
            if *data_type == ast::DataType::Char(None) {
                *limit = None;
            }
        }
        if *data_type == ast::DataType::Binary(None) {
            to = Type::BYTES;
        }
        if !self.mysql() && !castable(&value.ty, &to) {
            return Err(Diagnostic::new(format!("PostgreSQL cannot cast {} to {to}", value.ty)));
        }
        if to.is_number() {
            value = literal::as_number(value, self.dialect);
            value.expr = value.expr.unrounded();
        }
        Ok(value.cast(to, self.dialect))
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        arms: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Bound {
        let conditions = arms.iter().map(|arm| &arm.condition);
        let (operand, conditions): (_, Vec<Expr>) = match operand {
            None => (None, conditions.map(|condition| self.condition(condition)).try_collect()?),
            Some(operand) => {
                let (operand, candidates) = (self.bind(operand)?, self.bind_all(conditions)?);
                let rules = predicate::rules_for(&operand, &candidates, self.dialect)?;
                (
                    Some((operand.expr, rules)),
                    candidates.into_iter().map(|candidate| candidate.expr).collect(),
                )
            }
        };
        let results = self.bind_all(arms.iter().map(|arm| &arm.result).chain(otherwise))?;
        self.choice(operand, conditions, results)
    }

    /// One result for each condition, and perhaps one more for when none holds.
    fn choice(
        &self,
        operand: Option<(Expr, CompareRules)>,
        conditions: Vec<Expr>,
        results: Vec<Typed>,
    ) -> Bound {
        let (results, ty) = self.unify(results)?;
        let mut results = results.into_iter().map(|result| result.expr);
        let branches = conditions.into_iter().zip(&mut results).collect();
        let otherwise = results.next().unwrap_or(Expr::Const(Value::Null));
        Ok(Typed::new(Expr::Case(Box::new(Case { operand, branches, otherwise })), ty))
    }

    /// Casts alternatives to one type.
    fn unify(&self, values: Vec<Typed>) -> Result<(Vec<Typed>, Type), Diagnostic> {
        let is_open = |value: &Typed| value.ty == Type::Unknown && !matches!(value.expr, Expr::Const(_));
        let is_quoted = |value: &Typed| matches!(value.expr, Expr::Const(Value::Text(_)));
        let mut ty = Type::Unknown;
        for value in &values {
            if !self.mysql() && !ty.matches(&value.ty) {
                return Err(Diagnostic::new(format!("PostgreSQL cannot mix {ty} and {} here", value.ty))
                    .help("cast one of them"));
            }
            ty = Type::common(&ty, &value.ty);
        }
        if values.iter().any(is_quoted)
            && (self.mysql() || (ty == Type::Unknown && !values.iter().any(is_open)))
        {
            ty = if ty == Type::Unknown { Type::TEXT } else { Type::common(&ty, &Type::TEXT) };
        }
        // A variable may hold a wider number than the others do, and `coalesce(:total, 0)` must not round it.
        if values.iter().any(is_open) && (matches!(ty, Type::Int(_)) || (self.mysql() && !ty.is_text())) {
            ty = Type::Unknown;
        }
        let cast = |value: Typed| match (&value.ty, &ty) {
            (Type::Int(_), Type::Int(_)) | (Type::Text { .. }, Type::Text { .. }) => value,
            _ => value.cast(ty.clone(), self.dialect),
        };
        Ok((values.into_iter().map(cast).collect(), ty.collated_in(self.dialect)))
    }
}

/// `AND`, with nested ones flattened so that the planner sees every term.
fn all_of(terms: impl IntoIterator<Item = Expr>) -> Expr {
    let flattened = terms.into_iter().flat_map(|term| match term {
        Expr::And(terms) => terms,
        term => vec![term],
    });
    Expr::And(flattened.collect()).folded()
}

/// A second use of `value`. Nested uses multiply, hence the limit.
fn copy(value: &Typed) -> Bound {
    const MAX_NODES: usize = 1000;
    let mut nodes = 0;
    value.expr.visit(&mut |_| nodes += 1);
    if nodes > MAX_NODES {
        return Err(Diagnostic::new(format!("an operand here has more than {MAX_NODES} parts"))
            .help("split it up with `LET`"));
    }
    Ok(value.clone())
}

fn castable(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (Type::Array(from), Type::Array(to)) => castable(from, to),
        (Type::Bool, other) | (other, Type::Bool) if *other == Type::INT => true,
        (Type::Int(_), Type::Bits { .. })
        | (Type::Bits { .. }, Type::Int(_))
        | (Type::Timestamp { .. } | Type::Interval, Type::Time { .. })
        | (Type::Time { .. }, Type::Interval)
        | (Type::Json, Type::Bool | Type::Int(_) | Type::Decimal { .. } | Type::Float { .. }) => true,
        _ => from.is_text() || to.is_text() || from.matches(to),
    }
}

fn locate(error: Diagnostic, expr: &ast::Expr) -> Diagnostic {
    if error.span.is_some() { error } else { error.at(Span::of(expr)) }
}

/// The start of a chain of operators, whose span takes no deep recursion to find.
fn leftmost(mut expr: &ast::Expr) -> &ast::Expr {
    use ast::Expr as E;
    while let E::BinaryOp { left: inner, .. }
    | E::Cast { expr: inner, .. }
    | E::IsNull(inner)
    | E::IsNotNull(inner)
    | E::Nested(inner) = expr
    {
        expr = inner;
    }
    expr
}
