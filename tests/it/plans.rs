//! Where a server may choose among plans, `check` tries each, and what the model cannot plan is refused.

use crate::cli::Folder;

fn case(name: &str) -> String {
    format!("{}/tests/data/verdicts/{name}.toml", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn a_counterexample_names_its_plan_and_replays_only_with_it() {
    let (folder, file) = (Folder::with(""), case("plan_group_order"));
    let result = |command: &str| {
        let output = folder.racelab(&format!("{command} --format json")).stdout;
        serde_json::from_str::<serde_json::Value>(&output).unwrap()["results"][0].take()
    };
    let found = result(&format!("check {file}"));
    let schedule = found["schedule"].as_str().unwrap();
    let (plan, steps) = schedule.split_once(',').unwrap();
    assert_eq!(plan, "plan=3");
    assert!(found["notes"].to_string().contains("in descending order"));
    assert_eq!(result(&format!("replay {file} --schedule {schedule}"))["violations"][0], "deadlock_detected");
    assert_ne!(result(&format!("replay {file} --schedule {steps}"))["verdict"], "broken");
    for (plan, error) in [("plan=4", "have no plan 4"), ("plan=0", "numbered from 1")] {
        assert!(folder.racelab(&format!("replay {file} --schedule {plan}")).stderr.contains(error));
    }
}

#[test]
fn a_plan_that_the_model_lacks_is_refused_with_the_flag_for_a_server() {
    let cases = [
        ("mysql", "SELECT min(id) AS a, max(id) AS b FROM t FOR UPDATE", true),
        ("mysql", "SELECT DISTINCT k FROM t FOR UPDATE", true),
        ("mysql", "SELECT n FROM t WHERE abs(n) = 1 FOR UPDATE", true),
        ("mysql", "UPDATE t JOIN (SELECT n FROM t) d ON d.n = t.k SET t.n = 1 WHERE t.id = 1", true),
        ("mysql", "SELECT /*+ NO_ICP(t) */ n FROM t WHERE k = 1", true),
        ("mysql", "SELECT /*+ MAX_EXECUTION_TIME(100) */ n FROM t WHERE k = 1", false),
        ("mysql", "SELECT count(*) AS a FROM t FOR UPDATE", false),
        ("mysql", "SELECT max(n) AS a FROM t WHERE k = 1 FOR UPDATE", false),
        ("mysql", "SELECT k, sum(n) AS a FROM t GROUP BY k FOR UPDATE", false),
        ("postgres", "SELECT n FROM (SELECT * FROM t FOR UPDATE) s ORDER BY id LIMIT 1", true),
        ("postgres", "SELECT n FROM (SELECT * FROM t FOR UPDATE) s LIMIT 1", false),
    ];
    for (model, query, is_refused) in cases {
        let folder = Folder::with(&format!(
            "strategies = ['naive']\nrequest.a.script = '{query};'\nsetup = '''\
             CREATE TABLE t (id INT PRIMARY KEY, k INT, n INT);
             CREATE INDEX by_k ON t (k); CREATE INDEX by_size ON t ((abs(n)));'''"
        ));
        let ended = folder.racelab(&format!("check a.toml --model {model}"));
        assert_eq!(
            ended.stderr.contains(&format!("`--db {model}:`")),
            is_refused,
            "{query}: {}",
            ended.stderr
        );
        assert_eq!(ended.code == 0, !is_refused, "{query}: {}", ended.stderr);
    }
}

fn check(scenario: &str) -> serde_json::Value {
    let ended =
        Folder::with(&format!("strategies = ['naive']\n{scenario}")).racelab("check a.toml --format json");
    serde_json::from_str::<serde_json::Value>(&ended.stdout).expect(&ended.stderr)["results"][0].take()
}

/// A leaf page takes 366 integer keys by the estimate, and 420 if it is 15% larger.
#[test]
fn keys_near_the_edge_of_a_page_are_also_tried_on_one_page() {
    let with_gap = |gap: u32| {
        check(&format!(
            "database.isolation = 'serializable'\nload.workers = 2
             setup = 'CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t SELECT g * 2 FROM generate_series(1, 2000) g'
             request.a.script = '''LET id = 721 + (:worker - 1) * {gap} * 2;
               BEGIN; SELECT 1 FROM t WHERE id = :id; IF :rows = 0 THEN INSERT INTO t VALUES (:id); END IF; COMMIT;'''"
        ))
    };
    let near = with_gap(20);
    assert_eq!(near["violations"][0], "serialization_failure");
    assert!(near["notes"].to_string().contains("rows on a page"), "{near}");
    assert_eq!(with_gap(500)["verdict"], "safe");
}

/// The invariant holds only if a request takes row 1, which is the first of the two by every order below.
#[test]
fn ties_are_tried_both_ways_only_where_there_can_be_some() {
    for (model, rows, change, order, verdict) in [
        ("postgres", "(1, 5, 0), (2, 5, 0)", "", "k", "broken"),
        ("postgres", "(1, 5, 0), (2, 5, 0)", "; CREATE INDEX ON t (k)", "k", "broken"),
        ("postgres", "(1, 5, 0), (2, 5, 0)", "", "k, id", "safe"),
        ("postgres", "(1, 5, 0), (2, 6, 0)", "", "k", "safe"),
        ("mysql", "(1, 5, 0), (2, 5, 0)", "", "k", "broken"),
        ("mysql", "(1, 5, 0), (2, 5, 0)", "", "k, id", "safe"),
    ] {
        let result = check(&format!(
            "database.model = '{model}'\nload.workers = 1
             setup = 'CREATE TABLE t (id INT PRIMARY KEY, k INT, n INT); INSERT INTO t VALUES {rows}{change}'
             request.a.script = 'SELECT id FROM t ORDER BY {order} LIMIT 1; UPDATE t SET n = 1 WHERE id = :id;'
             invariant.first.assert = '(SELECT n FROM t WHERE id = 1) = 1'"
        ));
        assert_eq!(result["verdict"], verdict, "{model}: {rows}{change} by {order}");
        assert_eq!(result["notes"].to_string().contains("last to first"), verdict == "broken");
    }
}
