//! The strategies of a scenario, prepared and run side by side.

use rayon::prelude::*;

use super::{interrupt, progress};
use crate::analysis::{RunResult, Verdict, refuse_past_limits};
use crate::experiment::Experiment;
use crate::scenario::{Scenario, Strategy};
use crate::scheduler::{self, Progress};
use crate::server::{self, Server};
use crate::source::Diagnostic;
use crate::strategy::NotApplicable;

/// One strategy, ready to run.
pub struct Job<'a> {
    pub strategy: &'a Strategy,
    experiment: Result<Experiment, NotApplicable>,
    pub progress: Progress,
}

impl<'a> Job<'a> {
    pub fn prepare_all(scenario: &'a Scenario) -> Result<Vec<Self>, Diagnostic> {
        in_parallel(&scenario.strategies, |strategy| {
            let experiment = Experiment::prepare(scenario, strategy)?;
            Ok(Self { strategy, experiment, progress: interrupt::progress() })
        })
    }

    /// Does `work` under a bar for each job's requests.
    pub fn with_bars<T>(jobs: &[Self], work: impl FnOnce() -> T) -> T {
        let totals: Vec<_> = jobs.iter().map(|job| (job.strategy.name.as_str(), job.requests())).collect();
        progress::with_bars(&totals, |index| jobs[index].progress.done(), work)
    }

    pub fn simulate_all(jobs: &[Self], seed: u64) -> Result<Vec<RunResult>, Diagnostic> {
        in_parallel(jobs, |job| job.simulate(seed))
    }

    pub fn simulate(&self, seed: u64) -> Result<RunResult, Diagnostic> {
        self.run(|experiment| scheduler::sim::run(experiment, seed, &self.progress))
    }

    pub fn on_threads(&self, seed: u64, speed: f64) -> Result<RunResult, Diagnostic> {
        self.run(|experiment| scheduler::threads::run(experiment, seed, speed, &self.progress))
    }

    /// The jobs take turns, so that each has the server to itself.
    pub fn all_on_server(
        jobs: &[Self],
        server: &Server,
        seed: u64,
        speed: f64,
    ) -> server::Result<Vec<RunResult>> {
        let wanted = jobs.iter().take_while(|_| !interrupt::has_come());
        wanted.map(|job| job.on_server(server, seed, speed)).collect()
    }

    pub fn on_server(&self, server: &Server, seed: u64, speed: f64) -> server::Result<RunResult> {
        self.run(|experiment| scheduler::live::run(server, experiment, seed, speed, &self.progress))
    }

    pub fn applies(&self) -> bool {
        self.experiment.is_ok()
    }

    fn requests(&self) -> u64 {
        self.experiment.as_ref().map_or(0, Experiment::requests)
    }

    fn run<E: From<Diagnostic>>(
        &self,
        engine: impl Fn(&Experiment) -> Result<RunResult, E>,
    ) -> Result<RunResult, E> {
        match &self.experiment {
            Ok(experiment) => {
                let result = engine(experiment)?;
                refuse_past_limits(&result.findings)?;
                Ok(result)
            }
            Err(why) => Ok(RunResult {
                strategy: self.strategy.name.clone(),
                verdict: Verdict::NotApplicable,
                notes: vec![why.to_string()],
                ..RunResult::default()
            }),
        }
    }
}

/// Of several errors this returns the first item's, whichever thread was fastest.
pub fn in_parallel<'a, T: Sync, R: Send>(
    items: &'a [T],
    work: impl Fn(&'a T) -> Result<R, Diagnostic> + Sync + Send,
) -> Result<Vec<R>, Diagnostic> {
    items.par_iter().map(work).collect::<Vec<_>>().into_iter().collect()
}
