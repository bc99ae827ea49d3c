//! Whatever a variable holds, a function or operator answers or fails, and never panics.

use std::panic::{AssertUnwindSafe, catch_unwind};

use itertools::iproduct;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rust_decimal::Decimal;

use super::{Call, Function, Kind};
use crate::sql::expr::{Arithmetic, CompareRules, Operator};
use crate::sql::{Dialect, Interval, Json, Range, Type, Value};

const DIALECTS: [Dialect; 2] = [Dialect::Postgres, Dialect::Mysql];

fn awkward_values() -> Vec<Value> {
    let ints = [0, 1, -1, 3, 64, i64::MAX, i64::MIN].map(Value::Int);
    let floats = [0.5, -1e300, 1e28, f64::NAN, f64::INFINITY].map(Value::Float);
    let decimals = [Decimal::MAX, Decimal::MIN, Decimal::new(1, 28), Decimal::new(-15, 1)].map(Value::from);
    let texts = [
        "",
        "é%\\",
        "-",
        "1e999",
        "1e-99",
        "epoch",
        "month",
        "week",
        "[]",
        "$[0]",
        "$.a.b",
        "{0,-9}",
        "999999999:00",
        "-999999999:00",
        "9999-12-31 24:00",
        "infinity",
        "99999999999999999999 days",
    ];
    let longest = |months, days, micros| Value::from(Interval { months, days, micros });
    let others = [
        Value::Null,
        Value::Bool(true),
        Value::Bits("".into()),
        Value::Bits("1".repeat(70).into()),
        vec![255_u8; 9].into(),
        Value::Date(i32::MAX),
        Value::Date(i32::MIN),
        Value::Date(0),
        Value::Timestamp(i64::MAX),
        Value::Timestamp(i64::MIN),
        Value::Timestamp(-1),
        Value::Time(1),
        longest(i32::MAX, i32::MAX, i64::MAX),
        longest(i32::MIN, i32::MIN, i64::MIN),
        longest(0, 0, i64::MAX),
        longest(0, 0, 0),
        vec![Value::Null, Value::Int(i64::MIN)].into(),
        Json::parse(r#"[{"a": []}, 1]"#).unwrap().into(),
        Range::new(Value::Null, Value::Int(i64::MAX), "[]").unwrap().into(),
    ];
    [&ints[..], &floats, &decimals, &texts.map(Value::from), &others].concat()
}

/// Runs `compute`, and prints its result, which can go wrong too.
fn panics<E>(compute: impl FnOnce() -> Result<Value, E>) -> bool {
    catch_unwind(AssertUnwindSafe(|| compute().map(|value| value.to_string()))).is_err()
}

#[test]
fn functions_never_panic() {
    const TRIES: usize = 300;
    let values = awkward_values();
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut failures = Vec::new();
    for dialect in DIALECTS {
        let fitting = |kind: Kind| {
            Vec::from_iter(values.iter().filter(|value| kind.convert((*value).clone(), dialect).is_ok()))
        };
        for function in Function::all(dialect) {
            let call = Call { function, rules: CompareRules::between([], dialect), width: 32 };
            let choices: Vec<_> = function.parameters.iter().map(|kind| fitting(*kind)).collect();
            let mut tries = (0..TRIES).map(|_| {
                Vec::from_iter(choices.iter().map(|choices| (*choices.choose(&mut rng).unwrap()).clone()))
            });
            let failure = tries.find(|arguments| panics(|| call.apply(&mut arguments.clone())));
            failures.extend(failure.map(|arguments| format!("{dialect}: {call:?} {arguments:?}")));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn operators_and_casts_never_panic() {
    use Operator::{Add, Divide, Multiply, Quotient, Remainder, Subtract};
    let values = awkward_values();
    let mut failures = Vec::new();
    for (dialect, left, right) in iproduct!(DIALECTS, &values, &values) {
        let arithmetic = |op| panics(|| Arithmetic::new(op, dialect).apply(left, right));
        if [Add, Subtract, Multiply, Divide, Remainder, Quotient].into_iter().any(arithmetic)
            || panics(|| CompareRules::between([], dialect).order(left, right).map(|_| Value::Null))
            || panics(|| Type::of(left).cast(right.clone(), dialect))
            || panics(|| Type::of(left).assign(right.clone(), dialect))
        {
            failures.push(format!("{dialect}: {left:?} and {right:?}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
