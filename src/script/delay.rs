//! Durations, fixed or drawn from a distribution.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Delay {
    Fixed(Duration),
    Uniform(Duration, Duration),
    Exponential(Duration),
    Normal { mean: Duration, deviation: Duration },
}
