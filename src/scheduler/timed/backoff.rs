//! How long a request waits before it tries again.

use rand::RngExt;

use crate::analysis::{Nanos, nanos};
use crate::handler::RandomSource;
use crate::scenario::{Backoff, Strategy};

/// The wait before the `retry`th retry, from 1, given the wait before the last.
pub fn wait(strategy: &Strategy, retry: u32, last: Nanos, random: &mut RandomSource) -> Nanos {
    let (base, cap) = (nanos(strategy.backoff_base), nanos(strategy.backoff_cap));
    let exponential = base.saturating_mul(2_u64.saturating_pow(retry - 1)).min(cap);
    match strategy.backoff {
        Backoff::None => 0,
        Backoff::Fixed => base,
        Backoff::Exponential => exponential,
        Backoff::FullJitter => random.generator.random_range(0..=exponential),
        Backoff::EqualJitter => random.generator.random_range(exponential / 2..=exponential),
        Backoff::Decorrelated => {
            random.generator.random_range(base..=last.max(base).saturating_mul(3)).min(cap)
        }
    }
}
