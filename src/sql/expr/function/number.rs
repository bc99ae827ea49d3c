//! Functions of numbers. Floats go through libm, which gives the same digits on every platform.

use rust_decimal::{Decimal, MathematicalOps, RoundingStrategy};

use super::Kind::{Float, Int, Number};
use super::{Arguments, Function, Outcome, double, function, int, like_first, mysql, postgres};
use crate::sql::expr::{Arithmetic, Operator};
use crate::sql::value::number;
use crate::sql::{Condition, IntType, SqlError, Type, Value};

pub static FUNCTIONS: &[Function] = &[
    function("abs @", &[Number], like_first, |a| match &a[0] {
        Value::Int(int) => {
            let ty = IntType { bits: a.width, unsigned: false };
            ty.value(i128::from(*int).abs()).ok_or_else(|| SqlError::out_of_range(Type::Int(ty)))
        }
        Value::Decimal(decimal) => Ok(decimal.abs().into()),
        _ => Ok(Value::Float(a.float(0).abs())),
    }),
    function("sign", &[Number], int, |a| {
        Ok((i64::from(a.float(0) > 0.0) - i64::from(a.float(0) < 0.0)).into())
    }),
    function("round", &[Number, Int], like_first, |a| {
        round(a, RoundingStrategy::MidpointAwayFromZero, libm::rint)
    })
    .optional(1),
    postgres("trunc", &[Number, Int], like_first, |a| round(a, RoundingStrategy::ToZero, libm::trunc))
        .optional(1),
    mysql("truncate", &[Number, Int], like_first, |a| round(a, RoundingStrategy::ToZero, libm::trunc)),
    function("floor", &[Number], like_first, |a| round(a, RoundingStrategy::ToNegativeInfinity, libm::floor)),
    function("ceil ceiling", &[Number], like_first, |a| {
        round(a, RoundingStrategy::ToPositiveInfinity, libm::ceil)
    }),
    postgres(
        "div",
        &[Number, Number],
        |_| Type::NUMERIC,
        |a| {
            Type::NUMERIC
                .cast(Arithmetic::new(Operator::Quotient, a.dialect()).apply(&a[0], &a[1])?, a.dialect())
        },
    ),
    postgres("power pow ^", &[Number, Number], power_type, power),
    mysql("power pow", &[Float, Float], double, power),
    function("sqrt |/", &[Float], double, |a| {
        defined(a, a.float(0) >= 0.0, Condition::InvalidArgumentForPowerFunction, libm::sqrt(a.float(0)))
    }),
    function("exp", &[Float], double, |a| finite(libm::exp(a.float(0)))),
    function("ln", &[Float], double, |a| logarithm(a, libm::log(a.float(0)))),
    function("log10", &[Float], double, |a| logarithm(a, libm::log10(a.float(0)))),
    postgres("log", &[Float], double, |a| logarithm(a, libm::log10(a.float(0)))),
    mysql("log", &[Float], double, |a| logarithm(a, libm::log(a.float(0)))),
    mysql("log2", &[Float], double, |a| logarithm(a, libm::log2(a.float(0)))),
    function("log", &[Float, Float], double, |a| logarithm(a, libm::log(a.float(1)) / libm::log(a.float(0)))),
    function("pi", &[], double, |_| Ok(Value::Float(std::f64::consts::PI))),
    function("sin", &[Float], double, |a| Ok(Value::Float(libm::sin(a.float(0))))),
    function("cos", &[Float], double, |a| Ok(Value::Float(libm::cos(a.float(0))))),
];

/// Rounds to the number of places in the second argument, which may be negative.
fn round(a: &Arguments<'_>, strategy: RoundingStrategy, round_float: fn(f64) -> f64) -> Outcome {
    let places = a.int_or(1, 0).clamp(-28, 28);
    let digits = places.unsigned_abs() as u32;
    if let Value::Float(float) = a[0] {
        let power = libm::pow(10.0, digits.into());
        return finite(if places < 0 {
            round_float(float / power) * power
        } else {
            round_float(float * power) / power
        });
    }
    let exact = a[0].as_decimal().unwrap_or_default();
    let rounded = if places < 0 {
        let power = Decimal::TEN.powu(digits.into());
        let whole = (exact / power).round_dp_with_strategy(0, strategy).checked_mul(power);
        whole.ok_or_else(|| SqlError::out_of_range(Type::NUMERIC))?
    } else {
        let scale = if a.mysql() { digits.min(exact.scale()) } else { digits };
        number::round(exact.round_dp_with_strategy(digits, strategy), scale)
    };
    match a[0] {
        Value::Int(_) if a.mysql() => Type::BIGINT.assign(rounded.into(), a.dialect()),
        _ => Ok(rounded.into()),
    }
}

fn power_type(types: &[Type]) -> Type {
    match Type::common(&types[0], &types[1]) {
        _ if types.contains(&Type::Unknown) => Type::Unknown,
        Type::Decimal { .. } => Type::NUMERIC,
        _ => Type::DOUBLE,
    }
}

fn power(a: &Arguments<'_>) -> Outcome {
    const DECIMAL_PLACES: u32 = 16;
    let float = libm::pow(a.float(0), a.float(1));
    if !a.mysql() && (float.is_nan() || (a.float(0) == 0.0 && a.float(1) < 0.0)) {
        return Err(SqlError::new(
            Condition::InvalidArgumentForPowerFunction,
            "the power is not a real number",
        ));
    }
    match (&a[0], &a[1]) {
        (Value::Float(_), _) | (_, Value::Float(_)) | (Value::Int(_), Value::Int(_)) => finite(float),
        (base, exponent) => {
            let exact =
                base.as_decimal().zip(exponent.as_int()).and_then(|(base, times)| base.checked_powi(times));
            let result = exact.or_else(|| number::decimal_from_float(float));
            Ok(number::round(result.ok_or_else(|| SqlError::out_of_range(Type::NUMERIC))?, DECIMAL_PLACES)
                .into())
        }
    }
}

fn finite(float: f64) -> Outcome {
    if float.is_finite() { Ok(Value::Float(float)) } else { Err(SqlError::out_of_range(Type::DOUBLE)) }
}

fn logarithm(a: &Arguments<'_>, result: f64) -> Outcome {
    let positive = (0..a.len()).all(|place| a.float(place) > 0.0);
    defined(a, positive && result.is_finite(), Condition::InvalidArgumentForLogarithm, result)
}

/// Outside a function's domain MySQL gives NULL, and PostgreSQL fails.
fn defined(a: &Arguments<'_>, in_domain: bool, condition: Condition, result: f64) -> Outcome {
    if in_domain || a.mysql() {
        return Ok(in_domain.then_some(Value::Float(result)).into());
    }
    Err(SqlError::new(condition, format!("the function is not defined for {}", a[0])))
}
