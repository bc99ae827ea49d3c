//! The yardstick against brute force. On random scripts without invariants, a counterexample ends like no
//! serial order, and under a `safe` any interleaving ends like one.

use std::collections::BTreeSet;

use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::select;

use super::reductions::{ON_ROWS, ON_TABLES, SETUP, config, script};
use crate::analysis::{ReplayResult, Verdict};
use crate::experiment::Experiment;
use crate::scenario::Scenario;
use crate::scheduler::Progress;
use crate::scheduler::check::{self, Options};
use crate::scheduler::replay::{self, Replay};
use crate::scheduler::schedule::{Entry, Schedule};
use crate::scheduler::stepwise::Rules;
use crate::sql::Value;

/// The rows, the requests that ended `ok`, and the number of effects.
type End = (Vec<Vec<Vec<Value>>>, BTreeSet<String>, usize);

/// The workers of a scenario finish in the order of its requests, so with no schedule it runs serially.
fn scenario(model: &str, requests: &[(usize, &String)], rest: &str) -> Scenario {
    let requests =
        requests.iter().map(|(id, script)| format!("request.r{id}.script = \"{script}\"")).join("\n");
    let head = format!("setup = '''{SETUP}'''\nstrategies = ['naive']\ndatabase.model = '{model}'\n{rest}");
    Scenario::parse(&format!("{head}\nload.workers = 1\ncheck.repeat = 1\n{requests}")).unwrap()
}

fn experiment(scenario: &Scenario) -> Experiment {
    Experiment::stepwise(scenario, &scenario.strategies[0]).unwrap().unwrap()
}

fn end_of(run: ReplayResult) -> End {
    let is_ok = |ending: &Option<String>| ending.as_ref().is_some_and(|ending| ending.starts_with("ok"));
    let succeeded = run.steps.iter().filter(|step| is_ok(&step.ending)).map(|step| &step.worker);
    let succeeded = succeeded.map(|worker| worker.replace("r0.1", "r0").replace("r0.2", "r2"));
    let effects = run.steps.iter().filter(|step| step.sql.starts_with("EFFECT")).count();
    (run.tables.into_values().collect(), succeeded.collect(), effects)
}

/// Two scripts get a third request from a second worker of the first. In the serial orders it is a kind of its own.
fn agree(model: &str, scripts: &[String], turns: &[usize]) -> Result<(), TestCaseError> {
    let twin = (scripts.len() == 2).then(|| scripts[0].replace(":worker", "2"));
    let (workers, crew) = match twin {
        Some(_) => (["r0.1", "r1", "r0.2"], "request.r0.workers = 2"),
        None => (["r0", "r1", "r2"], ""),
    };
    let requests = scripts.iter().chain(&twin).enumerate().collect_vec();
    let orders = (1..=requests.len()).flat_map(|length| requests.iter().copied().permutations(length));
    let serial =
        orders.map(|order| replay::run(&experiment(&scenario(model, &order, "")), &Schedule::default(), 1));
    let mut serial: BTreeSet<End> = serial.map(|run| end_of(run.unwrap())).collect();
    let whole = scenario(model, &requests[..scripts.len()], crew);
    let stepwise = experiment(&whole);
    let rules = Rules::new(&stepwise);
    serial.insert(end_of(Replay::on_model(&rules, 1, true).conclude()));

    let search = |reduces| {
        let options = Options { reduces, stops_early: false, ..Options::default() };
        check::run(&whole, &whole.strategies[0], &options, &Progress::default()).unwrap()
    };
    let (reduced, plain) = (search(true), search(false));
    prop_assert_eq!(&reduced.violations, &plain.violations);
    prop_assert_eq!(reduced.counterexample.is_some(), reduced.verdict == Verdict::Broken);
    if reduced.verdict == Verdict::Safe {
        let mut run = Replay::on_model(&rules, 1, true);
        // A worker that waits or has ended just misses its turn.
        turns.iter().for_each(|&turn| drop(run.take(&Entry::new(workers[turn]))));
        run.finish();
        prop_assert!(serial.contains(&end_of(run.conclude())));
    } else if reduced.violations.iter().all(|name| name == "lost_update" || name == "not_serializable") {
        prop_assert!(!serial.contains(&end_of(reduced.counterexample.unwrap())));
    }
    Ok(())
}

fn statements() -> Vec<&'static str> {
    let own = ["IF :n < 3 THEN EFFECT 'mail'; END IF;", "UPDATE item SET n = :n WHERE id = ?;"];
    let all = ON_ROWS.iter().chain(ON_TABLES).chain(&own).copied();
    all.filter(|sql| !["random", "KEY SHARE"].iter().any(|word| sql.contains(word))).collect()
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn broken_means_unlike_every_serial_order(
        model in select(vec!["postgres", "mysql"]),
        scripts in prop::collection::vec(script(statements()), 2..=3),
        turns in prop::collection::vec(0..3_usize, 12),
    ) {
        agree(model, &scripts, &turns)?;
    }
}
