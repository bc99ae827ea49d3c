//! The models against what real servers answered, and against the meaning of serializable.

mod recordings;
mod scripts;
mod serial;

use std::path::{Path, PathBuf};

use crate::analysis::ReplayResult;
use crate::experiment::Experiment;
use crate::scenario::Scenario;
use crate::scheduler::replay;
use crate::scheduler::schedule::Schedule;
use crate::source::Diagnostic;
use itertools::Itertools;

/// A file of answers, or in its place the one that an environment variable names.
fn answers(name: &str, variable: &str) -> String {
    let own = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/conformance").join(name);
    std::fs::read_to_string(std::env::var_os(variable).map_or_else(own, PathBuf::from)).unwrap()
}

/// A scenario with one worker for each named script.
fn scenario<'a>(
    model: &str,
    isolation: &str,
    setup: &str,
    scripts: impl IntoIterator<Item = (&'a str, String)>,
) -> Result<Scenario, Diagnostic> {
    let requests =
        scripts.into_iter().map(|(name, script)| format!("request.{name}.script = '''{script}'''"));
    Scenario::parse(&format!(
        "strategies = ['naive']\nsetup = '''{setup}'''\nload.workers = 1\n\
         database = {{ model = '{model}', isolation = '{isolation}' }}\n{}",
        requests.format("\n")
    ))
}

fn experiment(scenario: &Scenario) -> Result<Experiment, Diagnostic> {
    Ok(Experiment::stepwise(scenario, &scenario.strategies[0])?.expect("naive applies to every script"))
}

fn replay(scenario: &Scenario, schedule: &str) -> Result<ReplayResult, Diagnostic> {
    replay::run(&experiment(scenario)?, &Schedule::parse(schedule, scenario.dialect)?, 1)
}

fn assert_none_differ(differences: &[String], total: usize) {
    assert!(total > 0, "there are no cases");
    assert!(differences.is_empty(), "{}\n{} of {total} differ", differences.join("\n"), differences.len());
}
