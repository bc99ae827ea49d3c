//! Functions of values of any type.

use super::Kind::{self, Any, Printed};
use super::{Function, boolean, function, like_first, mysql, postgres, text};
use crate::sql::Type;
use crate::sql::expr::arithmetic::no_operator;
use crate::sql::expr::{CompareRules, Operator};
use crate::sql::{Dialect, Json, SqlError, Value};

pub static FUNCTIONS: &[Function] = &[
    function("concat", &[Printed], text, |a| {
        Ok((0..a.len()).map(|place| a.text(place)).collect::<String>().into())
    })
    .repeated(1),
    postgres("||", &[Printed, Printed], text, |a| Ok(format!("{}{}", a[0], a[1]).into())),
    mysql("isnull", &[Any], boolean, |a| Ok(a[0].is_null().into())).optional(0).sees_nulls(),
    function("nullif", &[Any, Any], like_first, |a| {
        let mut rules = CompareRules::between([], a.dialect);
        rules.collation = a.collation;
        Ok(if rules.order(&a[0], &a[1])?.is_some_and(|order| order.is_eq()) {
            Value::Null
        } else {
            a[0].clone()
        })
    })
    .sees_nulls(),
    mysql("XOR", &[Kind::Bool, Kind::Bool], boolean, |a| Ok((a[0] != a[1]).into())),
    mysql("json_valid", &[Kind::Json], boolean, |_| Ok(true.into())),
    postgres("ARRAY", &[Any], like_first, |a| Ok(a.to_vec().into())).repeated(1).sees_nulls(),
    postgres(
        "cardinality",
        &[Kind::Array],
        |_| Type::INT,
        |a| Ok(a[0].as_array().map(|all| all.len() as i64).into()),
    ),
    function(
        "sqrt",
        &[Kind::Float],
        |_| Type::DOUBLE,
        |a| Ok(a[0].as_f64().map(|x| Value::float(libm::sqrt(x))).into()),
    ),
    function("abs", &[Kind::Number], like_first, |a| Ok(a[0].as_int().map(i64::saturating_abs).into())),
    mysql("TRUNCATE_TIME", &[Kind::Timestamp, Kind::Int], like_first, |a| {
        let tick = crate::sql::value::time::tick(a[1].as_int().unwrap_or(0) as u8);
        Ok(a[0].as_instant().map(|now| Value::Timestamp(now.div_euclid(tick) * tick)).into())
    }),
    function(
        "length",
        &[Kind::Text],
        |_| Type::INT,
        |a| Ok((if a.mysql() { a.text(0).len() } else { a.text(0).chars().count() } as i64).into()),
    ),
];

pub fn bitwise(op: fn(i64, i64) -> i64, left: &Value, right: &Value, _: Dialect) -> Result<Value, SqlError> {
    Ok(left.as_int().zip(right.as_int()).map(|(a, b)| op(a, b)).into())
}

pub fn container_arithmetic(op: Operator, left: &Value, right: &Value) -> Result<Value, SqlError> {
    Err(no_operator(op, left, right))
}

pub fn json_object(pairs: &[Value], dialect: Dialect) -> Result<Value, SqlError> {
    Ok(Json::object(
        pairs.chunks(2).map(|pair| (pair[0].to_string(), Json::from_value(&pair[1], dialect))).collect(),
    )
    .into())
}
