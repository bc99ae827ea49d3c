//! No rewrite changes what a lone worker does.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use racelab::Lab;

/// Its invariants are never true, so that their findings tell the final state.
const SCENARIO: &str = r#"
strategies = ["naive", "transaction", "serializable", "occ", "compare", "pessimistic", "ordered", "share", "table", "advisory"]
setup = """
CREATE TABLE account (id INT PRIMARY KEY, owner INT NOT NULL, balance INT NOT NULL);
INSERT INTO account VALUES (1, 1, 100), (2, 1, 50), (3, 2, 0);
CREATE TABLE entry (id INT PRIMARY KEY, amount INT NOT NULL);
INSERT INTO entry VALUES (1, 10), (2, 20);
CREATE TABLE flag (a INT NOT NULL);
INSERT INTO flag VALUES (0);
"""
load.workers = 1
invariant.account.assert = "(SELECT sum(id * id * (1009 * owner + balance)) FROM account) = 0.5"
invariant.entry.assert = "(SELECT sum(id * id * amount) FROM entry) = 0.5"
invariant.flag.assert = "(SELECT a FROM flag) = 0.5"
invariant.answer.assert = "(SELECT concat(outcome, coalesce(value, '')) FROM lab.requests) = ''"
strategy.compare = { base = "occ", compare = "balance" }
strategy.ordered = { base = "pessimistic", ordered = true }
strategy.share = { base = "pessimistic", lock = "share" }
strategy.table = { base = "pessimistic", lock = "table" }
strategy.advisory = { base = "pessimistic", lock = "advisory" }
"#;

const CONDITIONS: &[&str] =
    &["id = :x", "id = :x", "id = :y", "id = :k", "id = :id", "id = :x AND balance > 60", "owner = :x"];

/// `?` stands for a condition.
const STATEMENTS: &[&str] = &[
    "SELECT balance FROM account WHERE ? ORDER BY id;",
    "SELECT * FROM account WHERE ? ORDER BY id;",
    "SELECT count(*) AS balance FROM account WHERE ?;",
    "UPDATE account SET balance = coalesce(:balance, 0) - 45 WHERE ?;",
    "UPDATE account SET balance = balance + 1, owner = 2 WHERE ?;",
    "DELETE FROM account WHERE ?;",
    "UPDATE entry SET amount = :rows + (SELECT count(*) FROM account WHERE ?) WHERE id = 1;",
    "SELECT a FROM flag;",
    "UPDATE flag SET a = 2 * a + :rows;",
    "LET k = :k + 1;",
    "IF :rows = 0 THEN REJECT 'none'; END IF;",
    "IF :balance > 60 THEN RETURN :rows; END IF;",
];

/// `…` stands for the statements inside.
const BLOCKS: &[&str] = &[
    "…",
    "…",
    "IF :x = :y THEN … END IF;",
    "BEGIN; … COMMIT;",
    "BEGIN; … ROLLBACK;",
    "FOR EACH SELECT id AS turn FROM account ORDER BY id DO SELECT :turn AS k; … END FOR;",
    "FOR EACH SELECT id AS turn, balance AS had FROM account ORDER BY id DO
       … UPDATE account SET balance = :had + 1 WHERE id = :turn; END FOR;",
    "TRY … INSERT INTO entry VALUES (:y, 1); CATCH unique_violation THEN LET k = 3; END TRY;",
];

fn scripts() -> impl Strategy<Value = String> {
    let statement = (select(STATEMENTS), select(CONDITIONS)).prop_map(|(text, rows)| text.replace('?', rows));
    let block = (select(BLOCKS), prop::collection::vec(statement, 1..4))
        .prop_map(|(text, inside)| text.replace('…', &inside.join(" ")));
    prop::collection::vec(block, 1..4).prop_map(|blocks| blocks.join(" "))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..ProptestConfig::default() })]

    #[test]
    fn every_strategy_ends_as_naive_does(
        script in scripts(),
        model in select(&["postgres", "mysql"][..]),
        (x, y) in select(&[(1, 2), (1, 1), (2, 4)][..]),
    ) {
        let lab = Lab::from_text(&format!(
            "{SCENARIO}database.model = '{model}'\n[request.r]\ninputs = {{ x = '{x}', y = '{y}' }}\n\
             script = '''LET k = 1; SELECT 2 AS id, 1 AS balance; {script} RETURN :rows;'''"
        ));
        let mut naive = None;
        for strategy in lab.strategies()? {
            let result = match lab.run(&strategy, 1).map_err(|error| error.to_string()) {
                Ok(result) => result,
                Err(error) => {
                    prop_assert!(error.contains("does not apply") && !error.contains("rewritten"), "{error}");
                    continue;
                }
            };
            prop_assert_eq!((result.failed, result.retries), (0, 0), "{}: {:?}", strategy, result.findings);
            let state: Vec<String> = result.findings.into_iter().map(|finding| finding.message).collect();
            prop_assert!(state.iter().any(|message| message.contains("FROM flag) is ")), "{state:?}");
            prop_assert_eq!(&state, &*naive.get_or_insert(state.clone()), "{}", strategy);
        }
    }
}

#[test]
fn an_invariant_does_not_see_the_version_column() {
    let same_rows = "[invariant.same]\nno_rows = 'SELECT * FROM counter EXCEPT SELECT 1, 1'";
    let folder = crate::cli::Folder::with(&format!("{}\n{same_rows}", crate::cli::COUNTER));
    assert_eq!(folder.json("run a.toml -s occ -w 1")["results"][0]["verdict"], "ok");
}
