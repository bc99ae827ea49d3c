//! SQLite has no decimal type. A `NUMERIC` is kept as the nearest float, and computed with as the decimal
//! that the float stands for, so that three times 0.10 is 0.30.

use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::Value as Stored;
use rusqlite::{Connection, Error, Result};
use rust_decimal::Decimal;

/// The function that stands for each operator, and what it computes.
pub const OPERATORS: [(&str, &str, Operation); 3] = [
    ("+", "racelab_add", Decimal::checked_add),
    ("-", "racelab_subtract", Decimal::checked_sub),
    ("*", "racelab_multiply", Decimal::checked_mul),
];

type Operation = fn(Decimal, Decimal) -> Option<Decimal>;

pub fn install(database: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    for (_, name, operation) in OPERATORS {
        database.create_scalar_function(name, 2, flags, move |call| {
            apply(operation, &call.get(0)?, &call.get(1)?)
        })?;
    }
    database.create_aggregate_function("sum", 1, flags, Sum)
}

fn apply(operation: Operation, left: &Stored, right: &Stored) -> Result<Stored> {
    let decimal = |value: &Stored| match value {
        Stored::Integer(int) => Some(Decimal::from(*int)),
        Stored::Real(float) => float.to_string().parse().ok(),
        Stored::Text(text) => text.parse().ok(),
        Stored::Null | Stored::Blob(_) => None,
    };
    let result = decimal(left).zip(decimal(right)).and_then(|(left, right)| operation(left, right));
    let stored = match (left, right) {
        (Stored::Null, _) | (_, Stored::Null) => Some(Stored::Null),
        (Stored::Integer(_), Stored::Integer(_)) => {
            result.and_then(|int| int.try_into().ok()).map(Stored::Integer)
        }
        _ => result.and_then(|decimal| decimal.to_string().parse().ok()).map(Stored::Real),
    };
    stored.ok_or_else(|| Error::UserFunctionError("it computes only with numbers of up to 28 digits".into()))
}

struct Sum;

impl Aggregate<Stored, Stored> for Sum {
    fn init(&self, _: &mut Context) -> Result<Stored> {
        Ok(Stored::Null)
    }

    fn step(&self, call: &mut Context, sum: &mut Stored) -> Result<()> {
        match (call.get(0)?, &*sum) {
            (Stored::Null, _) => {}
            (first, Stored::Null) => *sum = first,
            (next, _) => *sum = apply(Decimal::checked_add, sum, &next)?,
        }
        Ok(())
    }

    fn finalize(&self, _: &mut Context, sum: Option<Stored>) -> Result<Stored> {
        Ok(sum.unwrap_or(Stored::Null))
    }
}
