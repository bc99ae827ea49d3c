//! What nothing observes adds no states to a search, and what something does observe is still searched.

use serde_json::{Value, json};

use crate::cli::Folder;

const TABLES: &str = "CREATE TABLE account (id INT PRIMARY KEY, name TEXT, n INT); INSERT INTO account VALUES (1, 'a', 0), (2, 'b', 0);
    CREATE TABLE rate (id INT PRIMARY KEY, v INT); INSERT INTO rate VALUES (1, 1);
    CREATE TABLE audit (id SERIAL PRIMARY KEY, who INT REFERENCES account, at TIMESTAMP DEFAULT now());
    CREATE TABLE token (id UUID PRIMARY KEY DEFAULT gen_random_uuid(), n INT);";

/// Three workers add one to an account, and do something else `between` their read and their write.
fn check(strategy: &str, between: &str, invariant: &str) -> Value {
    let scenario = format!(
        "setup = '''{TABLES}'''\ninvariant.holds.assert = \"{invariant}\"\n\
         request.a.script = '''SELECT n FROM account WHERE id = 1; {between} UPDATE account SET n = :n + 1 WHERE id = 1;'''"
    );
    let ended =
        Folder::with(&scenario).racelab(&format!("check a.toml -s {strategy} -w 3 --repeat 1 --format json"));
    serde_json::from_str::<Value>(&ended.stdout).expect(&ended.stderr)["results"][0].clone()
}

#[test]
fn steps_that_nothing_can_conflict_with_add_no_states() {
    let counted = "(SELECT sum(n) FROM account) = 3";
    for between in [
        "SELECT v FROM rate WHERE id = 1; IF :v = 0 THEN REJECT 'closed'; END IF;",
        "SELECT name FROM account WHERE id = 1; IF :name = '' THEN REJECT 'nameless'; END IF;",
        "INSERT INTO audit (who) VALUES (1); SLEEP 1s; SELECT id, at FROM audit;",
        "INSERT INTO token (n) VALUES (1); INSERT INTO token (n) VALUES (2);",
    ] {
        let (once, often) = (check("occ", between, counted), check("occ", &between.repeat(8), counted));
        assert_eq!((&often["verdict"], &often["states"]), (&json!("safe"), &once["states"]), "{between}");
    }
}

#[test]
fn at_serializable_a_longer_run_of_idle_reads_adds_no_states() {
    let [short, long] = [2, 16].map(|reads| {
        let between = "SELECT v FROM rate WHERE id = 1;".repeat(reads);
        check("serializable", &between, "(SELECT sum(n) FROM account) = 3")
    });
    assert_eq!((&long["verdict"], &long["states"]), (&json!("safe"), &short["states"]));
}

/// A retry uses up an id, so the three that are committed need not be 1, 2 and 3.
#[test]
fn ids_that_an_invariant_reads_are_told_apart() {
    let (insert, no_gaps) = ("INSERT INTO audit (who) VALUES (2);", "(SELECT max(id) FROM audit) = 3");
    assert_eq!(check("occ", insert, no_gaps)["violations"], json!(["holds"]));
    assert_eq!(check("pessimistic", insert, no_gaps)["verdict"], "safe");
}

/// The two kinds lock the accounts in opposite orders. A vote has a key of its own, so its table is no log.
#[test]
fn only_a_retry_that_uses_up_a_seen_id_needs_a_limit() {
    let is_limited = |before: &str, after: &str| {
        let script = |first, second| {
            format!(
                "'BEGIN; {before} SELECT 1 FROM account WHERE id = {first} FOR UPDATE; \
                 SELECT 1 FROM account WHERE id = {second} FOR UPDATE; {after} COMMIT;'"
            )
        };
        let scenario = format!(
            "setup = '''{TABLES} CREATE TABLE vote (id SERIAL PRIMARY KEY, who INT UNIQUE)'''\n\
             invariant.holds.assert = '(SELECT coalesce(min(id), 1) FROM audit) > 0'\n\
             strategy.naive.retry_on = ['deadlock_detected']\nrequest.a.script = {}\nrequest.b.script = {}",
            script(1, 2),
            script(2, 1)
        );
        let result = &Folder::with(&scenario).json("check a.toml -s naive -w 1 --repeat 3")["results"][0];
        result["scope"].as_str().unwrap().contains("deadlocks")
    };
    let audit = "INSERT INTO audit (who) VALUES (NULL);";
    assert!(is_limited(audit, ""));
    assert!(!is_limited("", audit));
    assert!(!is_limited("INSERT INTO vote (who) VALUES (NULL);", ""));
}

/// Every request waits for the account, so the holder's deletion and search must not send the others into its queue.
#[test]
fn requests_behind_one_lock_cost_no_more_for_what_they_do_under_it() {
    let states = |work: &str| {
        let scenario = format!(
            "setup = '''{TABLES} CREATE TABLE note (id INT PRIMARY KEY, who INT REFERENCES account)'''\n\
             request.a.script = 'BEGIN; SELECT :worker FROM account WHERE id = 1 FOR UPDATE; {work} COMMIT;'"
        );
        Folder::with(&scenario).json("check a.toml -s naive -w 5 --repeat 1")["results"][0]["states"]
            .as_u64()
            .unwrap()
    };
    // Any of the 32 sets of workers may be done, and any other may hold the lock and be at one of three steps.
    for work in ["DELETE FROM note WHERE id = 1;", "SELECT 1 FROM account WHERE n = 0 FOR UPDATE;"] {
        assert!(states(work) <= 32 + 5 * 16 * 3, "{work}");
    }
}

#[test]
fn a_search_stops_at_its_memory_limit() {
    let scenario = format!(
        "setup = '''{TABLES}'''\nrequest.a.script = 'UPDATE account SET n = n * 9 + :worker WHERE id = 1'"
    );
    let ended = Folder::with(&scenario).racelab("check a.toml -s naive -w 8 --max-memory 1");
    assert!(ended.code == 3 && ended.stdout.contains("--max-memory"), "{}", ended.stdout);
}

#[test]
fn a_foreign_key_that_no_statement_checks_adds_no_states() {
    let states = |table: &str| {
        let scenario = format!(
            "setup = 'CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0); {table}'\n\
             request.a.script = 'SELECT n FROM t WHERE id = 1; UPDATE t SET n = :n + 1 WHERE id = 1;'"
        );
        Folder::with(&scenario).json("check a.toml -s occ")["results"][0]["states"].clone()
    };
    assert_eq!(states("CREATE TABLE unused (t INT REFERENCES t)"), states(""));
}
