//! `racelab run` and `racelab show`.

use insta::assert_snapshot;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::cli::{COUNTER, Folder};

pub fn column(report: &Value, field: &str) -> Value {
    report["results"].as_array().unwrap().iter().map(|result| result[field].clone()).collect()
}

#[test]
fn table_and_markdown() {
    let folder = Folder::with(COUNTER);
    let commands = ["run a.toml --details", "run a.toml -s naive,occ --format markdown"];
    assert_snapshot!(commands.iter().map(|command| folder.transcript(command)).join("\n"));
}

#[test]
fn json_has_the_counts_of_each_strategy() {
    let report = Folder::with(COUNTER).json("run a.toml -w 7 --seed 5");
    assert_eq!(json!([report["format"], report["engine"], report["seed"]]), json!([1, "sim", 5]));
    assert_eq!(column(&report, "strategy"), json!(["naive", "pessimistic", "occ", "queue"]));
    assert_eq!(column(&report, "lost_updates"), json!([6, 0, 0, 0]));
    // In each round of `occ` one worker wins, and all the others try again.
    assert_eq!(column(&report, "retries"), json!([0, 0, 6 + 5 + 4 + 3 + 2 + 1, 0]));
}

#[test]
fn csv_has_a_row_for_each_strategy() {
    let output = Folder::with(COUNTER).output("run a.toml --format csv");
    let mut reader = csv::Reader::from_reader(output.as_bytes());
    let place = reader.headers().unwrap().iter().position(|title| title == "effects.thank-you mail").unwrap();
    assert_eq!(reader.records().map(|row| row.unwrap()[place].to_owned()).collect_vec(), ["2"; 4]);
}

#[test]
fn threads_run_every_strategy() {
    let report =
        Folder::with(COUNTER).json("run a.toml --engine THREADS --speed 10 -s pessimistic,occ,queue");
    assert_eq!(report["engine"], "threads");
    assert_eq!(
        json!([column(&report, "ok"), column(&report, "lost_updates")]),
        json!([[2, 2, 2], [0, 0, 0]])
    );
}

#[test]
fn an_uncaught_error_shows_its_line() {
    let output = Folder::with(&COUNTER.replace(":n + 1", "1 / :n")).output("run a.toml -s naive");
    assert!(output.contains("a.toml:17: UPDATE counter SET n = 1 / :n WHERE id = 1;"), "{output}");
}

#[test]
fn long_names_fit_a_hundred_columns() {
    let long = "very_long_".repeat(9);
    let folder = Folder::with(&format!("{}[strategy.{long}]", COUNTER.replace("all_counted", &long)));
    let output = folder.output("run a.toml --details");
    assert!(output.lines().all(|line| line.chars().count() <= 100), "{output}");
}

#[test]
fn show_states_the_rules_as_comments() {
    let options = "admit = 5\nlock_timeout = '1s'\nbackoff = 'full_jitter'\nisolation = 'repeatable read'";
    let folder = Folder::with(&format!("{COUNTER}[strategy.queue]\nbatch = 8\n{options}"));
    assert_snapshot!(folder.output("show a.toml -s naive,queue"));
}

#[test]
fn what_show_prints_can_be_pasted_as_a_variant() {
    let folder = Folder::with(COUNTER);
    let shown = &folder.json("show a.toml -s occ")["results"][0];
    let [setup, script] =
        [&shown["setup"]["main"], &shown["scripts"]["add"]].map(|text| text.as_str().unwrap());
    folder.write(
        "a.toml",
        format!("{COUNTER}[strategy.pasted]\nsetup = '''{setup}'''\nscript.add = '''{script}'''"),
    );
    let report = folder.json("run a.toml -s occ,pasted");
    assert_eq!(
        json!([column(&report, "verdict"), column(&report, "retries")]),
        json!([["ok", "ok"], [1, 1]])
    );
}
