//! Gathers what `--html` shows besides a command's own report.

use itertools::Itertools;

use crate::experiment;
use crate::report::Report;
use crate::report::html::{self, Listing};
use crate::scenario::Scenario;
use crate::script::{self, Block};

pub fn page(report: &Report, scenario: Option<&Scenario>) -> String {
    let listings = scenario.map(listings).unwrap_or_default();
    html::render(report, scenario.map_or("", |scenario| &scenario.description), &listings)
}

fn listings(scenario: &Scenario) -> Vec<Listing> {
    let text = |scripts: Vec<&Block>| {
        let named = scenario.requests.iter().zip(scripts);
        named
            .map(|(request, script)| {
                format!("-- {}\n{}\n", request.name, script::print(script, scenario.dialect).trim_end())
            })
            .join("\n")
    };
    let naive = text(scenario.requests.iter().map(|request| &request.script).collect());
    let listings = scenario.strategies.iter().filter_map(|strategy| {
        let rewrite = experiment::rewrite(scenario, strategy).ok()?.ok()?;
        let setup = strategy.setup.iter().chain(rewrite.setup.iter().flatten());
        let setup = setup.map(|statement| format!("{};\n", statement.to_text(scenario.dialect))).join("");
        Some(Listing {
            strategy: strategy.name.clone(),
            naive: naive.clone(),
            rewritten: setup + &text(rewrite.scripts.iter().collect()),
        })
    });
    listings.collect()
}
