//! Whatever commits at serializable equals some serial order.

use crate::analysis::{ReplayResult, StepOutcome};
use crate::scenario::Scenario;
use crate::scheduler::replay::Replay;
use crate::scheduler::schedule::Entry;
use crate::scheduler::stepwise::Rules;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

const WORKERS: [&str; 3] = ["a", "b", "c"];
const CASES: usize = 80;

const SETUP: &str = "CREATE TABLE item (id INT PRIMARY KEY, grp INT NOT NULL, qty INT NOT NULL);
    CREATE INDEX item_grp ON item (grp); INSERT INTO item VALUES (1, 1, 1), (2, 1, 2), (4, 3, 4)";

/// `?` stands for a number from 1 to 4.
const STATEMENTS: &[&str] = &[
    "SELECT qty FROM item WHERE id = ?",
    "SELECT id, qty FROM item WHERE grp = ? ORDER BY id",
    "SELECT id, qty FROM item WHERE id >= ? ORDER BY id DESC LIMIT 2",
    "SELECT sum(qty) FROM item",
    "UPDATE item SET qty = 2 * qty + 1 WHERE id = ?",
    "UPDATE item SET qty = qty + 3 WHERE grp = ?",
    "UPDATE item SET grp = ? WHERE qty < 3",
    "DELETE FROM item WHERE id = ?",
    "INSERT INTO item VALUES (? + 2, ?, 7)",
];

/// Each worker's transaction, and who is asked to take each step.
#[derive(Clone, Debug)]
struct History {
    transactions: Vec<String>,
    turns: Vec<&'static str>,
}

fn histories() -> impl Strategy<Value = History> {
    let statement = (select(STATEMENTS), 1..=4_u8).prop_map(|(sql, n)| sql.replace('?', &n.to_string()));
    let transaction = prop::collection::vec(statement, 2..4)
        .prop_map(|body| format!("BEGIN; {}; COMMIT;", body.join("; ")));
    (prop::collection::vec(transaction, WORKERS.len()), Just(WORKERS.repeat(5)).prop_shuffle())
        .prop_map(|(transactions, turns)| History { transactions, turns })
}

impl History {
    fn scenario(&self, model: &str, isolation: &str, workers: &[&str]) -> Scenario {
        let scripts = WORKERS.into_iter().zip(self.transactions.iter().cloned());
        super::scenario(model, isolation, SETUP, scripts.filter(|(name, _)| workers.contains(name))).unwrap()
    }

    fn interleaved(&self, model: &str, isolation: &str) -> ReplayResult {
        let scenario = self.scenario(model, isolation, &WORKERS);
        let experiment = super::experiment(&scenario).unwrap();
        let rules = Rules::new(&experiment);
        let mut replay = Replay::on_model(&rules, 1, true);
        for &worker in &self.turns {
            // A worker that waits or has ended misses its turn.
            replay.take(&Entry::new(worker)).ok();
        }
        replay.finish();
        replay.conclude()
    }

    fn is_serializable(&self, model: &str, isolation: &str) -> bool {
        let result = self.interleaved(model, isolation);
        assert!(
            result.steps.iter().all(|step| step.outcome != StepOutcome::Waiting),
            "it never ends: {self:#?}"
        );
        let answers = |result: &ReplayResult, worker: &str| {
            let steps = result.steps.iter().filter(|step| step.worker == worker);
            steps.map(|step| (step.outcome, step.rows.clone(), step.count)).collect_vec()
        };
        let commits =
            |worker: &&str| answers(&result, worker).iter().all(|(outcome, ..)| *outcome == StepOutcome::Ok);
        let committed = WORKERS.into_iter().filter(commits).collect_vec();
        if committed.is_empty() {
            return true;
        }
        let alone = self.scenario(model, isolation, &committed);
        committed.iter().permutations(committed.len()).any(|order| {
            let turns = order.iter().flat_map(|worker| vec![worker; answers(&result, worker).len()]);
            // An order in which a transaction fails early does not fit its schedule.
            super::replay(&alone, &turns.format(",").to_string()).is_ok_and(|serial| {
                serial.tables == result.tables
                    && committed.iter().all(|worker| answers(&serial, worker) == answers(&result, worker))
            })
        })
    }
}

/// Repeatable read must fail the same test, or else the histories are too tame to prove anything.
fn only_serializable_is(model: &str) {
    let mut runner =
        TestRunner::new(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() });
    let histories = (0..CASES).map(|_| histories().new_tree(&mut runner).unwrap().current()).collect_vec();
    for history in &histories {
        assert!(history.is_serializable(model, "serializable"), "{history:#?}");
    }
    assert!(histories.iter().any(|history| !history.is_serializable(model, "repeatable read")));
}

#[test]
fn postgres() {
    only_serializable_is("postgres");
}

#[test]
fn mysql() {
    only_serializable_is("mysql");
}
