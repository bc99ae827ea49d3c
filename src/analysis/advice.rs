//! Which strategy to use: the safe ones in order of merit, then why each of the others fell.

use indexmap::IndexMap;
use itertools::Itertools;
use ordered_float::OrderedFloat;
use serde::Serialize;

use super::{CheckResult, Metric, Remedy, RunResult, Verdict};

#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    pub strategy: String,
    /// From 1, for those that are safe and came through the load.
    pub rank: Option<usize>,
    /// Why it is not the first.
    pub reason: Option<String>,
    pub check: CheckResult,
    /// Only those against which the search found nothing are loaded.
    pub load: Option<RunResult>,
}

impl Candidate {
    /// Whether it came through the load, and only the search's `unknown` keeps it from a rank.
    pub fn is_undecided(&self) -> bool {
        self.check.verdict == Verdict::Unknown
            && self.load.as_ref().is_some_and(|run| run.verdict == Verdict::Ok)
    }
}

/// The best first, and those without a rank last. Of several that tie, the smallest change goes first.
/// `remedies` has one for each strategy that was loaded.
pub fn advise(
    checks: Vec<CheckResult>,
    loads: &[RunResult],
    remedies: &IndexMap<String, Remedy>,
    metric: Metric,
) -> Vec<Candidate> {
    let is_safe = |run: &&RunResult| {
        checks.iter().any(|check| check.strategy == run.strategy && check.verdict == Verdict::Safe)
    };
    let mut left = loads.iter().filter(is_safe).cloned().collect_vec();
    let ranking = std::iter::from_fn(|| {
        let leaders = metric.leaders(&left).into_iter();
        let next = leaders.min_by_key(|run| remedies[&run.strategy].size())?.clone();
        left.retain(|run| run.strategy != next.strategy);
        Some(next)
    });
    let ranking = ranking.collect_vec();
    let candidate = |check: CheckResult| {
        let is_its = |run: &RunResult| run.strategy == check.strategy;
        let load = loads.iter().find(|run| is_its(run)).cloned();
        let place = ranking.iter().position(is_its);
        let reason = match place {
            Some(0) => None,
            Some(place) => Some(why_behind(&ranking[place], &ranking[0], metric)),
            None if check.verdict == Verdict::Unknown
                && let Some(run) = &load
                && run.verdict == Verdict::Ok =>
            {
                Some(why_undecided(run, ranking.first(), metric))
            }
            None => Some(why_out(&check, load.as_ref())),
        };
        Candidate {
            strategy: check.strategy.clone(),
            rank: place.map(|place| place + 1),
            reason,
            check,
            load,
        }
    };
    checks
        .into_iter()
        .map(candidate)
        .sorted_by_key(|candidate| candidate.rank.unwrap_or(usize::MAX))
        .collect()
}

fn why_behind(run: &RunResult, winner: &RunResult, metric: Metric) -> String {
    let best = &winner.strategy;
    if !metric.prefers(winner, run) {
        return format!("It is safe, and ties with {best} in {metric}, but it is no smaller a change.");
    }
    let (own, winners) = (parts_of_time(run), parts_of_time(winner));
    let total: f64 = own.iter().map(|(seconds, _)| seconds).sum();
    let excess = |&part: &usize| OrderedFloat(own[part].0 - winners[part].0);
    let worst = (0..own.len()).max_by_key(excess).filter(|part| *excess(part) > 0.0).map(|part| own[part]);
    let cause =
        worst.map(|(seconds, part)| format!(": {:.0}% of its time goes to {part}", 100.0 * seconds / total));
    format!("It is safe, but behind {best} in {metric}{}.", cause.unwrap_or_default())
}

fn parts_of_time(RunResult { time_s: time, .. }: &RunResult) -> [(f64, &'static str); 6] {
    [
        (time.working, "the work itself"),
        (time.lock_wait, "waits for locks"),
        (time.pool_wait, "waits for a connection"),
        (time.queue_wait, "waits for its turn"),
        (time.backoff, "backoff"),
        (time.wasted, "attempts that are thrown away"),
    ]
}

fn why_undecided(run: &RunResult, winner: Option<&RunResult>, metric: Metric) -> String {
    let prospect = match winner {
        Some(winner) if !metric.prefers(run, winner) => {
            format!("It is not ahead of {} in {metric}.", winner.strategy)
        }
        _ => "A longer search may show it to be the one to use.".to_owned(),
    };
    format!("The search could not tell whether it is safe, and nothing broke under load. {prospect}")
}

fn why_out(check: &CheckResult, load: Option<&RunResult>) -> String {
    let (verdict, violations) =
        load.map_or((check.verdict, &check.violations), |run| (run.verdict, &run.violations));
    let violations = violations.join(", ");
    match (verdict, load) {
        (Verdict::Broken, None) if check.schedule.is_some() => {
            format!("It breaks in at least one interleaving ({violations}).")
        }
        (Verdict::Broken, None) => format!("It breaks ({violations})."),
        (Verdict::Broken, Some(_)) if check.verdict == Verdict::Unknown => {
            format!("It breaks under load ({violations}).")
        }
        (Verdict::Starved, _) if check.verdict == Verdict::Unknown => "It starves under load.".to_owned(),
        (_, None) if let Some(effect) = &check.repeated_effect => {
            format!("Its retries can repeat '{effect}' for one request.")
        }
        (Verdict::Broken, Some(_)) => {
            format!("It is safe in the scope, but breaks under load ({violations}).")
        }
        (Verdict::Starved, _) => "It is safe, but starves under load.".to_owned(),
        (Verdict::NotApplicable, _) => {
            format!("It does not apply: {}.", check.notes.join(" ").trim_end_matches('.'))
        }
        _ => "It could not be shown to be safe.".to_owned(),
    }
}
