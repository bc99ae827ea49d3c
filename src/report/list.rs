//! The report of `list`: the built-in scenarios, by topic.

use itertools::Itertools;
use serde_json::json;

use super::{Block, Report, Table};
use crate::scenario::Scenario;

/// Where a newcomer should start. Other topics follow in the order of their names.
const FIRST_TOPICS: [&str; 4] = ["Lost updates", "Write skew", "Deadlocks", "Contention"];

pub fn report(scenarios: &[(&str, Scenario)]) -> Report {
    let topic = |scenario: &Scenario| scenario.topic.clone().unwrap_or_else(|| "Other".to_owned());
    let rank =
        |topic: String| (FIRST_TOPICS.iter().position(|first| *first == topic).unwrap_or(usize::MAX), topic);
    let sorted =
        scenarios.iter().sorted_by_key(|(name, scenario)| (rank(topic(scenario)), *name)).collect_vec();
    let mut report = Report::new(sorted.iter().map(|(name, scenario)| {
        json!({"name": name, "topic": topic(scenario), "title": scenario.title, "description": scenario.description})
    }));
    for group in sorted.chunk_by(|(_, a), (_, b)| a.topic == b.topic) {
        let table = Table::default()
            .words("name", group.iter().map(|(name, _)| name))
            .words("title", group.iter().map(|(_, scenario)| &scenario.title));
        report.blocks.extend([Block::Heading(topic(&group[0].1)), Block::Table(table)]);
    }
    report
}
