//! Repeats a check for each plan that a server may choose.

use std::time::Instant;

use super::Options;
use crate::analysis::{CheckResult, Verdict};
use crate::experiment::Experiment;
use crate::limits;
use crate::scenario::{Scenario, Strategy};
use crate::source::Diagnostic;

/// The result of the first variant that is not safe, or else that of the likeliest. All share the limits.
pub fn check_each(
    scenario: &Scenario,
    strategy: &Strategy,
    options: &Options,
    mut check: impl FnMut(&Scenario, &Options) -> Result<CheckResult, Diagnostic>,
) -> Result<CheckResult, Diagnostic> {
    let start = Instant::now();
    let mut result = check(scenario, options)?;
    let mut variants = 1;
    for variant in 0.. {
        if variant == variants || result.verdict != Verdict::Safe {
            break;
        }
        if variant == limits::PLAN_VARIANTS {
            result.verdict = Verdict::Unknown;
            result.notes.push(format!(
                "A server may plan these statements in {variants} ways, and nothing broke in the first {variant}. `--db {}:` searches with its own plans.",
                scenario.dialect
            ));
            break;
        }
        let varied = Scenario { plan_variant: variant, ..scenario.clone() };
        let Ok(experiment) = Experiment::stepwise(&varied.at_check_scope(), strategy)? else { continue };
        variants = variants.max(experiment.chosen.variants);
        if (1..experiment.chosen.variants).contains(&variant) {
            let left = Options {
                timeout: options.timeout.saturating_sub(start.elapsed()),
                max_states: options.max_states.saturating_sub(result.states as usize),
                ..options.clone()
            };
            let next = check(&varied, &left)?;
            let states = result.states + next.states;
            result = CheckResult { states, ..if next.verdict == Verdict::Safe { result } else { next } };
        }
    }
    Ok(result)
}
