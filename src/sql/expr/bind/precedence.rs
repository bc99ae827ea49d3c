//! Operator precedence, where sqlparser's is not the server's. For MySQL it binds `||` as tightly as
//! `*`, and `->` more loosely than `+`.
//!
//! A run of MySQL's binary operators is grouped again. Any other tree that the server would have
//! read differently is refused.

use std::iter::Peekable;

use sqlparser::ast::{BinaryOperator, DataType, Expr, UnaryOperator};

use crate::source::Diagnostic;
use crate::sql::Dialect;

const NOT: u8 = 4;
const COMPARISON: u8 = 5;

fn strength(op: &BinaryOperator) -> u8 {
    use BinaryOperator as B;
    match op {
        B::Or | B::StringConcat => 1,
        B::Xor => 2,
        B::And | B::PGOverlap => 3,
        B::BitwiseOr => 6,
        B::BitwiseAnd => 7,
        B::PGBitwiseShiftLeft | B::PGBitwiseShiftRight => 8,
        B::Plus | B::Minus => 9,
        B::Multiply | B::Divide | B::Modulo | B::MyIntegerDivide => 10,
        B::BitwiseXor => 11,
        B::Arrow | B::LongArrow => 12,
        _ => COMPARISON,
    }
}

/// The binary operators that `expr` is made of, outside any parentheses, with whether each one binds
/// as tightly as its place in the tree needs.
fn operators(expr: &Expr) -> impl Iterator<Item = (&BinaryOperator, bool)> {
    let mut pending = vec![(expr, 0)];
    std::iter::from_fn(move || {
        loop {
            if let (Expr::BinaryOp { left, op, right }, needed) = pending.pop()? {
                pending.extend([(&**left, strength(op)), (&**right, strength(op) + 1)]);
                return Some((op, strength(op) >= needed));
            }
        }
    })
}

/// `expr` as the server groups it, if that is not how it was parsed.
pub(super) fn regrouped(expr: &Expr, dialect: Dialect) -> Result<Option<Expr>, Diagnostic> {
    if dialect == Dialect::Postgres {
        return if misplaces_prefix(expr) { Err(needs_parentheses()) } else { Ok(None) };
    }
    check_operands(expr)?;
    if operators(expr).all(|(_, in_place)| in_place) {
        return Ok(None);
    }
    if operators(expr).nth(super::MAX_DEPTH).is_some() {
        return Err(needs_parentheses());
    }
    let mut rest = Vec::new();
    let first = flatten(expr, &mut rest);
    Ok(Some(group(first.clone(), &mut rest.into_iter().peekable(), 0)))
}

/// Returns the first operand, and appends each operator with the operand that follows it.
fn flatten<'a>(expr: &'a Expr, rest: &mut Vec<(&'a BinaryOperator, &'a Expr)>) -> &'a Expr {
    let Expr::BinaryOp { left, op, right } = expr else { return expr };
    let first = flatten(left, rest);
    let place = rest.len();
    let next = flatten(right, rest);
    rest.insert(place, (op, next));
    first
}

fn group<'a>(
    mut left: Expr,
    rest: &mut Peekable<impl Iterator<Item = (&'a BinaryOperator, &'a Expr)>>,
    above: u8,
) -> Expr {
    while let Some((op, operand)) = rest.next_if(|(op, _)| strength(op) > above) {
        let right = group(operand.clone(), rest, strength(op));
        left = Expr::BinaryOp { left: Box::new(left), op: op.clone(), right: Box::new(right) };
    }
    left
}

fn check_operands(expr: &Expr) -> Result<(), Diagnostic> {
    use Expr as E;
    let (operands, needed): (&[&Expr], u8) = match expr {
        // The parser gives the prefix `BINARY` all the rest of the expression.
        E::Cast { data_type: DataType::Binary(None), expr: operand, .. } if is_predicate(operand) => {
            return Err(Diagnostic::unsupported("`BINARY` before more than one operand")
                .help("write `CAST(x AS BINARY)`"));
        }
        E::UnaryOp { op: UnaryOperator::Not, expr } => (&[expr], NOT),
        E::UnaryOp { expr, .. } => (&[expr], strength(&BinaryOperator::Arrow)),
        E::Between { expr, high: last, .. }
        | E::Like { expr, pattern: last, .. }
        | E::RLike { expr, pattern: last, .. } => (&[expr, last], COMPARISON),
        _ if let Some(operand) = tested(expr) => (&[operand], COMPARISON),
        _ => return Ok(()),
    };
    let too_loose =
        operands.iter().flat_map(|operand| operators(operand)).any(|(op, _)| strength(op) < needed);
    if too_loose { Err(needs_parentheses()) } else { Ok(()) }
}

/// The `x` of `x IS …` or `x IN …`.
fn tested(expr: &Expr) -> Option<&Expr> {
    use Expr as E;
    match expr {
        E::IsNull(expr)
        | E::IsNotNull(expr)
        | E::IsTrue(expr)
        | E::IsNotTrue(expr)
        | E::IsFalse(expr)
        | E::IsNotFalse(expr)
        | E::IsUnknown(expr)
        | E::IsNotUnknown(expr)
        | E::In { expr, .. } => Some(expr),
        _ => None,
    }
}

fn is_predicate(expr: &Expr) -> bool {
    matches!(expr, Expr::Between { .. } | Expr::Like { .. } | Expr::RLike { .. })
        || tested(expr).is_some()
        || operators(expr).any(|(op, _)| strength(op) <= COMPARISON)
}

/// To PostgreSQL, `-a ^ b` is `(-a) ^ b`, and `~a + b` is `~(a + b)`.
fn misplaces_prefix(expr: &Expr) -> bool {
    use BinaryOperator as B;
    match expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            matches!(**expr, Expr::BinaryOp { op: B::PGExp, .. })
        }
        Expr::BinaryOp {
            left,
            op: B::Plus | B::Minus | B::Multiply | B::Divide | B::Modulo | B::PGExp,
            ..
        } => {
            let mut last = left;
            while let Expr::BinaryOp { right, .. } = &**last {
                last = right;
            }
            matches!(**last, Expr::UnaryOp { op, .. } if !matches!(op, UnaryOperator::Plus | UnaryOperator::Minus))
        }
        _ => false,
    }
}

fn needs_parentheses() -> Diagnostic {
    Diagnostic::new("racelab could group these operators differently from the server").help("add parentheses")
}
