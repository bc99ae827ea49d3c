//! What a worker cannot know by itself: the time, and how chance falls.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::model::{RowChange, RowId};
use crate::schema::TableId;
use crate::sql::expr::{ColumnRef, Env, QueryId, Special, VariableId};
use crate::sql::{Condition, Row, SqlError, Value};

/// The clock's reading when a run begins: 2030-01-01 00:00 UTC, in microseconds since 1970.
pub const EPOCH: i64 = 1_893_456_000_000_000;

/// A whole number to be picked.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    pub low: i64,
    pub high: i64,
    /// The exponent of a Zipf distribution. Zero is uniform.
    pub skew: f64,
}

/// The one interface for choices: a load draws them, a search enumerates them, and a replay reads
/// them from its schedule.
pub trait Environment {
    /// Microseconds since 1970.
    fn now(&self) -> i64;

    /// The time, for a script that asks for it outside SQL.
    fn read_clock(&mut self) -> i64 {
        self.now()
    }

    fn pick(&mut self, draw: Draw) -> i64;

    /// Bits that no other call returns.
    fn fresh_id(&mut self) -> u128;

    /// A number that no other call returns, and that is larger than the last.
    fn next_serial(&mut self) -> u64;

    /// The value that an input gets, given the one that its expression came to.
    fn input(&mut self, _name: &str, value: Value) -> Value {
        value
    }

    /// Whether statements may be stopped half way, and their reads are of interest.
    fn is_stepwise(&self) -> bool {
        false
    }

    /// A row has passed a scan's conditions.
    fn matched(&mut self, _table: TableId, _id: RowId, _row: &[Value]) {}

    /// Whether to stop a statement here. Between two rows it names the `finished` one.
    fn pauses(&mut self, _finished: Option<&[Value]>) -> bool {
        false
    }

    /// A row was inserted, updated or deleted.
    fn wrote(&mut self, _change: &RowChange) {}
}

/// Answers the functions that need no database.
pub fn call(
    environment: &mut (impl Environment + ?Sized),
    function: Special,
    arguments: &[Value],
) -> Result<Value, SqlError> {
    let (low, high, skew) = match (function, arguments) {
        (Special::Now | Special::Clock, _) => return Ok(Value::Timestamp(environment.read_clock())),
        (Special::Uuid, [_]) => {
            // Version 7: milliseconds, the version, their fraction, the variant, and a count.
            let (millis, micros) = (environment.now() as u128 / 1000, environment.now() as u128 % 1000);
            let count = u128::from(environment.next_serial() & u64::MAX >> 2);
            return Ok(Value::uuid(millis << 80 | 7 << 76 | (micros * 4096 / 1000) << 64 | 2 << 62 | count));
        }
        (Special::Uuid, _) => {
            return Ok(Value::uuid(
                uuid::Builder::from_random_bytes(environment.fresh_id().to_be_bytes()).into_uuid().as_u128(),
            ));
        }
        (Special::Random, &[Value::Int(low), Value::Int(high)]) => (low, high, 0.0),
        (Special::Zipf, [Value::Int(count), skew]) if !skew.is_null() => {
            (1, *count, skew.as_f64().unwrap_or(f64::NAN))
        }
        _ => return Ok(Value::Null),
    };
    if low > high {
        return Err(SqlError::new(
            Condition::InvalidParameterValue,
            format!("there is no number from {low} to {high}"),
        ));
    }
    if !(0.0..=100.0).contains(&skew) {
        return Err(SqlError::new(
            Condition::InvalidParameterValue,
            "the exponent of zipf must be from 0 to 100",
        ));
    }
    Ok(Value::Int(environment.pick(Draw { low, high, skew })))
}

/// Where the expressions outside SQL statements are evaluated.
pub(super) struct Local<'a, O> {
    pub variables: &'a [Value],
    pub environment: &'a mut O,
}

impl<O: Environment> Env for Local<'_, O> {
    type Stop = SqlError;

    fn column(&self, _: ColumnRef) -> &Value {
        unreachable!("binding refuses columns outside SQL")
    }

    fn variable(&self, variable: VariableId) -> &Value {
        &self.variables[variable]
    }

    fn subquery(&mut self, _: QueryId, _: usize) -> Result<triomphe::Arc<Vec<Row>>, SqlError> {
        unreachable!("binding refuses subqueries outside SQL")
    }

    fn special(&mut self, function: Special, arguments: &[Value]) -> Result<Value, SqlError> {
        call(self.environment, function, arguments)
    }
}

/// Seeded chance, the same on every platform.
#[derive(Clone, Debug)]
pub struct RandomSource {
    pub generator: Xoshiro256PlusPlus,
    pub now: i64,
    /// The last serial number drawn. Each stream has a range of its own.
    pub serial: u64,
}

impl RandomSource {
    /// One seed gives any number of unrelated streams.
    pub fn new(seed: u64, stream: u64) -> Self {
        let seed = xxhash_rust::xxh3::xxh3_64_with_seed(&stream.to_le_bytes(), seed);
        Self { generator: Xoshiro256PlusPlus::seed_from_u64(seed), now: EPOCH, serial: stream << 32 }
    }

    pub fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.generator.random::<f64>() < chance
    }

    /// Rejection sampling under the curve that is 1 up to 1, and x^-skew from there. It is written
    /// out because library samplers call the platform's `pow`, whose last digit varies.
    fn zipf(&mut self, count: f64, skew: f64) -> f64 {
        let power = 1.0 - skew;
        let area =
            1.0 + if power == 0.0 { libm::log(count) } else { libm::expm1(power * libm::log(count)) / power };
        loop {
            let beyond_first = self.generator.random::<f64>() * area - 1.0;
            if beyond_first < 0.0 {
                return 1.0;
            }
            let x = libm::exp(if power == 0.0 {
                beyond_first
            } else {
                libm::log1p(power * beyond_first) / power
            });
            let rank = x.floor() + 1.0;
            if rank <= count && self.happens(libm::pow(x / rank, skew)) {
                return rank;
            }
        }
    }
}

impl Environment for RandomSource {
    fn now(&self) -> i64 {
        self.now
    }

    #[inline]
    fn pick(&mut self, Draw { low, high, skew }: Draw) -> i64 {
        if skew == 0.0 {
            self.generator.random_range(low..=high)
        } else {
            self.zipf(high as f64, skew) as i64
        }
    }

    fn fresh_id(&mut self) -> u128 {
        self.generator.random()
    }

    fn next_serial(&mut self) -> u64 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zipf_ranks_come_in_proportion_to_their_weights() {
        const DRAWS: usize = 100_000;
        for skew in [0.5, 1.0, 2.0] {
            let mut random = RandomSource::new(1, 0);
            let mut counts = [0.0; 5];
            (0..DRAWS).for_each(|_| counts[random.pick(Draw { low: 1, high: 5, skew }) as usize - 1] += 1.0);
            let weights = [1.0_f64, 2.0, 3.0, 4.0, 5.0].map(|rank| rank.powf(-skew));
            for (count, weight) in counts.into_iter().zip(weights) {
                assert!((count / DRAWS as f64 - weight / weights.iter().sum::<f64>()).abs() < 0.005);
            }
        }
    }
}
