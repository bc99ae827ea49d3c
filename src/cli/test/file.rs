//! One file held to its expectations.

use std::path::Path;

use itertools::Itertools;
use serde_json::{Value, json};

use super::bless;
use super::compare::{self, Difference};
use crate::cli::exit::Failure;
use crate::cli::flags::Shared;
use crate::cli::input::Input;
use crate::cli::job::Job;
use crate::cli::output;
use crate::report::test::{Case, Status};
use crate::scenario::{Expectation, Overrides, Scenario, ScenarioFile, Strategy, built_in};
use crate::scheduler::{Progress, check};
use crate::source::Diagnostic;

pub fn test(
    path: &Path,
    flags: &Shared,
    options: &check::Options,
    may_bless: bool,
) -> Result<Vec<Case>, Failure> {
    if may_bless && !path.is_file() && built_in::find(&path.to_string_lossy()).is_some() {
        let error = Diagnostic::new("`--bless` cannot change a built-in scenario");
        return Err(Failure::bad_input(error.help("give it the path of a file")));
    }
    let overrides = flags.overrides()?;
    let mut input = Input::read(path, flags, &overrides)?;
    if overrides.strategies.is_empty() {
        let strategies = input.scenario.expectations.iter().map(|table| table.key.clone()).collect();
        let scenario = input.file.scenario(&Overrides { strategies, ..overrides.clone() });
        input.scenario = scenario.map_err(|error| input.failure(error))?;
    }
    let results = results(&input.scenario, options, may_bless).map_err(|error| input.failure(error))?;
    if input.scenario.expectations.is_empty() && !may_bless {
        return Ok(vec![without_expectations(&input.file)]);
    }
    let mut differences = compare(&input, &results)?;

    let mut blessed = vec![Vec::new(); results.len()];
    if may_bless && differences.iter().flatten().any(|difference| !difference.edits.is_empty()) {
        let text =
            bless::apply(&input.file, differences.iter().flatten().flat_map(|difference| &difference.edits));
        // The user's file is replaced only by text that is still TOML.
        if !ScenarioFile::from_text(input.file.name(), &text).is_toml() {
            let error = Diagnostic::new(format!("cannot add expectations to {}", path.display()));
            return Err(input.failure(error.help("write them as tables, such as [expect.naive]")));
        }
        output::replace(path, &text)?;
        input = Input::read(path, flags, &overrides)?;
        blessed = std::mem::replace(&mut differences, compare(&input, &results)?);
    }
    let cases = itertools::izip!(&results, &differences, &blessed);
    Ok(cases.map(|(result, differences, blessed)| case(&input.file, result, differences, blessed)).collect())
}

/// Each strategy's result, as the JSON that expectations speak of.
fn results(scenario: &Scenario, options: &check::Options, may_bless: bool) -> Result<Vec<Value>, Diagnostic> {
    let results = Job::simulate_all(&Job::prepare_all(scenario)?, options.seed)?;
    let with_check = |(strategy, result): (&Strategy, _)| {
        let mut result = json!(result);
        let table = scenario.expectations.iter().find(|table| table.key == strategy.name);
        if table.filter(|table| !table.is_empty()).map_or(may_bless, Expectation::needs_check) {
            let checked = check::run(scenario, strategy, options, &Progress::default())?;
            result["check"] = json!(checked.verdict);
            result["check_violations"] = json!(checked.violations);
            result[compare::CHECK_NOTES] = json!(checked.notes.join(" "));
        }
        Ok(result)
    };
    scenario.strategies.iter().zip(&results).map(with_check).collect()
}

fn compare(input: &Input, results: &[Value]) -> Result<Vec<Vec<Difference>>, Failure> {
    let differences = results.iter().map(|result| compare::strategy(&input.file, &input.scenario, result));
    differences.try_collect().map_err(|error| input.failure(error))
}

fn case(file: &ScenarioFile, result: &Value, differences: &[Difference], blessed: &[Difference]) -> Case {
    let (status, told) = match (differences, blessed) {
        ([], []) => (Status::Passed, differences),
        ([], _) => (Status::Blessed, blessed),
        _ => (Status::Failed, differences),
    };
    let message = |difference: &Difference| match &difference.when_blessed {
        Some(news) if status == Status::Blessed => news.clone(),
        _ => difference.error.message.clone(),
    };
    Case {
        file: file.name().to_owned(),
        strategy: result["strategy"].as_str().map(str::to_owned),
        status,
        messages: told.iter().map(message).collect(),
        explanation: differences
            .iter()
            .map(|difference| file.sources().render(&difference.error))
            .join("\n\n"),
    }
}

fn without_expectations(file: &ScenarioFile) -> Case {
    let error = Diagnostic::new(format!("{} has no [expect] tables, so it cannot pass", file.name()));
    let error = error.help("`--bless` writes them from this run's results");
    Case {
        file: file.name().to_owned(),
        strategy: None,
        status: Status::Failed,
        explanation: file.sources().render(&error),
        messages: vec![error.message],
    }
}
