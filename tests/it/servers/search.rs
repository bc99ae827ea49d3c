//! `check --db`: the stateless search.

use itertools::Itertools;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{Db, data, on, results, shipped};
use crate::cli::Folder;

/// Checks a file's strategies against its `[expect]` tables, and replays each counterexample.
fn meets_its_expectations(db: Db, name: &str) {
    let folder = Folder::with(&data(name));
    let tested = folder.racelab(&format!("test a.toml --db {}", db.url()));
    assert_eq!(tested.code, 0, "{name}: {}{}", tested.stdout, tested.stderr);
    let found = &db.results(&folder, "check a.toml -s naive")[0];
    let command = format!("replay a.toml -s naive --schedule {}", found["schedule"].as_str().unwrap());
    assert_eq!(db.results(&folder, &command)[0]["violations"], found["violations"], "{name}");
    assert_eq!(db.traces(&folder), [""; 0]);
}

on!(triggers_and_migrations_are_searched: postgres);
fn triggers_and_migrations_are_searched(db: Db) {
    for name in ["trigger_in_one_statement.toml", "history_trigger.toml", "migration_lock_order.toml"] {
        meets_its_expectations(db, name);
    }
}

#[test]
fn sqlite_is_searched_under_its_own_rules() {
    meets_its_expectations(Db::Sqlite, "sqlite_deferred_upgrade.toml");
}

on!(what_the_model_leaves_out_does_not_refute_its_lost_update: postgres);
fn what_the_model_leaves_out_does_not_refute_its_lost_update(db: Db) {
    let folder = Folder::with(
        r#"
        setup = """
        CREATE DOMAIN whole AS INT;
        CREATE TABLE t (id INT PRIMARY KEY, n INT, size whole); INSERT INTO t VALUES (1, 0, 1.4);"""
        request.a.script = "SELECT * FROM t WHERE id = 1; UPDATE t SET n = :n + 1 WHERE id = 1;"
        invariant.blind.assert = "(SELECT n FROM t) > 0"
        "#,
    );
    assert_eq!(db.results(&folder, "check a.toml -s naive")[0]["violations"], json!(["lost_update"]));
}

#[test]
fn a_lost_update_is_not_dismissed_for_another_difference() {
    // SQLite knows the case of ASCII letters alone.
    let folder = Folder::with(
        r#"
        setup = "CREATE TABLE t (id INT PRIMARY KEY, n INT, name TEXT); INSERT INTO t VALUES (1, 0, 'é');"
        request.a.script = "SELECT n FROM t WHERE id = 1; UPDATE t SET n = :n + 1, name = upper(name) WHERE id = 1;"
        invariant.blind.assert = "(SELECT n FROM t) > 0"
        "#,
    );
    let code = |strategy| folder.racelab(&format!("check a.toml -w 2 -s {strategy} --db sqlite:")).code;
    assert_eq!(["naive", "queue"].map(code), [3, 0]);
}

on!(a_table_that_is_closed_to_the_run_is_no_obstacle: postgres);
fn a_table_that_is_closed_to_the_run_is_no_obstacle(db: Db) {
    // So are the tables that an extension makes for itself.
    let folder = Folder::with(
        r#"
        setup = """
        CREATE TABLE t (n INT); CREATE TABLE closed (n INT); INSERT INTO t VALUES (0);
        DO $$ BEGIN REVOKE ALL ON closed FROM current_user; END $$;"""
        request.a.script = "UPDATE t SET n = n + 1;"
        "#,
    );
    assert_eq!(db.results(&folder, "check a.toml -s naive -w 2")[0]["verdict"], "safe");
}

on!(the_verdicts_are_the_models: postgres, mysql);
fn the_verdicts_are_the_models(db: Db) {
    let folder = shipped("double_submit.toml");
    let verdicts = |results: Vec<Value>| results.iter().map(|result| result["verdict"].clone()).collect_vec();
    let on_model = results(&folder, &format!("check a.toml --model {}", db.model()));
    assert_eq!(verdicts(db.results(&folder, "check a.toml")), verdicts(on_model));
}

on!(retries_that_can_deadlock_again_are_followed_to_a_bound: postgres);
fn retries_that_can_deadlock_again_are_followed_to_a_bound(db: Db) {
    let checked =
        &db.results(&shipped("bank_transfer.toml"), "check a.toml -s share_lock --max-states 3000")[0];
    assert_eq!(checked["verdict"], "safe");
    assert!(checked["scope"].as_str().unwrap().ends_with("after a second deadlock"), "{checked}");
}

/// A function that only a server has, so that the model has no part in the verdict.
fn only_on_a_server(db: Db) -> &'static str {
    if db == Db::Mysql { "SELECT connection_id() AS own;" } else { "SELECT pg_backend_pid() AS own;" }
}

on!(a_lost_update_is_found_beside_an_invariant_that_is_blind_to_it: postgres, mysql);
fn a_lost_update_is_found_beside_an_invariant_that_is_blind_to_it(db: Db) {
    let check = |value: &str, allow: &str| {
        let folder = Folder::with(&format!(
            r#"
            strategies = ["naive"]
            allow = [{allow}]
            load.workers = 2
            setup = """
            CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0); CREATE TABLE seen (n INT);"""
            request.a.script = """
            {} SELECT n FROM t WHERE id = 1; INSERT INTO seen VALUES (:n); LET one = 1;
            UPDATE t SET n = {value} WHERE id = 1;"""
            invariant.counts.assert = "(SELECT n FROM t) > 0"
            "#,
            only_on_a_server(db)
        ));
        let found = &db.results(&folder, "check a.toml")[0];
        (found["verdict"].clone(), found["anomaly"].clone())
    };
    assert_eq!(check(":n + :one", ""), (json!("broken"), json!("lost update")));
    assert_eq!(check(":n + :one", "'lost_update'").0, "safe");
    // Both may see 0, as in no serial order. But nothing is overwritten, so that is left to the invariants.
    assert_eq!(check("n + :one", "").0, "safe");
}

on!(made_values_raise_no_alarm_and_a_double_payment_does: postgres, mysql);
fn made_values_raise_no_alarm_and_a_double_payment_does(db: Db) {
    let (key, token) =
        if db == Db::Mysql { ("INT AUTO_INCREMENT", "uuid()") } else { ("SERIAL", "gen_random_uuid()") };
    let verdict = |lock: &str| {
        let folder = Folder::with(&format!(
            r#"
            strategies = ["naive"]
            load.workers = 2
            setup = """
            CREATE TABLE coupon (id INT PRIMARY KEY, used BOOL NOT NULL); INSERT INTO coupon VALUES (1, false);
            CREATE TABLE visit (id {key} PRIMARY KEY, token CHAR(36), at TIMESTAMP, paid BOOL);"""
            request.redeem.script = """
            {} BEGIN; INSERT INTO visit (token, at, paid) VALUES ({token}, now(), false);
            SELECT used FROM coupon WHERE id = 1 {lock};
            IF NOT :used THEN UPDATE coupon SET used = true WHERE id = 1; INSERT INTO visit (paid) VALUES (true); END IF;
            COMMIT;""""#,
            only_on_a_server(db)
        ));
        db.results(&folder, "check a.toml")[0]["violations"].clone()
    };
    assert_eq!([verdict("FOR UPDATE"), verdict("")], [json!([]), json!(["not_serializable"])]);
}

on!(transfers_that_queue_for_one_row_take_one_order_for_each_sequence: postgres, mysql);
fn transfers_that_queue_for_one_row_take_one_order_for_each_sequence(db: Db) {
    let folder = Folder::with(&format!(
        r#"
        strategies = ["naive"]
        setup = "CREATE TABLE wallet (id INT PRIMARY KEY, n INT); INSERT INTO wallet VALUES (1, 5), (2, 5), (3, 5), (9, 0);"
        invariant.paid.assert = "(SELECT n FROM wallet WHERE id = 9) = 3"
        request.pay.script = """
        {} BEGIN; SELECT n AS mine FROM wallet WHERE id = :worker FOR UPDATE; SELECT n FROM wallet WHERE id = 9 FOR UPDATE;
        UPDATE wallet SET n = :mine - 1 WHERE id = :worker; UPDATE wallet SET n = :n + 1 WHERE id = 9; COMMIT;""""#,
        only_on_a_server(db)
    ));
    let checked = &db.results(&folder, "check a.toml -w 3 --repeat 1")[0];
    assert_eq!((&checked["verdict"], &checked["orders"]), (&json!("safe"), &json!(3 * 2)));
    let cut_short = folder.racelab(&format!("check a.toml -w 3 --repeat 1 --max-states 2 --db {}", db.url()));
    assert!(cut_short.code == 3 && cut_short.stdout.contains("unknown"), "{}", cut_short.stdout);
}

on!(a_guard_that_turns_after_many_requests_is_judged: postgres, mysql);
fn a_guard_that_turns_after_many_requests_is_judged(db: Db) {
    let verdict = |spend: &str| {
        let folder = Folder::with(&format!(
            "strategies = ['naive']
            setup = 'CREATE TABLE card (id INT PRIMARY KEY, rides INT); INSERT INTO card VALUES (1, 7);'
            request.ride.script = '''{} {spend}'''",
            only_on_a_server(db)
        ));
        db.results(&folder, "check a.toml")[0]["verdict"].clone()
    };
    let spend = "UPDATE card SET rides = rides - 1 WHERE id = 1";
    assert_eq!(verdict(&format!("{spend} AND rides > 0; IF :rows = 0 THEN REJECT 'spent'; END IF;")), "safe");
    let checked_first =
        format!("SELECT rides FROM card; IF :rides = 0 THEN REJECT 'spent'; END IF; {spend};");
    assert_eq!(verdict(&checked_first), "broken");
}

on!(a_version_in_whole_seconds_is_tried_when_it_is_fresh: postgres, mysql);
fn a_version_in_whole_seconds_is_tried_when_it_is_fresh(db: Db) {
    let verdict = |next_version: &str| {
        let folder = Folder::with(&format!(
            r#"
            strategies = ["naive"]
            load.workers = 2
            setup = "CREATE TABLE page (id INT PRIMARY KEY, edits INT, version BIGINT); INSERT INTO page VALUES (1, 0, 0);"
            invariant.kept.assert = "(SELECT edits FROM page) = (SELECT count(*) FROM lab.requests WHERE outcome = 'ok')"
            request.edit.script = """
            {} SELECT edits, version FROM page WHERE id = 1;
            UPDATE page SET edits = :edits + 1, version = {next_version} WHERE id = 1 AND version = :version;
            IF :rows = 0 THEN REJECT 'stale'; END IF;""""#,
            only_on_a_server(db)
        ));
        db.results(&folder, "check a.toml")[0]["verdict"].clone()
    };
    // Whole days stand in for whole seconds, so that the verdict does not depend on the machine's speed.
    let seconds = if db == Db::Mysql { "unix_timestamp()" } else { "extract(epoch FROM now())" };
    assert_eq!([verdict(&format!("floor({seconds} / 86400)")), verdict("version + 1")], ["broken", "safe"]);
}

on!(retries_and_faults_without_transactions_take_few_orders: postgres);
fn retries_and_faults_without_transactions_take_few_orders(db: Db) {
    for (name, strategy) in [("auction.toml", "occ"), ("services/paxos.toml", "paxos")] {
        let checked = &db.results(&shipped(name), &format!("check a.toml -s {strategy} --max-states 500"))[0];
        assert_eq!(checked["verdict"], "safe", "{name}");
    }
}

on!(a_table_lock_is_tried_while_a_reader_is_still_open: postgres);
fn a_table_lock_is_tried_while_a_reader_is_still_open(db: Db) {
    for read in ["SELECT n FROM item", "UPDATE item SET n = 2 WHERE n = 5"] {
        let folder = Folder::with(&format!(
            "strategies = ['naive']
            setup = 'CREATE TABLE item (n INT); INSERT INTO item VALUES (1);'
            invariant.served.assert = 'pg_backend_pid() > 0'
            request.read.script = 'BEGIN; {read}; COMMIT;'
            request.lock.script = 'BEGIN; LOCK TABLE item NOWAIT; COMMIT;'"
        ));
        assert_eq!(db.results(&folder, "check a.toml -w 1 --repeat 1")[0]["verdict"], "broken", "{read}");
    }
}

on!(a_commit_is_a_step_of_its_own_wherever_that_shows: postgres, mysql);
fn a_commit_is_a_step_of_its_own_wherever_that_shows(db: Db) {
    let verdict = |level: &str, other: &str| {
        let folder = Folder::with(&format!(
            "strategies = ['naive']
            database.isolation = '{level}'
            setup = 'CREATE TABLE item (id INT PRIMARY KEY, n INT); INSERT INTO item VALUES (1, 1);'
            invariant.kept.assert = '(SELECT n FROM item) > 1'
            request.a.script = 'UPDATE item SET n = n + 1 WHERE id = 1;'
            request.b.script = '{} SELECT n FROM item; {other}'",
            only_on_a_server(db)
        ));
        db.results(&folder, "check a.toml -w 1 --repeat 1")[0]["verdict"].clone()
    };
    let write = "UPDATE item SET n = n + 1 WHERE id = 1;";
    assert_eq!(verdict("read committed", write), "safe");
    assert_eq!(verdict("repeatable read", write), if db == Db::Postgres { "broken" } else { "safe" });
    // The first order does not come to this lock.
    let probe = "IF :n = 1 THEN SELECT n FROM item WHERE id = 1 FOR UPDATE NOWAIT; END IF;";
    assert_eq!(verdict("read committed", probe), "broken");
}

on!(workers_begin_in_any_order_if_their_numbers_show: postgres);
fn workers_begin_in_any_order_if_their_numbers_show(db: Db) {
    for (value, first) in [
        (":worker", "SELECT who FROM turn ORDER BY id LIMIT 1"),
        ("0", "SELECT worker FROM lab.requests WHERE value = '1'"),
    ] {
        let folder = Folder::with(&format!(
            r#"
            strategies = ["naive"]
            setup = "CREATE TABLE turn (id SERIAL, who INT);"
            invariant.in_order.assert = "({first}) = 1"
            request.take.script = "INSERT INTO turn (who) VALUES ({value}) RETURNING id, pg_backend_pid(); RETURN :id;""#
        ));
        assert_eq!(
            db.results(&folder, "check a.toml -w 2 --repeat 1")[0]["violations"],
            json!(["in_order"]),
            "{first}"
        );
    }
}

/// `?` is a key that may or may not exist.
const STATEMENTS: [&str; 14] = [
    "SELECT n FROM item WHERE id = ?;",
    "SELECT n FROM item WHERE id = ? FOR UPDATE;",
    "SELECT n FROM item WHERE id = ? FOR UPDATE;",
    "SELECT sum(n) AS n FROM item;",
    "SELECT count(*) AS n FROM tag WHERE item = ?;",
    "UPDATE item SET n = 5 WHERE id = ?;",
    "UPDATE item SET n = coalesce(:n, 0) + 3 WHERE id = ?;",
    "UPDATE item SET n = n * 2 WHERE id = ?;",
    "UPDATE item SET n = n + 7 WHERE n = 1;",
    "INSERT INTO item VALUES (?, 4);",
    "INSERT INTO tag VALUES (?, ?);",
    "DELETE FROM tag WHERE item = ?;",
    "DELETE FROM item WHERE id = ?;",
    "ROLLBACK;",
];

/// Mostly writes of one row by its key, as they come without a transaction.
const AUTOCOMMITS: [&str; 12] = [
    "SELECT n FROM item WHERE id = ?;",
    "SELECT sum(n) AS n FROM item;",
    "UPDATE item SET n = n * 2 + :n WHERE id = ?;",
    "UPDATE item SET n = n * 3 + :pick WHERE id = 3 - :pick;",
    "UPDATE item SET n = 2 WHERE id = ? AND n = 1; LET n = :n + :rows;",
    "UPDATE item SET n = 1 WHERE id = ? AND n > 1; LET n = :n + :rows;",
    "UPDATE item SET n = n + :n + 5 WHERE id = ? AND n % 2 = 0;",
    "UPDATE item SET n = :n + 4 WHERE id = ? AND n = :n; LET n = :rows;",
    "UPDATE item SET n = n + 7 WHERE n < 3;",
    "IF :n = 2 THEN UPDATE item SET n = n * 5 WHERE n = 2; END IF;",
    "SELECT n FROM item WHERE id = ? FOR UPDATE SKIP LOCKED; LET n = :rows;",
    "BEGIN; UPDATE item SET n = 9 WHERE id = ? AND n = 2; LET n = :rows; COMMIT;",
];

/// Each end falls into one of this many classes, and breaks the invariant of its class.
const CLASSES: usize = 23;

const ROWS: &str = "(SELECT coalesce(sum(id * n), 0) FROM item) + (SELECT coalesce(sum(id * 5), 0) FROM tag)";
const ANSWERS: &str =
    "(SELECT sum(ascii(substr(name, 2)) * (coalesce(ascii(value), 0) + length(outcome))) FROM lab.requests)";

fn seeds() -> impl Iterator<Item = (u64, Xoshiro256PlusPlus)> {
    let cases = std::env::var("RACELAB_TEST_CASES").map_or(8, |count| count.parse().unwrap());
    (0..cases).map(|seed| (seed, Xoshiro256PlusPlus::seed_from_u64(seed)))
}

fn draw_statements(from: &[&str], count: usize, random: &mut Xoshiro256PlusPlus) -> String {
    let mut statement = || {
        let key = [1, 1, 2, 3].choose(random).unwrap().to_string();
        from.choose(random).unwrap().replace('?', &key)
    };
    (0..count).map(|_| statement()).join(" ")
}

/// Searches with and without the reductions. An end's class comes from the number that `measure` gives.
fn reaches_the_same_ends(db: Db, settings: &str, measure: &str, workers: usize) {
    let mut invariants = (0..CLASSES)
        .map(|number| format!("invariant.class_{number}.assert = '({measure}) % {CLASSES} <> {number}'"));
    let text = format!(
        "strategies = ['naive']\nsetup = '''\
         CREATE TABLE item (id INT PRIMARY KEY, n INT NOT NULL); INSERT INTO item VALUES (1, 1), (2, 2);\
         CREATE TABLE tag (id INT PRIMARY KEY, item INT, FOREIGN KEY (item) REFERENCES item (id) ON DELETE CASCADE);'''\n\
         invariant.served.assert = '{} > 0'\n{}\n{settings}",
        if db == Db::Mysql { "connection_id()" } else { "pg_backend_pid()" },
        invariants.join("\n")
    );
    let folder = Folder::with(&text);
    let [reduced, full] = ["", " --no-reduction"].map(|flag| {
        db.results(&folder, &format!("check a.toml -w {workers} --repeat 1 --all-violations{flag}")).remove(0)
    });
    assert_eq!(reduced["violations"], full["violations"], "{text}");
    assert_eq!(reduced["verdict"], "broken", "{text}");
}

on!(the_reduced_search_reaches_every_end_that_the_full_one_does: postgres, mysql);
fn the_reduced_search_reaches_every_end_that_the_full_one_does(db: Db) {
    for (seed, mut random) in seeds() {
        let levels = ["read committed", "read committed", "repeatable read", "serializable"];
        let level = *levels.choose(&mut random).unwrap();
        let sizes: &[usize] = if seed % 4 == 3 { &[1, 1, 1] } else { &[2, 2] };
        let mut requests = sizes.iter().enumerate().map(|(place, &size)| {
            let body = draw_statements(&STATEMENTS, size, &mut random);
            let body =
                if size > 1 && random.random_bool(0.7) { format!("BEGIN; {body} COMMIT;") } else { body };
            format!("request.r{place}.script = 'LET n = 0; {body} RETURN :n;'")
        });
        let settings = format!("database.isolation = '{level}'\n{}", requests.join("\n"));
        reaches_the_same_ends(db, &settings, &format!("{ROWS} + {ANSWERS}"), 1);
    }
}

on!(joined_commits_equal_workers_and_faults_lose_no_end: postgres, mysql);
fn joined_commits_equal_workers_and_faults_lose_no_end(db: Db) {
    for (seed, mut random) in seeds() {
        let levels = ["read committed", "read committed", "read committed", "repeatable read"];
        let level = *levels.choose(&mut random).unwrap();
        // An invariant that reads the ledger could tell workers apart.
        let (workers, sizes, measure, choices): (_, &[usize], _, _) = match seed % 4 {
            0 => (2, &[2], ROWS.to_owned(), "inputs.pick = 'random(1, 2)'"),
            1 => (1, &[2, 1], format!("{ROWS} + {ANSWERS}"), "inputs.pick = '2'\nfaults.unreachable = 0.1"),
            2 => (1, &[2, 2], format!("{ROWS} + {ANSWERS}"), "inputs.pick = '2'"),
            _ => (3, &[1], ROWS.to_owned(), "inputs.pick = '2'"),
        };
        let mut requests = sizes.iter().enumerate().map(|(place, &size)| {
            // Three transactions have too many orders for the full search.
            let from = &AUTOCOMMITS[..AUTOCOMMITS.len() - usize::from(workers == 3)];
            let body = draw_statements(from, size, &mut random);
            format!("[request.r{place}]\n{choices}\nscript = 'LET n = 1; {body} RETURN :n;'")
        });
        let settings = format!("database.isolation = '{level}'\n{}", requests.join("\n"));
        reaches_the_same_ends(db, &settings, &measure, workers);
    }
}
