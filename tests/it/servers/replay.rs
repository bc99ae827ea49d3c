//! `replay --db`: the model against real servers, step by step.

use itertools::Itertools;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{Db, on, results, shipped};
use crate::cli::{COUNTER, Folder};

on!(every_anomalys_counterexample_is_confirmed: postgres, mysql);
fn every_anomalys_counterexample_is_confirmed(db: Db) {
    let mut confirmed = 0;
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/anomalies")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let folder = shipped(&format!("anomalies/{name}"));
        for found in results(&folder, &format!("check a.toml --isolation all --model {}", db.model())) {
            let Some(schedule) = found["schedule"].as_str() else { continue };
            let level = found["isolation"].as_str().unwrap().replace(' ', "-");
            let replayed =
                &db.results(&folder, &format!("replay a.toml --isolation {level} --schedule {schedule}"))[0];
            assert_eq!(replayed["confirmation"], "agrees", "{name} at {level}: {}", replayed["reason"]);
            assert_eq!(replayed["verdict"], "broken");
            confirmed += 1;
        }
    }
    assert!(confirmed > 0);
}

on!(waits_and_turns_are_followed: sqlite, postgres, mysql);
fn waits_and_turns_are_followed(db: Db) {
    let folder = Folder::with(COUNTER);
    let locking = if db == Db::Sqlite { "naive" } else { "pessimistic" };
    for (strategy, schedule) in
        [("queue", "add.1,add.2"), ("occ", "add.1,add.2"), (locking, "add.1,add.1,add.2,add.2")]
    {
        let replayed = &db.results(&folder, &format!("replay a.toml -s {strategy} --schedule {schedule}"))[0];
        assert_eq!(replayed["confirmation"], "agrees", "{strategy}: {}", replayed["reason"]);
    }
}

#[test]
fn a_server_that_does_otherwise_is_reported() {
    // SQLite locks at `BEGIN IMMEDIATE`, a step before the model does.
    let command = "replay a.toml -s pessimistic --schedule add.1,add.2";
    let replayed = &Db::Sqlite.results(&Folder::with(COUNTER), command)[0];
    assert_eq!(replayed["reason"], "step 2 still waits after step 2, and not in the model");
}

#[test]
fn only_the_rows_that_differ_are_named() {
    // SQLite knows the case of ASCII letters alone.
    let folder = Folder::with(
        r#"
        setup = """
        CREATE TABLE t (id INT PRIMARY KEY, name TEXT);
        INSERT INTO t SELECT i, CASE i WHEN 7 THEN 'é' ELSE 'e' END FROM generate_series(1, 100) AS i;"""
        request.a.script = "UPDATE t SET name = upper(name);"
        "#,
    );
    let replayed = &Db::Sqlite.results(&folder, "replay a.toml -s naive -w 1 --schedule a")[0];
    assert_eq!(replayed["reason"], "at the end, t holds (7, é), and (7, É) in the model");
}

#[test]
fn half_a_statement_is_not_tried() {
    let folder = Folder::with(
        "setup = 'CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (2);'\nrequest.a.script = 'UPDATE t SET n = 0;'",
    );
    assert_eq!(
        Db::Sqlite.results(&folder, "replay a.toml -s naive --schedule a.1!part")[0]["confirmation"],
        "impossible"
    );
}

on!(a_crash_after_prepare_blocks_others_and_leaves_nothing: postgres, mysql);
fn a_crash_after_prepare_blocks_others_and_leaves_nothing(db: Db) {
    let folder = Folder::with(
        r#"
        strategies = ["naive"]
        setup = "CREATE TABLE t (n INT); INSERT INTO t VALUES (0);"
        databases.other.setup = "CREATE TABLE t (n INT); INSERT INTO t VALUES (0);"
        invariant.even.assert = "(SELECT n FROM t) = (SELECT n FROM other.t) AND NOT EXISTS (SELECT 1 FROM pg_prepared_xacts)"
        request.a.script = """
        BEGIN; UPDATE t SET n = n + 1; PREPARE TRANSACTION 'x';
        USE other; BEGIN; UPDATE t SET n = n + 1; PREPARE TRANSACTION 'x'; COMMIT PREPARED 'x';
        USE main; COMMIT PREPARED 'x';"""
        "#,
    );
    assert_eq!(db.results(&folder, "run a.toml")[0]["verdict"], "ok");
    let replayed = &db.results(&folder, "replay a.toml --schedule a.1,a.1,a.1,a.1!crash")[0];
    assert_eq!((&replayed["confirmation"], &replayed["violations"][0]), (&"agrees".into(), &"stuck".into()));
    assert_eq!(db.traces(&folder), [""; 0]);
}

on!(prepared_transactions_end_as_they_are_told: postgres, mysql);
fn prepared_transactions_end_as_they_are_told(db: Db) {
    let folder = Folder::with(
        r#"
        strategies = ["naive"]
        load = { workers = 3, repeat = 6 }
        setup = "CREATE TABLE t (n INT); INSERT INTO t VALUES (0);"
        invariant.half.assert = "(SELECT n FROM t) = 3 * 3 * 11"
        request.a.script = """
        LET name = concat('it''s ', :worker);
        BEGIN; SELECT n FROM t FOR UPDATE; UPDATE t SET n = :n + 1; PREPARE TRANSACTION :name;
        SELECT gid FROM pg_prepared_xacts WHERE gid = :name;
        IF :rows <> 1 THEN REJECT 'not listed'; END IF;
        IF :iteration % 2 = 0 THEN COMMIT PREPARED :name; ELSE ROLLBACK PREPARED :name; END IF;
        TRY COMMIT PREPARED :name; REJECT 'ended twice'; CATCH undefined_object THEN BEGIN; END TRY;
        UPDATE t SET n = n + 10;
        IF :iteration % 2 = 0 THEN COMMIT; ELSE ROLLBACK; END IF;"""
        "#,
    );
    let model = results(&folder, &format!("run a.toml --model {}", db.model()));
    for result in [&model[0], &db.results(&folder, "run a.toml")[0]] {
        assert_eq!((&result["verdict"], &result["ok"]), (&"ok".into(), &18.into()), "{result}");
    }
}

on!(the_setup_and_the_script_share_a_clock: postgres, mysql);
fn the_setup_and_the_script_share_a_clock(db: Db) {
    let on_update = if db == Db::Mysql { "ON UPDATE CURRENT_TIMESTAMP" } else { "" };
    let folder = Folder::with(&format!(
        r#"
        setup = """
        CREATE TABLE job (id INT PRIMARY KEY, seen TIMESTAMP DEFAULT CURRENT_TIMESTAMP {on_update});
        INSERT INTO job (id) VALUES (1); INSERT INTO job VALUES (2, now());"""
        request.a.script = """
        SELECT id FROM job WHERE seen < now() - INTERVAL '1' HOUR;
        SLEEP 2h;
        UPDATE job SET id = 3 WHERE id = 2;
        SELECT id FROM job WHERE seen < now() - INTERVAL '1' HOUR;"""
        "#
    ));
    let replayed = &db.results(&folder, "replay a.toml -w 1 -s naive")[0];
    assert_eq!(replayed["confirmation"], "agrees", "{}", replayed["reason"]);
    assert_eq!(replayed["steps"][0]["rows"], serde_json::json!([]));
}

on!(values_of_every_type_go_both_ways: postgres);
fn values_of_every_type_go_both_ways(db: Db) {
    let folder = Folder::with(
        r#"
        setup = '''
        CREATE TYPE mood AS ENUM ('low', 'high');
        CREATE TABLE t (m mood, j JSONB, r TSRANGE, i INTERVAL, u UUID, b BIT(3), a INT[], c CHAR(3),
          x NUMERIC(6, 2), d DATE, y BYTEA, f REAL, s TIMESTAMPTZ);
        INSERT INTO t VALUES ('high', '{"x": [1, 2]}', '[2020-01-01,2020-02-01)', '1 mon 2 hours',
          'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', B'101', '{1,NULL}', 'a', 1.5, '2020-03-04', '\x01ff', 0.1,
          '1999-12-31 23:59:59.5');'''
        request.a.script = """
        SELECT * FROM t;
        INSERT INTO t SELECT :m::mood, :j, :r::tsrange, :i, :u, :b, :a, concat(:c), :x, :d, :y, :f, :s WHERE :c IS NOT NULL;"""
        "#,
    );
    let replayed = &db.results(&folder, "replay a.toml -w 1 -s naive")[0];
    assert_eq!(replayed["confirmation"], "agrees", "{}", replayed["reason"]);
    assert_eq!(replayed["final"]["t"][0], replayed["final"]["t"][1]);
}

/// `?` is a key that may or may not exist.
const STATEMENTS: [&str; 11] = [
    "SELECT id, n FROM t",
    "SELECT sum(n) AS total FROM t WHERE id >= ?",
    "SELECT n FROM t WHERE id = ?",
    "SELECT n FROM t WHERE id = ? FOR UPDATE",
    "SELECT n FROM t WHERE id = ? FOR SHARE",
    "UPDATE t SET n = n + 1 WHERE id = ?",
    "UPDATE t SET n = 7 WHERE id = ?",
    "UPDATE t SET n = n + 10 WHERE n = 0",
    "INSERT INTO t VALUES (?, 5)",
    "DELETE FROM t WHERE id = ?",
    "ROLLBACK",
];

on!(random_scripts_and_schedules_agree: postgres, mysql);
fn random_scripts_and_schedules_agree(db: Db) {
    let is_mariadb = db.ask(&Folder::with(""), "SELECT version()")[0].contains("MariaDB");
    let cases = std::env::var("RACELAB_TEST_CASES").map_or(60, |count| count.parse().unwrap());
    let mut differences = Vec::new();
    for seed in 0..cases {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut below = |count: usize| random.random_range(0..count);
        let level = ["read committed", "repeatable read", "serializable"][below(3)];
        let [a, b] = [(); 2].map(|()| {
            let mut statement =
                || STATEMENTS[below(STATEMENTS.len())].replace('?', &(1 + below(3)).to_string());
            format!("BEGIN; {}; {}; {}; COMMIT;", statement(), statement(), statement())
        });
        let text = format!(
            "setup = 'CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0), (2, 0);'\n\
             load.workers = 1\ndatabase = {{ model = '{}', isolation = '{level}' }}\n\
             request.a.script = '{a}'\nrequest.b.script = '{b}'",
            db.model()
        );
        let folder = Folder::with(&text);
        let replay = |entries: &[&str]| format!("replay a.toml -s naive --schedule {}", entries.join(","));
        let mut entries = Vec::new();
        for _ in 0..12 {
            entries.push(["a", "b"][below(2)]);
            if folder.racelab(&replay(&entries)).code > 1 {
                entries.pop();
            }
        }
        let replayed = &db.results(&folder, &replay(&entries))[0];
        let reason = replayed["reason"].as_str().unwrap_or_default();
        // With a writer waiting behind its share lock, a holder may take the write lock on MySQL 8.4.
        // MariaDB calls that a deadlock.
        let shares = text.contains("FOR SHARE") || level == "serializable";
        let is_known = is_mariadb && shares && reason.contains("ends with deadlock_detected at");
        if replayed["confirmation"] != "agrees" && !is_known {
            differences.push(format!("{text}\n{}\n{reason}", replay(&entries)));
        }
    }
    assert!(differences.is_empty(), "{}", differences.iter().join("\n\n"));
}

on!(an_error_outside_sql_closes_the_connection: postgres);
fn an_error_outside_sql_closes_the_connection(db: Db) {
    let folder = Folder::with(
        r#"
        strategies = ["naive"]
        allow = ["division_by_zero"]
        load.workers = 1
        request.first.script = "SELECT pg_advisory_lock(1); LET x = 1 / (:rows - 1);"
        request.second.script = "SELECT pg_try_advisory_xact_lock(1) AS got; RETURN :got;"
        "#,
    );
    let replayed = &db.results(&folder, "replay a.toml --schedule first,second")[0];
    assert_eq!(replayed["confirmation"], "agrees", "{}", replayed["reason"]);
    assert_eq!(replayed["steps"][1]["rows"], serde_json::json!([[true]]));
}

on!(batches_timeouts_and_lost_answers_are_followed: postgres, mysql);
fn batches_timeouts_and_lost_answers_are_followed(db: Db) {
    let folder = Folder::with(&format!(
        "strategy.batched = {{ base = 'queue', batch = 2 }}\n\
         strategy.impatient = {{ base = 'pessimistic', lock_timeout = '1h' }}\n{COUNTER}"
    ));
    for (strategy, schedule) in [
        ("batched", "add.1,add.2"),
        ("impatient", "add.1,add.1,add.2,add.2,add.2!timeout"),
        ("naive", "add.1,add.1,add.1!unreachable_after,add.2!unreachable"),
    ] {
        let replayed = &db.results(&folder, &format!("replay a.toml -s {strategy} --schedule {schedule}"))[0];
        assert_eq!(replayed["confirmation"], "agrees", "{strategy}: {}", replayed["reason"]);
    }
}

on!(the_date_is_the_models: sqlite, postgres, mysql);
fn the_date_is_the_models(db: Db) {
    let folder = Folder::with("request.a.script = \"SELECT current_date > '2029-12-31' AS is_late;\"");
    assert_eq!(db.results(&folder, "replay a.toml -s naive -w 1")[0]["confirmation"], "agrees");
}

on!(a_late_purge_is_brought_about: mysql);
fn a_late_purge_is_brought_about(db: Db) {
    let folder = Folder::with(include_str!("../../data/verdicts/purge_lag_gap_locks.toml"));
    let found = &results(&folder, "check a.toml")[0];
    let replayed =
        &db.results(&folder, &format!("replay a.toml --schedule {}", found["schedule"].as_str().unwrap()))[0];
    assert_eq!(replayed["confirmation"], "agrees", "{}", replayed["reason"]);
}
