//! The queue's `batch`. Only the commit takes time here, so each figure is plain arithmetic.

use serde_json::{Value, json};

use crate::cli::Folder;

const SHOP: &str = r#"
setup = "CREATE TABLE item (id INT PRIMARY KEY, stock INT CHECK (stock >= 0)); INSERT INTO item VALUES (1, 7)"
database = { latency = 0, statement = 0, commit = "1s" }
load.workers = 9
check.workers = 3
check.params.units = 2
params.units = 7
strategy.batched = { base = "queue", batch = 4, setup = "UPDATE item SET stock = :units" }
invariant.sold.assert = "(SELECT count(*) FROM lab.effects) = :units AND (SELECT stock FROM item) = 0"
request.buy.script = """
SELECT stock FROM item WHERE id = 1;
IF :stock < 1 THEN REJECT 'sold out'; END IF;
EFFECT 'ticket';
UPDATE item SET stock = :stock - 1 WHERE id = 1;
"""
"#;

fn first(scenario: &str, command: &str) -> Value {
    let ended = Folder::with(scenario).racelab(&format!("{command} a.toml -s batched --format json"));
    serde_json::from_str::<Value>(&ended.stdout).expect(&ended.stderr)["results"][0].clone()
}

/// Four and three sales make two commits. The ninth buyer writes nothing.
#[test]
fn a_batch_pays_for_one_commit() {
    let result = first(SHOP, "run");
    assert_eq!(
        [&result["ok"], &result["rejected"], &result["violations"]],
        [&json!(7), &json!(2), &json!([])]
    );
    assert_eq!(result["elapsed_s"], 2.0);
    assert_eq!(first(SHOP, "run --engine threads --speed 1000")["ok"], 7);
}

#[test]
fn a_member_that_fails_leaves_the_others_alone() {
    let careless = SHOP.replace("IF :stock < 1 THEN REJECT 'sold out'; END IF;\nEFFECT 'ticket';", "")
        + "invariant.left.assert = '(SELECT stock FROM item) = 0'";
    let result = first(&careless, "run");
    assert_eq!(
        [&result["ok"], &result["failed"], &result["violations"]],
        [&json!(7), &json!(2), &json!(["check_violation", "sold"])]
    );
}

/// A crash rolls back the whole batch, whose tickets must then not have gone out.
#[test]
fn effects_wait_for_the_commit() {
    assert_eq!(first(SHOP, "check")["verdict"], "safe");
    let crashing = SHOP
        .replace("= :units AND (SELECT stock FROM item) = 0", "<= :units - (SELECT stock FROM item)")
        + "request.buy.faults.crash = 0.2";
    assert_eq!(first(&crashing, "check")["verdict"], "safe");
}

/// Each request alone locks one row, but two batches can lock the same two in opposite orders.
#[test]
fn check_tries_requests_together() {
    let crossing = r#"
        setup = "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0), (2, 0)"
        strategy.batched = { base = "queue", batch = 2, retry_on = [] }
        request.a = { key = "1", script = "UPDATE t SET n = n + 1 WHERE id = :worker" }
        request.b = { key = "2", script = "UPDATE t SET n = n + 1 WHERE id = :worker" }
    "#;
    assert_eq!(first(crossing, "check")["violations"], json!(["deadlock_detected"]));
    assert_eq!(first(&crossing.replace("batch = 2", "batch = 1"), "check")["verdict"], "safe");
}
