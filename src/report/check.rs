//! The report of `check`: a verdict for each strategy, then how each broken one breaks.

use itertools::Itertools;

use super::run::{explanation, quoted_line};
use super::timeline::{Extent, ROOM, Timeline};
use super::{Block, Cell, Report, Rerun, Table, replay, terminal};
use crate::analysis::{CheckResult, Verdict};
use crate::scenario::{Scenario, Strategy};
use crate::scheduler::schedule;
use crate::script::{self, Control, Kind, Sql};
use crate::source::Sources;
use crate::sql::Isolation;

/// The lines that the report on one strategy should fit in, and the fewest that its timeline gets of them.
const SCREEN: usize = 60;
const LEAST_ROOM: usize = 24;

pub fn report(
    scenario: &Scenario,
    sources: &Sources,
    replay_command: &Rerun,
    results: &[CheckResult],
    is_full: bool,
) -> Report {
    let isolation = scenario.databases[0].isolation;
    let mut report = empty(scenario, results).with("isolation", isolation.to_string());
    let table = Table::default()
        .words("strategy", results.iter().map(|result| &result.strategy))
        .numbers(
            if scenario.server.is_some() { "orders" } else { "states" },
            results.iter().map(|result| result.orders.unwrap_or(result.states).to_string()),
        )
        .words("verdict", results.iter().map(verdict))
        .words("anomaly", results.iter().map(|result| result.anomaly.unwrap_or_default()));
    report.blocks = vec![Block::Heading(format!("{}, {isolation}", heading(scenario))), Block::Table(table)];
    report.blocks.extend(scopes(results.iter()));
    // The same remarks are made once, for all the strategies that they are about.
    let mut alike = indexmap::IndexMap::<_, Vec<_>>::new();
    for result in results.iter().filter(|result| result.counterexample.is_none()) {
        let own = (result.verdict != Verdict::Safe).then_some(&result.strategy);
        alike.entry((own, &result.notes)).or_default().push(result);
    }
    for results in alike.values() {
        let strategy = results.iter().map(|result| &result.strategy).join(", ");
        report.blocks.extend(remarks(&CheckResult { strategy, ..results[0].clone() }, sources));
    }
    let summary = report.blocks.clone();
    for result in results {
        let Some(run) = &result.counterexample else { continue };
        let heading = Block::Heading(format!("How {} breaks", result.strategy));
        let mut reasons = remarks(result, sources);
        reasons.extend(replay::name_of_anomaly(run));
        let schedule = schedule::abridged(&run.schedule);
        reasons.push(Block::Code(
            "sh",
            replay_command.line(scenario, &result.strategy, &["--schedule", &schedule]),
        ));
        let before = if results.len() == 1 { &summary[..] } else { &[] };
        let extent = if is_full { Extent::Full } else { room_beside(&[before, &reasons].concat()) };
        report.blocks.extend([heading, Block::Timeline(Timeline::new(scenario, run, extent))]);
        report.blocks.extend(reasons);
    }
    report
}

fn room_beside(others: &[Block]) -> Extent {
    /// The timeline's heading and its note, with the blank lines round them.
    const FRAME: usize = 6;
    let taken = terminal::render(others).lines().count() + FRAME;
    Extent::Within(SCREEN.saturating_sub(taken).clamp(LEAST_ROOM, ROOM))
}

/// Strategies against isolation levels.
pub fn by_level(scenario: &Scenario, levels: &[(Isolation, Vec<CheckResult>)]) -> Report {
    let all = || levels.iter().flat_map(|(_, results)| results);
    let mut report = empty(scenario, all()).with("isolation", "all");
    let name = |strategy: &Strategy| {
        format!("{}{}", strategy.name, if strategy.own_level().is_some() { " *" } else { "" })
    };
    let strategies = Table::default().words("strategy", scenario.strategies.iter().map(name));
    let table = levels.iter().fold(strategies, |table, (level, results)| {
        // On PostgreSQL, read uncommitted is read committed.
        let cell =
            |(strategy, result): (&Strategy, _)| match strategy.own_level().map(|own| own.max(levels[0].0)) {
                Some(own) if own != *level => "-".into(),
                _ => verdict(result),
            };
        table.words(&level.to_string(), scenario.strategies.iter().zip(results).map(cell))
    });
    report.blocks = vec![Block::Heading(heading(scenario)), Block::Table(table)];
    report.blocks.extend(scenario.strategies.iter().filter_map(|strategy| {
        let (name, level) = (&strategy.name, strategy.own_level()?);
        Some(Block::Sentences(format!("* {name} fixes its own level, so its verdict is for {level} alone.")))
    }));
    let asked = scenario
        .requests
        .iter()
        .filter(|request| names_a_level(&request.script))
        .map(|request| &request.name);
    let variants = scenario.strategies.iter().filter(|strategy| strategy.scripts.values().any(names_a_level));
    report.blocks.extend(asked.chain(variants.map(|strategy| &strategy.name)).map(|name| {
        Block::Sentences(format!(
            "The script of {name} names a level, which holds for that transaction in each column."
        ))
    }));
    for (record, strategy) in report.results.iter_mut().zip(scenario.strategies.iter().cycle()) {
        record["fixed_isolation"] = strategy.own_level().map(|level| level.to_string()).into();
    }
    report.blocks.extend(scopes(all()));
    let doubts = all().filter(|result| result.verdict != Verdict::Broken && !result.notes.is_empty());
    report.blocks.extend(
        doubts
            .map(|result| format!("{}: {}", result.strategy, result.notes.join(" ")))
            .unique()
            .map(Block::Sentences),
    );
    if all().any(|result| result.counterexample.is_some()) {
        report.blocks.push(Block::Sentences("For a timeline, name one level with `--isolation`.".to_owned()));
    }
    report
}

fn names_a_level(script: &script::Block) -> bool {
    let mut names_one = false;
    script::walk(script, &mut |statement| {
        if let Kind::Sql(Sql::Control(
            Control::Begin { isolation, .. } | Control::SetTransaction { isolation, .. },
        )) = &statement.kind
        {
            names_one |= isolation.is_some();
        }
    });
    names_one
}

fn empty<'a>(scenario: &Scenario, results: impl IntoIterator<Item = &'a CheckResult>) -> Report {
    Report::new(results)
        .with("scenario", scenario.title.as_str())
        .with("engine", "check")
        .with("model", scenario.dialect.to_string())
        .on_server(scenario, std::iter::empty())
}

fn heading(scenario: &Scenario) -> String {
    let database =
        scenario.server.clone().unwrap_or_else(|| format!("{} model", scenario.dialect.product_name()));
    format!("{} · every interleaving · {database}", scenario.title)
}

pub fn verdict(result: &CheckResult) -> Cell {
    qualified(
        result,
        Cell::verdict(result.verdict, &result.violations.iter().map(String::as_str).collect_vec()),
    )
}

/// A verdict's cell, with what the verdict rests on.
pub fn qualified(result: &CheckResult, mut cell: Cell) -> Cell {
    if !result.rests_on.is_empty() {
        cell.text = format!("{} with {}", cell.text, result.rests_on.join(" and "));
    }
    cell
}

/// One sentence for each scope, naming the strategies only if they differ.
pub fn scopes<'a>(results: impl Iterator<Item = &'a CheckResult>) -> Vec<Block> {
    let mut scopes = indexmap::IndexMap::<_, Vec<_>>::new();
    results
        .filter(|result| !result.scope.is_empty())
        .for_each(|result| scopes.entry(&result.scope).or_default().push(&result.strategy));
    let sentence = |(scope, strategies): (&&String, &Vec<&String>)| match scopes.len() {
        1 => format!("Scope: {scope}."),
        _ => format!("Scope of {}: {scope}.", strategies.iter().unique().join(", ")),
    };
    scopes.iter().map(sentence).map(Block::Sentences).collect()
}

pub fn remarks(result: &CheckResult, sources: &Sources) -> Vec<Block> {
    let mut blocks = explanation(&result.strategy, &result.findings, &result.notes, sources);
    blocks.extend(
        result.unexplored.iter().chain(&result.missed_guards).map(|&span| quoted_line(span, sources)),
    );
    blocks
}
