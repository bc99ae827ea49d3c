//! One file held to its expectations.

use std::path::Path;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::{Value, json};

use super::bless;
use super::compare::{self, Difference};
use crate::cli::check::check_one;
use crate::cli::database::{self, DatabaseFlag};
use crate::cli::exit::Failure;
use crate::cli::flags::Shared;
use crate::cli::input::Input;
use crate::cli::job::{Job, in_parallel};
use crate::cli::{interrupt, output};
use crate::report::test::{Case, Status};
use crate::scenario::{Expectation, Overrides, Scenario, ScenarioFile, Strategy, built_in};
use crate::scheduler::check;
use crate::server::Durability;
use crate::source::Diagnostic;

pub fn test(
    path: &Path,
    flags: &Shared,
    database: &DatabaseFlag,
    options: &check::Options,
    may_bless: bool,
) -> Result<Vec<Case>, Failure> {
    if may_bless && !path.is_file() && built_in::find(&path.to_string_lossy()).is_some() {
        let error = Diagnostic::new("`--bless` cannot change a built-in scenario");
        return Err(Failure::bad_input(error.help("give it the path of a file")));
    }
    let overrides = flags.overrides()?;
    let read = || Input::for_database(path, flags, overrides.clone(), database, Durability::None);
    let mut input = read()?;
    if overrides.strategies.is_empty() {
        let strategies = input.scenario.expectations.iter().map(|table| table.key.clone()).collect();
        input.scenario = input.reread(|overrides| Overrides { strategies, ..overrides })?;
    }
    let Scenario { strategies, expectations, .. } = &mut input.scenario;
    for strategy in strategies {
        strategy.is_pinned =
            expectations.iter().any(|table| table.key == strategy.name && table.needs_strategy());
    }
    let (results, times): (Vec<_>, Vec<_>) = results(&input, options, may_bless)?.into_iter().unzip();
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
        input = read()?;
        blessed = std::mem::replace(&mut differences, compare(&input, &results)?);
    }
    let cases = itertools::izip!(&results, &differences, &blessed, times);
    Ok(cases
        .map(|(result, differences, blessed, time)| Case {
            time,
            ..case(&input.file, result, differences, blessed)
        })
        .collect())
}

/// Each strategy's result, as the JSON that expectations speak of, and the time that it took.
fn results(
    input: &Input,
    options: &check::Options,
    may_bless: bool,
) -> Result<Vec<(Value, Duration)>, Failure> {
    let (scenario, failure) = (&input.scenario, |error| input.failure(error));
    let table_of =
        |strategy: &Strategy| scenario.expectations.iter().find(|table| table.key == strategy.name);
    let jobs = Job::prepare_all(scenario).map_err(failure)?;
    let results = match &input.database {
        None => in_parallel(&jobs, |job| timed(|| job.simulate(options.seed).map(|run| json!(run))))
            .map_err(failure)?,
        // A load on a server differs from run to run, so it is neither made nor pinned unasked.
        Some(database) => {
            let run = |job: &Job| match job.applies()
                && !table_of(job.strategy).is_some_and(Expectation::needs_run)
            {
                true => Ok(json!({ "strategy": job.strategy.name })),
                false => job.on_server(&database.server, options.seed, 1.0).map(|run| json!(run)),
            };
            database::unless_interrupted(
                input.file.sources(),
                jobs.iter().map(|job| timed(|| run(job))).try_collect(),
            )?
        }
    };
    let with_check = |(strategy, (mut result, mut time)): (&Strategy, (Value, Duration))| {
        if table_of(strategy).filter(|table| !table.is_empty()).map_or(may_bless, Expectation::needs_check) {
            let (checked, search) =
                timed(|| check_one(input, scenario, strategy, options, &interrupt::progress(), false))?;
            time += search;
            result["check"] = json!(checked.verdict);
            result["check_violations"] = json!(checked.violations);
            result[compare::CHECK_NOTES] = json!(checked.notes.join(" "));
        }
        Ok((result, time))
    };
    scenario.strategies.iter().zip(results).map(with_check).collect()
}

fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, Duration), E> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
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
        time: Duration::ZERO,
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
        time: Duration::ZERO,
    }
}
