//! Gathers what `--html` shows besides a command's own report.

use crate::experiment;
use crate::report::html::{self, Listing};
use crate::report::{Report, show};
use crate::scenario::Scenario;

pub fn page(report: &Report, scenario: Option<&Scenario>) -> String {
    let listings = scenario.map(listings).unwrap_or_default();
    html::render(report, scenario.map_or("", |scenario| &scenario.description), &listings)
}

fn listings(scenario: &Scenario) -> Vec<Listing> {
    let listings = scenario.strategies.iter().filter_map(|strategy| {
        let rewrite = experiment::rewrite(scenario, strategy).ok()?.ok()?;
        Some(show::beside_naive(scenario, strategy, &rewrite))
    });
    listings.collect()
}
