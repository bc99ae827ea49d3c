//! Interleavings that were chosen to show one rule each. `scripts/record_scripts.py` describes
//! the format, and fills in a real server's answers.

use crate::analysis::Step;
use crate::source::Diagnostic;
use indexmap::IndexMap;
use itertools::Itertools;

/// A step as the recorder writes it.
fn line(step: &Step) -> String {
    let answer = match (&*step.outcome.to_string(), &step.rows, step.count) {
        ("ok", Some(rows), _) => serde_json::to_string(rows).unwrap(),
        ("ok", None, Some(count)) => format!("count {count}"),
        (outcome, ..) => outcome.to_owned(),
    };
    let wait = step.waited_until.map(|place| format!(" after step {}", place + 1));
    answer + &wait.unwrap_or_default()
}

/// The first line of a script that the model answers differently.
fn difference(model: &str, script: &str) -> Result<Option<String>, Diagnostic> {
    let (mut isolation, mut setup) = ("read committed", String::new());
    let mut workers = IndexMap::<&str, String>::new();
    let (mut schedule, mut expected) = (Vec::new(), Vec::new());
    for text in script.lines().filter(|text| !text.starts_with('#')) {
        let (question, answer) = text.split_once(" => ").unwrap_or((text, ""));
        match question.split_once(": ") {
            Some(("isolation", level)) => isolation = level,
            Some(("setup", sql)) => setup += &format!("{sql};"),
            Some((worker, sql)) => {
                // Like the recorder, a worker carries on after an error.
                *workers.entry(worker).or_default() +=
                    &format!("TRY {sql}; CATCH others THEN LET x = 0; END TRY;");
                schedule.push(worker);
                expected.push((text, answer));
            }
            None => {
                schedule.push(question);
                expected.push((text, "ok"));
            }
        }
    }
    let result = super::replay(&super::scenario(model, isolation, &setup, workers)?, &schedule.join(","))?;
    let mut pairs = expected.into_iter().zip(result.steps.iter().map(line)).enumerate();
    let wrong = pairs.find(|(_, ((_, real), model))| real != model);
    Ok(wrong.map(|(place, ((text, _), model))| format!("step {}, {text}\n  the model: {model}", place + 1)))
}

fn hold_to(model: &str, variable: &str) {
    let text = super::answers(&format!("{model}.txt"), variable);
    let scripts = text.trim_end().split("\n\n").collect_vec();
    let differences = scripts.iter().filter_map(|script| {
        let difference = difference(model, script).unwrap_or_else(|error| Some(error.to_string()))?;
        Some(format!("{}\n  {difference}", script.lines().next()?))
    });
    super::assert_none_differ(&differences.collect_vec(), scripts.len());
}

#[test]
fn postgres() {
    hold_to("postgres", "RACELAB_POSTGRES_SCRIPTS");
}

#[test]
fn mysql() {
    hold_to("mysql", "RACELAB_MYSQL_SCRIPTS");
}
