//! `racelab run --trials`.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use itertools::Itertools;

use super::exit::Failure;
use super::flags::Shared;
use super::input::Input;
use super::job::{Job, in_parallel};
use super::progress;
use crate::analysis::TrialsResult;
use crate::report::{self, Report};
use crate::scenario::Scenario;
use crate::source::Diagnostic;

pub fn report(input: &Input, file: &Path, shared: &Shared, count: u64) -> Result<Report, Failure> {
    let results = results(&input.scenario, shared.seed, count).map_err(|error| input.failure(error))?;
    let command = shared.rerun("run", file);
    Ok(report::trials::report(&input.scenario, input.file.sources(), shared.seed, count, &command, &results))
}

fn results(scenario: &Scenario, first_seed: u64, count: u64) -> Result<Vec<TrialsResult>, Diagnostic> {
    let seeds = (0..count).map(|trial| first_seed.wrapping_add(trial)).collect_vec();
    let jobs = Job::prepare_all(scenario)?;
    let totals = jobs.iter().map(|job| (job.strategy.name.as_str(), count)).collect_vec();
    let done = jobs.iter().map(|_| AtomicU64::new(0)).collect_vec();
    let trials = |(job, done): (&Job, &AtomicU64)| {
        let runs =
            in_parallel(&seeds, |&seed| job.simulate(seed).inspect(|_| _ = done.fetch_add(1, Relaxed)))?;
        Ok(TrialsResult::of(first_seed, &runs))
    };
    progress::with_bars(
        &totals,
        |index| done[index].load(Relaxed),
        || jobs.iter().zip(&done).map(trials).collect(),
    )
}
