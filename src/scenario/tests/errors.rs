//! Each mistake in a scenario file, with the message that it gets.

use crate::scenario::{Overrides, ScenarioFile};
use insta::assert_snapshot;
use itertools::Itertools;

use super::set;

const REQUEST: &str = "[request.a]\nscript = 'SELECT 1'";

fn refusal(text: &str, overrides: &Overrides) -> String {
    let file = ScenarioFile::from_text("shop.toml", text);
    file.sources().render(&file.scenario(overrides).expect_err(text))
}

fn of_files(texts: &[&str]) -> String {
    texts.iter().map(|text| refusal(text, &Overrides::default())).join("\n\n")
}

/// For lines that stand above a valid request.
fn above(lines: &[&str]) -> String {
    lines.iter().map(|line| of_files(&[&format!("{line}\n{REQUEST}")])).join("\n\n")
}

/// For lines that stand at the end of a valid request.
fn below(lines: &[&str]) -> String {
    lines.iter().map(|line| of_files(&[&format!("{REQUEST}\n{line}")])).join("\n\n")
}

#[test]
fn whole_files() {
    assert_snapshot!(of_files(&[
        "",
        "title = 'No requests'",
        "[request]\nscript = 'SELECT 1'",
        "[[request]]\nscript = 'SELECT 1'",
        "[request.a]\nworkers = 1",
        "[request.a]\nscript = '-- later'",
        "[request.'a.b']\nscript = 'SELECT 1'",
        "[request.a]\nscript = 'SELECT 1'\non = 'message'",
        "[request.a]\r\nscript = \"\"\"\r\nSELECT \\\r\n  \\\"é\\\" FROM t WHERE );\r\n\"\"\"",
    ]));
}

#[test]
fn toml() {
    assert_snapshot!(above(&[
        "load.think = 5s",
        "engine = threads",
        "title\u{a0}= 'a'",
        "title = 'a'\rtopic = 'b'",
        "```toml",
        "title = 'a'\ntitle = 'b'",
        r#"setup = "SELECT 'a\_b'""#,
        r#"setup = "SELECT 'C:\users'""#,
        r#"setup = "SELECT 'C:\temp'""#,
    ]));
}

#[test]
fn keys_and_values() {
    assert_snapshot!(above(&[
        "titel = 'a'",
        "title = 1",
        "workers = 3",
        "[load]\nsetup = ''",
        "load = 3",
        "load.clients = 3",
        "load.workers = 0",
        "load.workers = 2_000_000\nrequest.b.script = 'SELECT 1'",
        "load = { workers = 1_000_000, repeat = 1_000_000 }",
        "load.think = 5",
        "load.think = 'soon'",
        "load.rate = nan",
        "load = { rate = 5, think = '1s' }",
        "engine = 'thread'",
        "allow = ['lost_updates']",
        "setup_file = 'schema.sql'",
        "params.worker = 1",
        "params.my-size = 1",
        "params = { size = 1, Size = 2 }",
        "params.size = [1]",
        "params.size = 1e99",
        "check.params.size = 1",
    ]));
}

#[test]
fn databases() {
    assert_snapshot!(above(&[
        "database.isolation = 'read comitted'",
        "database.rows = 'changed'",
        "database.deadlock_timeout = 'exponential(1s)'",
        "databases.lab = {}",
        "databases.b.model = 'mysql'",
        "databases.b.lag = '1s'",
        "databases.b.follows = 'mian'",
        "databases.b.follows = 'b'",
        "databases.b = { follows = 'main', setup = '' }",
        "databases.a.follows = 'main'",
    ]));
}

#[test]
fn requests() {
    assert_snapshot!(below(&[
        "inputs.size = 1\n[params]\nsize = 2",
        "delay = '1s'",
        "on = 'message'\nworkers = 2",
        "every = '1s'\nrepeat = 2",
        "every = '0s'",
        "faults.crash = 1.5",
        "faults.pause = 0.1",
        "faults.pause_for = '1s'",
        "faults.drop = 0.1",
        "on_crash = 'retry'\nfaults.on_crash = 'stop'",
    ]));
}

#[test]
fn invariants_and_expectations() {
    assert_snapshot!(above(&[
        "invariant.assert = 'true'",
        "invariant.sane.at = 'end'",
        "invariant.sane = { assert = 'true', no_rows = 'SELECT 1' }",
        "invariant.stuck.assert = 'true'",
        "expect.pesimistic.ok = 1",
        "expect.naive.check = 'ok'",
        "expect.naive.violations = [1]",
        "expect.naive.ok = true",
    ]));
}

#[test]
fn strategies() {
    assert_snapshot!(above(&[
        "strategies = []",
        "strategies = ['optimistic']",
        "strategy.a.base = 'b'\nstrategy.b = {}",
        "strategy.occ.base = 'queue'",
        "strategy.fix.lock = 'table'",
        "strategy.pessimistic.ordered = 'yes'",
        "strategy.fix.script = 'SELECT 2'",
        "strategy.fix.script.b = 'SELECT 2'",
        "strategy.fix.retry_on = ['deadlock_detect']",
        "strategy.serializable.isolation = 'read committed'",
    ]));
}

#[test]
fn flags() {
    let text = format!("strategies = ['naive']\nparams.stock = 1\n{REQUEST}");
    let assignments = [
        ("stok", "1"),
        ("nonsense", "1"),
        ("params.size", "1"),
        ("workers", "many"),
        ("batch", "2"),
        ("strategy.ocx.retries", "1"),
        ("request.b.workers", "1"),
        ("load.wrokers", "1"),
        ("expect.naive.ok", "1"),
        (&"load.".repeat(60_000), "1"),
    ];
    assert_snapshot!(assignments.iter().map(|&assignment| refusal(&text, &set(&[assignment]))).join("\n\n"));
}

#[test]
fn a_table_of_too_many_entries() {
    let params = (0..1001).map(|n| format!("p{n} = 1\n")).join("");
    assert!(above(&[&format!("[params]\n{params}")]).contains("more than the limit of 1000 entries"));
}

#[test]
fn awkward_lines_keep_their_caret() {
    let long = format!("load = {{ think = '{}1s', workers = 0 }}", " ".repeat(100_000));
    let wide = format!("strategy.'{}'.retries = -1 # {}", "é".repeat(30), "界".repeat(500));
    assert_snapshot!(above(&[
        &long,
        &wide,
        "\tload.workers\t=\t0",
        "\"\\u001b[2J\u{9b}\" = 1",
        "title = '\u{1b}[2J'"
    ]));
}
