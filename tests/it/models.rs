//! What the models decide, what they leave to `check`, and what they refuse.

use serde_json::{Value, json};

use crate::cli::Folder;

/// The first lines of each file say how its verdict was confirmed on a server.
#[test]
fn handlers_get_the_verdicts_of_real_servers() {
    let ended = Folder::with("").racelab(&format!("test {}/tests/data/verdicts", env!("CARGO_MANIFEST_DIR")));
    assert_eq!(ended.code, 0, "{}{}", ended.stdout, ended.stderr);
}

fn lone_worker(setup: &str, script: &str) -> Folder {
    Folder::with(&format!(
        "strategies = ['naive']\nload.workers = 1\nsetup = '''{setup}'''\nrequest.a.script = '''{script}'''"
    ))
}

/// What `check` refuses, if it does.
fn refusal(setup: &str, script: &str) -> Option<String> {
    let ended = lone_worker(setup, script).racelab("check a.toml");
    assert!(ended.code == 0 || ended.stderr.contains("--db"), "{}{}", ended.stdout, ended.stderr);
    (ended.code != 0).then_some(ended.stderr)
}

#[test]
fn json_keeps_every_digit_of_a_decimal() {
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, amount NUMERIC(20, 2), data JSONB);
                 INSERT INTO t VALUES (1, 12345678901234567.89, '[0.10, 1234567890123456789012]'), (2, 1.5, NULL);";
    let report = lone_worker(setup, "SELECT 1;").json("replay a.toml --schedule a");
    assert_eq!(
        report["results"][0]["final"]["t"].to_string(),
        "[[1,12345678901234567.89,[0.10,1234567890123456789012]],[2,1.50,null]]"
    );
}

#[test]
fn an_index_that_is_no_b_tree_is_refused_only_where_a_serializable_search_reaches_it() {
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, site INT, n INT); INSERT INTO t VALUES (1, 7, 0);
                 CREATE INDEX sites ON t USING hash (site);";
    let at = |level, condition| {
        refusal(setup, &format!("BEGIN ISOLATION LEVEL {level}; SELECT n FROM t WHERE {condition}; COMMIT;"))
    };
    assert!(at("SERIALIZABLE", "site = 7").is_some_and(|error| error.contains("`sites`")));
    assert_eq!(at("SERIALIZABLE", "id = 1 AND site = 7"), None);
    assert_eq!(at("SERIALIZABLE", "n = 7"), None);
    assert_eq!(at("REPEATABLE READ", "site = 7"), None);
}

#[test]
fn an_index_of_another_kind_is_refused_only_where_a_search_tests_its_key() {
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, name TEXT, code TEXT, data JSONB, span INT4RANGE, is_gone BOOL);
                 CREATE INDEX by_data ON t USING gin (data jsonb_path_ops) WHERE NOT is_gone;
                 CREATE INDEX by_name ON t USING gist (lower(name) gist_trgm_ops, to_tsvector('simple', name));
                 CREATE INDEX by_span ON t USING spgist (span);
                 CREATE INDEX ON t USING gin (code gin_trgm_ops); CREATE INDEX ON t (code);";
    let refused = |condition| {
        refusal(
            setup,
            &format!("BEGIN ISOLATION LEVEL SERIALIZABLE; DELETE FROM t WHERE {condition}; COMMIT;"),
        )
    };
    for (condition, index) in
        [("data @> '[1]'", "by_data"), ("lower(name) LIKE '%a%'", "by_name"), ("span @> 1", "by_span")]
    {
        assert!(refused(condition).is_some_and(|error| error.contains(index)), "{condition}");
    }
    assert_eq!(refused("data ->> 'kind' = 'a' AND name = 'a' AND NOT is_gone"), None);
    assert_eq!(refused("code = 'a'"), None);
}

/// PostgreSQL 15 and MySQL 8.4 take and refuse the same setups.
#[test]
fn a_foreign_key_that_the_setup_adds_must_hold_for_its_rows() {
    let add = "ALTER TABLE child ADD CONSTRAINT owner FOREIGN KEY (parent_id) REFERENCES parent (id)";
    let validate = "ALTER TABLE child VALIDATE CONSTRAINT owner";
    for (model, parent, change, is_taken) in [
        ("postgres", "1", add.to_owned(), true),
        ("postgres", "NULL", add.to_owned(), true),
        ("postgres", "2", add.to_owned(), false),
        ("postgres", "2", format!("{add}; INSERT INTO parent VALUES (2)"), false),
        ("postgres", "2", format!("{add} NOT VALID"), true),
        ("postgres", "2", format!("{add} NOT VALID; {validate}"), false),
        ("postgres", "2", format!("{add} NOT VALID; INSERT INTO parent VALUES (2); {validate}"), true),
        ("postgres", "1", "ALTER TABLE child ADD other INT DEFAULT 2 REFERENCES parent".to_owned(), false),
        ("mysql", "2", add.to_owned(), false),
        ("mysql", "2", format!("SET foreign_key_checks = 0; {add}"), true),
    ] {
        let setup = format!(
            "CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE child (id INT PRIMARY KEY, parent_id INT);
             INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1, {parent}); {change};"
        );
        let ended = lone_worker(&setup, "SELECT 1;").racelab(&format!("check a.toml --model {model}"));
        assert_eq!(ended.code == 0, is_taken, "{change}: {}", ended.stderr);
        assert_eq!(ended.stderr.contains("`parent` has no row (2)"), !is_taken, "{change}: {}", ended.stderr);
    }
}

#[test]
fn a_languages_own_order_is_refused_only_where_a_script_depends_on_it() {
    let setup =
        r#"CREATE TABLE t (name TEXT COLLATE "sv-SE-x-icu" PRIMARY KEY); INSERT INTO t VALUES ('å');"#;
    for query in ["name FROM t ORDER BY name", "max(name) AS last FROM t", "name FROM t WHERE name < 'z'"] {
        assert!(refusal(setup, &format!("SELECT {query};")).is_some_and(|error| error.contains("collation")));
    }
    assert_eq!(refusal(setup, "DELETE FROM t WHERE name = 'å';"), None);
    assert_eq!(refusal(setup, r#"SELECT name FROM t ORDER BY name COLLATE "C";"#), None);
}

fn verdict_file(name: &str) -> Folder {
    let path = format!("{}/tests/data/verdicts/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    Folder::with(&std::fs::read_to_string(path).unwrap())
}

fn result(folder: &Folder, arguments: &str) -> Value {
    let ended = folder.racelab(&format!("{arguments} --format json"));
    let report: Value = serde_json::from_str(&ended.stdout).expect(&ended.stderr);
    report["results"][0].clone()
}

#[test]
fn a_schedule_says_that_the_purge_is_late() {
    let folder = verdict_file("purge_lag_gap_locks");
    let found = result(&folder, "check a.toml");
    let schedule = found["schedule"].as_str().unwrap();
    let violations = |schedule: &str| {
        result(&folder, &format!("replay a.toml --schedule {schedule}"))["violations"].clone()
    };
    assert_eq!(violations(schedule), json!(["deadlock_detected"]));
    assert_eq!(violations(&schedule.replace("!late_purge", "")), json!([]));
}

#[test]
fn a_schedule_names_the_woken_statement_that_goes_on_first() {
    let folder = Folder::with(
        "strategies = ['naive']\nload.workers = 1\nsetup = 'CREATE TABLE t (id INT PRIMARY KEY, n INT)'
         request.a.script = 'BEGIN; INSERT INTO t VALUES (1, 1); ROLLBACK;'
         request.b.script = 'INSERT INTO t VALUES (1, 2) ON CONFLICT DO NOTHING;'
         request.c.script = 'INSERT INTO t VALUES (1, 3) ON CONFLICT DO NOTHING;'",
    );
    for (schedule, winner) in [("a,a,b,c,a", 2), ("a,a,b,c,a,c!first", 3)] {
        let replayed = result(&folder, &format!("replay a.toml --schedule {schedule}"));
        assert_eq!(
            (&replayed["final"]["t"], &replayed["schedule"]),
            (&json!([[1, winner]]), &json!(schedule))
        );
    }
    assert!(folder.racelab("replay a.toml --schedule a,a,c!first").stderr.contains("does not wake it"));
}

/// Twenty workers hold a row for 3 s each, so the last three would wait for 51, 54 and 57 s.
#[test]
fn mysql_ends_a_wait_for_a_row_after_fifty_seconds_unless_told_not_to() {
    let folder = verdict_file("mysql_default_lock_timeout");
    assert_eq!(result(&folder, "run a.toml")["ok"], 17);
    assert_eq!(result(&folder, "run a.toml --model postgres")["ok"], 20);
    assert_eq!(result(&folder, "run a.toml --set strategy.naive.lock_timeout=0s")["ok"], 20);
    assert_eq!(result(&folder, "check a.toml -w 3")["verdict"], "safe");
}
