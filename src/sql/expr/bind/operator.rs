//! Unary and binary operators.

use sqlparser::ast::{self, BinaryOperator, UnaryOperator};

use super::literal::as_number;
use super::{Binder, Bound, all_of, call, predicate};
use crate::source::Diagnostic;
use crate::sql::expr::arithmetic::Digits;
use crate::sql::expr::{Arithmetic, Comparison, Expr, Operator, Typed};
use crate::sql::{Dialect, IntType, Type, Value};

/// `left op right`, on operands that are bound already.
pub fn bind_binary(op: &BinaryOperator, left: Typed, right: Typed, dialect: Dialect) -> Bound {
    use BinaryOperator as B;
    let mysql = dialect == Dialect::Mysql;
    if let Some(op) = comparison(op) {
        return predicate::compare(op, left, right, dialect).map(Typed::boolean);
    }
    if let Some(op) = operator(op) {
        return arithmetic(Arithmetic::new(op, dialect), left, right);
    }
    match op {
        B::And => Ok(Typed::boolean(all_of([condition(left, dialect)?, condition(right, dialect)?]))),
        B::StringConcat if mysql => bind_binary(&B::Or, left, right, dialect),
        B::StringConcat => concatenation(left, right, dialect),
        B::PGOverlap if mysql => bind_binary(&B::And, left, right, dialect),
        B::Or => Ok(Typed::boolean(Expr::Or(vec![condition(left, dialect)?, condition(right, dialect)?]))),
        B::Spaceship if mysql => predicate::not_distinct(left, right, dialect).map(Typed::boolean),
        B::Spaceship => Err(Dialect::Mysql.foreign("`<=>`").help("write `IS NOT DISTINCT FROM`")),

        _ => call::apply(&op.to_string(), vec![left, right], dialect),
    }
}

/// PostgreSQL's `||`, which joins text unless its operands are or may be containers.
fn concatenation(left: Typed, right: Typed, dialect: Dialect) -> Bound {
    let either = |test: fn(&Typed) -> bool| test(&left) || test(&right);
    let is_array = |side: &Typed| matches!(side.ty, Type::Array(_));
    let is_element = |side: &Typed| !matches!(side.ty, Type::Array(_) | Type::Unknown);
    let name = if is_array(&left) && is_element(&right) {
        "array_append"
    } else if is_element(&left) && is_array(&right) {
        "array_prepend"
    } else if either(is_array) {
        "||"
    } else if either(|side| side.ty.is_text()) {
        "JOIN_TEXT"
    } else if either(|side| match side.ty {
        Type::Unknown => !matches!(side.expr, Expr::Const(_)),
        _ => matches!(side.ty, Type::Json | Type::Bytes { .. } | Type::Bits { .. }),
    }) {
        "||"
    } else if either(|side| side.ty == Type::Unknown) {
        "JOIN_TEXT"
    } else {
        return Err(no_operator(&left.ty, "||", &right.ty));
    };
    call::apply(name, vec![left, right], dialect)
}

fn no_operator(left: &Type, op: impl std::fmt::Display, right: &Type) -> Diagnostic {
    Diagnostic::new(format!("PostgreSQL has no operator {left} {op} {right}"))
        .help("cast an operand, as in `x::integer` or `x::text`")
}

pub(super) fn comparison(op: &BinaryOperator) -> Option<Comparison> {
    Some(match op {
        BinaryOperator::Eq => Comparison::Eq,
        BinaryOperator::NotEq => Comparison::NotEq,
        BinaryOperator::Lt => Comparison::Lt,
        BinaryOperator::LtEq => Comparison::LtEq,
        BinaryOperator::Gt => Comparison::Gt,
        BinaryOperator::GtEq => Comparison::GtEq,
        _ => return None,
    })
}

fn operator(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Plus => Operator::Add,
        BinaryOperator::Minus => Operator::Subtract,
        BinaryOperator::Multiply => Operator::Multiply,
        BinaryOperator::Divide => Operator::Divide,
        BinaryOperator::Modulo => Operator::Remainder,
        BinaryOperator::MyIntegerDivide => Operator::Quotient,
        _ => return None,
    })
}

/// `value` where a truth is wanted.
pub(super) fn condition(value: Typed, dialect: Dialect) -> Result<Expr, Diagnostic> {
    match (&value.ty, dialect) {
        (Type::Bool, _) | (Type::Int(_), Dialect::Mysql) => Ok(value.expr),
        (Type::Unknown, _) if !matches!(value.expr, Expr::Const(_)) => Ok(value.expr),
        (Type::Unknown, _) | (_, Dialect::Mysql) => Ok(value.cast(Type::Bool, dialect).expr),
        (other, Dialect::Postgres) => {
            Err(Diagnostic::new(format!("a condition must be boolean, and this is {other}"))
                .help("compare it with something, or use `IS NOT NULL`"))
        }
    }
}

impl Binder<'_> {
    pub(super) fn binary(&mut self, left: &ast::Expr, op: &BinaryOperator, right: &ast::Expr) -> Bound {
        if let Some(op) = comparison(op) {
            return self.comparison(op, left, right).map(Typed::boolean);
        }
        let (left, right) = (self.bind(left)?, self.bind(right)?);
        match operator(op) {
            Some(op) => self.arithmetic(op, left, right),
            None => bind_binary(op, left, right, self.dialect),
        }
    }

    pub(super) fn arithmetic(&self, op: Operator, left: Typed, right: Typed) -> Bound {
        let rules = Arithmetic::new(op, self.dialect);
        arithmetic(Arithmetic { strict: rules.strict || self.names.writes(), ..rules }, left, right)
    }

    pub(super) fn unary(&mut self, op: UnaryOperator, operand: &ast::Expr) -> Bound {
        if let (UnaryOperator::Minus, ast::Expr::Value(value)) = (op, operand)
            && let ast::Value::Number(digits, _) = &value.value
        {
            return self.number(&format!("-{digits}"));
        }
        let mut operand = self.bind(operand)?;
        match op {
            UnaryOperator::Plus => Ok(operand),
            UnaryOperator::Minus => {
                // The negative of an unsigned number is signed.
                if is_unsigned(&operand) {
                    operand = operand.cast(Type::BIGINT, self.dialect);
                }
                self.arithmetic(Operator::Multiply, operand, Typed::constant(Value::Int(-1), Type::SMALLINT))
            }

            _ => call::apply(&op.to_string(), vec![operand], self.dialect),
        }
    }
}

/// Also true of `stock - :n`, whose type only the variable's value settles.
fn is_unsigned(value: &Typed) -> bool {
    match (&value.ty, &value.expr) {
        (Type::Int(ty), _) => ty.unsigned,
        (Type::Unknown, Expr::Arithmetic(arithmetic, ..)) => arithmetic.range.unsigned,
        _ => false,
    }
}

fn arithmetic(mut rules: Arithmetic, left: Typed, right: Typed) -> Bound {
    let op = rules.op;
    let (left, right) = (as_number(left, rules.dialect), as_number(right, rules.dialect));
    let ty = match rules.dialect {
        Dialect::Mysql => {
            let unsigned = is_unsigned(&left) || (is_unsigned(&right) && op != Operator::Remainder);
            rules.range = if unsigned { IntType::UNSIGNED } else { IntType::SIGNED };
            if op == Operator::Divide || left.expr.hides_digits() || right.expr.hides_digits() {
                rules.digits = Digits::Hidden;
            }
            mysql_result(rules, &left.ty, &right.ty)
        }
        Dialect::Postgres if op == Operator::Quotient => return Err(Dialect::Mysql.foreign("`DIV`")),
        Dialect::Postgres => {
            postgres_result(op, &left.ty, &right.ty).ok_or_else(|| no_operator(&left.ty, op, &right.ty))?
        }
    };
    if let Type::Int(range) = ty {
        rules.range = range;
    }
    Ok(Typed::new(Expr::Arithmetic(rules, Box::new(left.expr), Box::new(right.expr)), ty))
}

fn postgres_result(op: Operator, left: &Type, right: &Type) -> Option<Type> {
    use Operator::{Add, Divide, Multiply, Remainder, Subtract};
    use Type::{Date, Float, Int, Interval, Json, Range, Time, Timestamp, Unknown};
    let has_arithmetic =
        |ty: &Type| ty.is_number() || ty.is_instant() || matches!(ty, Unknown | Interval | Time { .. });
    Some(match (left, op, right) {
        (Float { .. }, Remainder, _) | (_, Remainder, Float { .. }) => return None,
        _ if left.is_number() && right.is_number() => Type::common(left, right).unlimited(),
        (Json, Subtract, Unknown | Int(_) | Type::Text { .. } | Type::Array(_)) => Json,
        (Range(_), Add | Subtract | Multiply, Range(_) | Unknown) => left.clone(),
        (Timestamp { .. } | Time { .. }, Add | Subtract, Interval) | (Timestamp { .. }, Add, Unknown) => {
            left.unlimited()
        }
        (Interval, Add, Timestamp { .. } | Time { .. }) => right.unlimited(),
        (Date, Add | Subtract, Interval | Time { .. }) | (Interval | Time { .. }, Add, Date) => {
            Type::TIMESTAMP
        }
        (Date, Add | Subtract, Int(_)) | (Int(_), Add, Date) => Date,
        (Date, Subtract, Date) => Type::INT,
        (Date | Timestamp { .. }, Subtract, Date | Timestamp { .. })
        | (Time { .. }, Subtract, Time { .. })
        | (Interval, Add | Subtract, Interval) => Interval,
        (Interval, Multiply | Divide, factor) | (factor, Multiply, Interval)
            if factor.is_number() || *factor == Unknown =>
        {
            Interval
        }
        (Unknown, _, other) | (other, _, Unknown) if has_arithmetic(other) => Unknown,
        _ => return None,
    })
}

fn mysql_result(rules: Arithmetic, left: &Type, right: &Type) -> Type {
    let both = |test: fn(&Type) -> bool| test(left) && test(right);
    let is_whole = |ty: &Type| matches!(ty, Type::Int(_) | Type::Bool | Type::Time { .. }) || ty.is_instant();
    match (left, right) {
        _ if rules.op == Operator::Quotient => Type::Int(rules.range),
        (start @ Type::Timestamp { .. }, Type::Interval)
        | (Type::Interval, start @ Type::Timestamp { .. }) => start.unlimited(),
        (Type::Interval | Type::Unknown, _) | (_, Type::Interval | Type::Unknown) => Type::Unknown,
        _ if both(is_whole) && rules.op != Operator::Divide => Type::Int(rules.range),
        _ if [left, right].iter().all(|ty| is_whole(ty) || matches!(ty, Type::Decimal { .. })) => {
            Type::NUMERIC
        }
        _ => Type::DOUBLE,
    }
}
