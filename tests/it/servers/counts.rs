//! What `run --db` counts, held to arithmetic and to the model.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Db, on, results, shipped};
use crate::cli::{COUNTER, Folder};
use crate::stale_writes::PROBES;

fn column(results: &[Value], field: &str) -> Value {
    results.iter().map(|result| result[field].clone()).collect()
}

on!(four_submits_lose_three_updates: sqlite, postgres, mysql);
fn four_submits_lose_three_updates(db: Db) {
    let command = "run a.toml -w 4 --speed 10 -s naive,pessimistic,occ,queue";
    let results = db.results(&shipped("double_submit.toml"), command);
    assert_eq!(column(&results, "lost_updates"), json!([3, 0, 0, 0]));
    assert_eq!(column(&results, "violations"), json!([["lost_update", "paid_once"], [], [], []]));
}

on!(a_counter_loses_what_it_falls_short_by: sqlite, postgres, mysql);
fn a_counter_loses_what_it_falls_short_by(db: Db) {
    let folder = Folder::with(
        r#"
        strategies = ["naive"]
        setup = "CREATE TABLE counter (id INT PRIMARY KEY, n INT NOT NULL); INSERT INTO counter VALUES (1, 0), (2, 0);"
        invariant.total.assert = "(SELECT sum(n) FROM counter) < 0"
        [request.add]
        inputs.pick = "random(1, 2)"
        script = """
        SELECT * FROM counter WHERE id = :pick;
        SLEEP uniform(0ms, 2ms);
        BEGIN;
        UPDATE counter SET n = :n + 1 WHERE id = :pick;
        IF :iteration % 5 = 0 THEN REJECT 'undone'; END IF;
        COMMIT;"""
        "#,
    );
    let result = &db.results(&folder, "run a.toml -w 6 --repeat 50 --set connections=4")[0];
    let lost = result["lost_updates"].as_u64().unwrap();
    assert!(lost > 0 && result["ok"] == 240, "{result}");
    let total = format!("total is false: (SELECT sum(n) FROM counter) is {}.", 240 - lost);
    assert_eq!(result["findings"][1]["message"], total);
}

on!(scripts_never_see_the_columns_that_count: sqlite, postgres, mysql);
fn scripts_never_see_the_columns_that_count(db: Db) {
    let folder = Folder::with(
        r#"
        setup = "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(20)); CREATE TABLE u (id INT, s VARCHAR(20));"
        params.odd = "it's a \\ ? $1 é"
        invariant.copied.assert = "(SELECT count(*) FROM (SELECT * FROM u UNION SELECT * FROM t) x WHERE s = :odd) = 1"
        request.a.script = """
        INSERT INTO t VALUES (1, :odd);
        SELECT t.* FROM t;
        UPDATE t SET s = :s WHERE id = 1;
        IF :rows <> 1 THEN REJECT 'miscounted'; END IF;
        INSERT INTO u SELECT * FROM t;"""
        "#,
    );
    let result = &db.results(&folder, "run a.toml -w 1 -s naive")[0];
    assert_eq!((&result["verdict"], &result["ok"]), (&json!("ok"), &json!(1)), "{result}");
}

on!(invariants_never_see_them_in_another_database: postgres, mysql);
fn invariants_never_see_them_in_another_database(db: Db) {
    let folder = Folder::with(
        r#"
        databases.b.setup = "CREATE TABLE c (n INT); INSERT INTO c VALUES (0), (0);"
        invariant.alike.assert = "(SELECT count(*) FROM (SELECT DISTINCT * FROM b.c) AS d) = 1"
        request.r.script = """
        USE b;
        SELECT n FROM c;
        UPDATE c SET n = :n + 1;
        SELECT * FROM c JOIN (SELECT 1 AS k) o ON 'a USING b' <> '';"""
        "#,
    );
    let result = &db.results(&folder, "run a.toml -w 1 -s naive")[0];
    assert_eq!((&result["verdict"], &result["lost_updates"]), (&json!("ok"), &json!(0)), "{result}");
}

on!(a_sequence_that_it_cannot_follow_is_refused: sqlite);
fn a_sequence_that_it_cannot_follow_is_refused(db: Db) {
    let folder = Folder::with(
        "setup = 'CREATE TABLE t (id INT GENERATED ALWAYS AS IDENTITY (START WITH 100) PRIMARY KEY)'\n\
         request.r.script = 'INSERT INTO t DEFAULT VALUES;'",
    );
    let ended = folder.racelab(&format!("run a.toml --db {}", db.url()));
    assert!(ended.code == 2 && ended.stderr.contains("start or step of the sequence"), "{}", ended.stderr);
}

on!(an_upsert_after_a_join_loses_an_update: sqlite, postgres, mysql);
fn an_upsert_after_a_join_loses_an_update(db: Db) {
    let conflict = if db == Db::Mysql { "ON DUPLICATE KEY UPDATE" } else { "ON CONFLICT (k) DO UPDATE SET" };
    let folder = Folder::with(&format!(
        r#"
        setup = """
        CREATE TABLE t (k INT PRIMARY KEY, n INT, flag BIT(1)); INSERT INTO t (k, n) VALUES (1, 0);
        CREATE TABLE u (k INT); INSERT INTO u VALUES (1);"""
        request.a.script = """
        SELECT n FROM u JOIN t ON t.k = u.k;
        SLEEP 500ms;
        INSERT INTO t (k, n) VALUES (1, 1) {conflict} n = :n + 1, flag = {};"""
        "#,
        if db == Db::Sqlite { "NULL" } else { "B'1'" }
    ));
    assert_eq!(db.results(&folder, "run a.toml -w 3 -s naive")[0]["lost_updates"], 2);
}

on!(each_probe_has_its_count_or_none: sqlite, postgres, mysql);
fn each_probe_has_its_count_or_none(db: Db) {
    let probes = PROBES.iter().filter(|probe| db != Db::Sqlite || probe.model.is_none());
    let probes = probes.filter(|probe| probe.model.is_none_or(|model| model == db.model())).collect_vec();
    let mut counted = 0;
    for probe in &probes {
        let result = &db.results(&Folder::with(&probe.scenario(db.model())), "run a.toml --speed 4")[0];
        let count = result["lost_updates"].as_u64();
        assert!(
            result["failed"] == 0 && count.is_none_or(|count| count == probe.lost),
            "{probe:?}: {result}"
        );
        counted += usize::from(count.is_some());
    }
    assert!(counted * 3 > probes.len() * 2, "only {counted} of {} were counted", probes.len());
}

on!(counting_makes_no_version_of_an_update_that_changes_nothing: mysql);
fn counting_makes_no_version_of_an_update_that_changes_nothing(db: Db) {
    let folder = Folder::with(include_str!("../../data/verdicts/db_hides_noop_update.toml"));
    let result = &db.results(&folder, "run a.toml")[0];
    assert_eq!((&result["lost_updates"], &result["violations"]), (&json!(1), &json!(["lost_update", "two"])));
}

on!(a_series_has_the_same_numbers_everywhere: sqlite, postgres, mysql);
fn a_series_has_the_same_numbers_everywhere(db: Db) {
    let folder = Folder::with(
        r#"
        setup = "CREATE TABLE t (n INT); INSERT INTO t SELECT i FROM generate_series(1, 2000 * :workers) AS i;"
        request.a.script = "INSERT INTO t SELECT n FROM generate_series(9 + :worker, 2, -3) AS s(n);"
        invariant.total.assert = "(SELECT sum(n) FROM t) = 2000 * 2001 / 2 + 10 + 7 + 4"
        "#,
    );
    assert_eq!(db.results(&folder, "run a.toml -w 1 -s naive")[0]["verdict"], "ok");
}

on!(a_count_that_cannot_be_exact_is_not_given: sqlite, postgres, mysql);
fn a_count_that_cannot_be_exact_is_not_given(db: Db) {
    let folder =
        Folder::with(&COUNTER.replace("SELECT n FROM counter WHERE", "SELECT DISTINCT n FROM counter WHERE"));
    let result = &db.results(&folder, "run a.toml -w 1 -s naive")[0];
    assert_eq!((&result["verdict"], &result["lost_updates"]), (&json!("unknown"), &Value::Null));
}

on!(a_standing_invariant_sees_the_state_between_two_commits: sqlite, postgres, mysql);
fn a_standing_invariant_sees_the_state_between_two_commits(db: Db) {
    let folder = Folder::with(
        r#"
        setup = "CREATE TABLE t (n INT); INSERT INTO t VALUES (0);"
        invariant.zero = { assert = "(SELECT n FROM t) = 0", at = "always" }
        request.a.script = "UPDATE t SET n = n + 1; UPDATE t SET n = n - 1;"
        "#,
    );
    assert_eq!(db.results(&folder, "run a.toml -w 1 -s naive")[0]["violations"], json!(["zero"]));
}

on!(a_forgotten_lock_is_stuck: postgres, mysql);
fn a_forgotten_lock_is_stuck(db: Db) {
    let lock = if db == Db::Mysql { "LOCK TABLES t WRITE" } else { "SELECT pg_advisory_lock(1)" };
    let folder = Folder::with(&format!("setup = 'CREATE TABLE t (n INT);'\nrequest.a.script = '{lock};'"));
    assert_eq!(db.results(&folder, "run a.toml -s naive")[0]["violations"], json!(["stuck"]));
    assert_eq!(db.traces(&folder), [""; 0]);
}

on!(scenarios_get_their_models_verdicts: postgres, mysql);
fn scenarios_get_their_models_verdicts(db: Db) {
    for name in ["bank_transfer", "inventory", "phantom_booking", "write_skew"] {
        let folder = shipped(&format!("{name}.toml"));
        let model = results(&folder, &format!("run a.toml --model {}", db.model()));
        assert_eq!(
            column(&db.results(&folder, "run a.toml"), "verdict"),
            column(&model, "verdict"),
            "{name}"
        );
    }
}

on!(a_sweep_runs_each_point: sqlite);
fn a_sweep_runs_each_point(db: Db) {
    let results = db.results(&Folder::with(COUNTER), "sweep a.toml -s pessimistic --vary workers=1,3");
    assert_eq!(column(&results, "ok"), json!([1, 3]));
    assert!(
        results
            .iter()
            .map(|result| &result["verdict"])
            .all_equal_value()
            .is_ok_and(|verdict| verdict == "ok")
    );
}

on!(calibrated_costs_can_be_pasted: postgres, mysql);
fn calibrated_costs_can_be_pasted(db: Db) {
    let folder = Folder::with("");
    let costs = folder.output(&format!("calibrate --db {}", db.url()));
    folder.write(
        "a.toml",
        format!("setup = 'CREATE TABLE t (n INT);'\nrequest.a.script = 'SELECT 1;'\n{costs}"),
    );
    assert!(results(&folder, "run a.toml")[0]["elapsed_s"].as_f64().unwrap() > 0.0, "{costs}");
}

on!(a_job_that_changes_no_value_comes_to_rest: sqlite, postgres, mysql);
fn a_job_that_changes_no_value_comes_to_rest(db: Db) {
    let folder = Folder::with(
        r#"
        strategies = ["naive"]
        setup = "CREATE TABLE flag (id INT PRIMARY KEY, n INT NOT NULL); INSERT INTO flag VALUES (1, 0);"
        request.look = { workers = 1, script = "SELECT n FROM flag WHERE id = 1;" }
        request.reset = { every = "100ms", script = "UPDATE flag SET n = 0 WHERE id = 1;" }
        "#,
    );
    assert_eq!(db.results(&folder, "run a.toml")[0]["verdict"], "ok");
}
