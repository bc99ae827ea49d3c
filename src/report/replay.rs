//! The report of `replay`: a timeline with a column for each worker, then the rows at the end.

use itertools::Itertools;

use super::run::explanation;
use super::{Block, Cell, Report, Table, Tone};
use crate::analysis::{Confirmation, ReplayResult, Step, StepOutcome, Verdict};
use crate::scenario::Scenario;
use crate::source::Sources;
use crate::sql::Value;
use crate::sql::expr::UNNAMED_COLUMN;

/// With more workers than this, their columns would be too narrow to read.
const MOST_LANES: usize = 3;
const ROWS_SHOWN: usize = 4;
const FINAL_ROWS_SHOWN: usize = 12;
const LEGEND: &str = "→ read or written   … a wait   ■ how the attempt ends   ✗ what this step broke";

pub fn report(scenario: &Scenario, sources: &Sources, seed: u64, results: &[ReplayResult]) -> Report {
    let (model, isolation) = (scenario.dialect, scenario.databases[0].isolation);
    let mut report = Report::new(results)
        .with("scenario", scenario.title.as_str())
        .with("engine", "replay")
        .with("seed", seed)
        .with("model", model.to_string())
        .with("isolation", isolation.to_string())
        .on_server(scenario, std::iter::empty());
    for result in results {
        let verdict =
            Cell::verdict(result.verdict, &result.violations.iter().map(String::as_str).collect_vec());
        let server = scenario.server.clone().filter(|_| result.confirmation.is_none());
        let setting =
            format!("{}, {isolation}", server.unwrap_or_else(|| format!("{} model", model.product_name())));
        report.blocks.push(Block::Heading(format!(
            "{} · {} · {setting} · {}",
            scenario.title, result.strategy, verdict.text
        )));
        if result.verdict != Verdict::NotApplicable {
            report.blocks.push(Block::Table(timeline(&result.steps)));
            report.blocks.push(Block::Sentences(LEGEND.to_owned()));
            report.blocks.extend(final_rows(result));
        }
        report.blocks.extend(explanation(&result.strategy, &result.findings, &result.notes, sources));
        report.blocks.extend(name_of_anomaly(result));
        report.blocks.extend(confirmation(scenario, result));
    }
    report
}

fn confirmation(scenario: &Scenario, result: &ReplayResult) -> Option<Block> {
    let server = scenario.server.as_ref()?;
    Some(Block::Sentences(match result.confirmation.as_ref()? {
        Confirmation::Agrees => {
            format!("Confirmed on {server}: every wait, answer and final row was the same.")
        }
        Confirmation::Differs(how) => format!("Not confirmed: on {server}, {how}."),
        Confirmation::Impossible(why) => format!("Not tried on {server}: {why}."),
    }))
}

pub fn name_of_anomaly(result: &ReplayResult) -> Option<Block> {
    let anomaly = result.anomaly.as_ref()?;
    Some(Block::Sentences(format!("This is a {}: {}", anomaly.name, anomaly.explanation)))
}

pub fn timeline(steps: &[Step]) -> Table {
    let mut lines = Vec::new();
    for (place, step) in steps.iter().enumerate() {
        lines.push(((place + 1).to_string(), step, issued(step)));
        let finished = steps.iter().enumerate().filter(|(_, earlier)| earlier.waited_until == Some(place));
        lines.extend(finished.map(|(number, earlier)| {
            (String::new(), earlier, answered(format!("step {} goes on", number + 1), earlier))
        }));
    }
    let table =
        Table { is_timeline: true, ..Table::default() }.numbers("#", lines.iter().map(|(number, ..)| number));
    let workers = steps.iter().map(|step| &step.worker).unique().sorted().collect_vec();
    if workers.len() > MOST_LANES {
        let table = table.words("worker", lines.iter().map(|(_, step, _)| &step.worker));
        return table.words("step", lines.into_iter().map(|(.., cell)| cell));
    }
    workers.into_iter().fold(table, |table, worker| {
        table.words(
            worker,
            lines.iter().map(|(_, step, cell)| if step.worker == *worker { cell.clone() } else { "".into() }),
        )
    })
}

fn issued(step: &Step) -> Cell {
    let sql = without_column_list(&step.sql);
    match &step.waited_for {
        Some(blocker) if step.waited_until.is_some() || step.outcome == StepOutcome::Waiting => {
            Cell::new(format!("{sql}\n… waits for {blocker}").trim_start(), Tone::Doubtful)
        }
        Some(blocker) => answered(format!("{sql}\n… waits for {blocker}"), step),
        None => answered(sql, step),
    }
}

/// An ORM names every column, and the result below the statement names them again.
fn without_column_list(sql: &str) -> String {
    const LONG_LIST: usize = 150;
    match sql.strip_prefix("SELECT ").and_then(|rest| rest.split_once(" FROM ")) {
        Some((list, rest)) if list.len() > LONG_LIST && !list.contains(['(', '\'']) => {
            format!("SELECT … FROM {rest}")
        }
        _ => sql.to_owned(),
    }
}

fn answered(head: String, step: &Step) -> Cell {
    let mut lines = vec![head];
    lines.extend(outcome(step).into_iter().map(|line| format!("→ {line}")));
    lines.extend(step.ending.iter().map(|ending| format!("■ {ending}")));
    lines.extend(step.damage.iter().map(|violation| format!("✗ {violation}")));
    Cell::new(lines.join("\n"), if step.damage.is_empty() { Tone::Plain } else { Tone::Bad })
}

/// What a step read or wrote, or how it failed.
pub fn outcome(step: &Step) -> Vec<String> {
    let mut lines = shortened(step.changes.iter().cloned(), ROWS_SHOWN);
    match (step.outcome, &step.rows) {
        (StepOutcome::Partial, _) => lines.push("stops half way".to_owned()),
        (StepOutcome::Ok, Some(rows)) if !rows.is_empty() => {
            lines.extend(shortened(rows.iter().map(|row| named(&step.columns, row)), ROWS_SHOWN))
        }
        (StepOutcome::Ok, rows) => {
            lines.extend((rows.is_some() || step.count == Some(0)).then(|| "no rows".to_owned()))
        }
        (error, _) => lines = vec![std::iter::once(&error.to_string()).chain(&step.reason).join(": ")],
    }
    lines
}

fn final_rows(result: &ReplayResult) -> Option<Block> {
    let tables = result.tables.iter().filter(|(_, rows)| !rows.is_empty()).collect_vec();
    let rows = tables.iter().map(|&(name, rows)| {
        shortened(rows.iter().map(|row| named(&result.columns[name], row)), FINAL_ROWS_SHOWN).join("\n")
    });
    let table =
        Table::default().words("table", tables.iter().map(|(name, _)| name)).words("rows at the end", rows);
    (!tables.is_empty()).then_some(Block::Table(table))
}

fn named(columns: &[String], row: &[Value]) -> String {
    let cell = |(column, value): (&String, _)| {
        if column == UNNAMED_COLUMN { format!("{value}") } else { format!("{column} = {value}") }
    };
    columns.iter().zip(row).map(cell).join(", ")
}

fn shortened(lines: impl ExactSizeIterator<Item = String>, most: usize) -> Vec<String> {
    let (shown, left_out) = if lines.len() > most { (most - 1, lines.len() - most + 1) } else { (most, 0) };
    lines.take(shown).chain((left_out > 0).then(|| format!("and {left_out} more"))).collect()
}
