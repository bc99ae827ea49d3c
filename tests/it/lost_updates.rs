//! The rule that counts lost updates, corner by corner and on both models.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use racelab::{Lab, RunResult};

const MODELS: &[&str] = &["postgres", "mysql"];

const SETUP: &str = "
CREATE TABLE item (id INT PRIMARY KEY, n INT NOT NULL, m INT NOT NULL, is_read BOOLEAN, updated_at TIMESTAMP);
INSERT INTO item VALUES (1, 10, 0, false, NULL), (2, 20, 0, false, NULL);
CREATE TABLE line (id INT PRIMARY KEY, item_id INT NOT NULL);
INSERT INTO line VALUES (7, 1);
CREATE TABLE keyless (a INT NOT NULL, b INT NOT NULL);
INSERT INTO keyless VALUES (0, 0);";

const READ: &str = "SELECT n, m FROM item WHERE id = 1;";
const WRITE_BACK: &str = "UPDATE item SET n = :n + 1 WHERE id = 1;";
const ADD: &str = "UPDATE item SET n = n + 5 WHERE id = 1;";

/// One result for each of the file's strategies.
pub fn simulate(text: &str, seed: u64) -> Vec<RunResult> {
    let lab = Lab::from_text(text);
    lab.strategies().expect(text).iter().map(|strategy| lab.run(strategy, seed).expect(text)).collect()
}

/// The updates lost when another request runs `meanwhile` between one request's `first` and `last`.
fn lost_on(model: &str, first: &str, meanwhile: &str, last: &str) -> u64 {
    let text = format!(
        "strategies = ['naive']\nsetup = '''{SETUP}'''\ndatabase.model = '{model}'\nload.workers = 1
         request.slow.script = '''{first} SLEEP 1s; {last}'''
         request.quick = {{ start = '500ms', script = '''{meanwhile}''' }}"
    );
    let result = simulate(&text, 1).remove(0);
    assert_eq!(result.failed, 0, "{text}\n{:?}", result.findings);
    result.lost_updates
}

#[track_caller]
fn loses(count: u64, first: &str, meanwhile: &str, last: &str) {
    for model in MODELS {
        assert_eq!(lost_on(model, first, meanwhile, last), count, "{model}: {first} | {meanwhile} | {last}");
    }
}

#[test]
fn a_column_beside_an_aggregate_is_read_like_any_other() {
    let read = "SELECT n, count(*) AS lines FROM item JOIN line ON item_id = item.id GROUP BY item.id;";
    loses(1, read, ADD, WRITE_BACK);
    loses(0, read, ADD, "UPDATE item SET n = :lines WHERE id = 1;");
}

#[test]
fn a_row_that_is_made_anew_from_its_old_value_loses_updates() {
    let anew = |value| {
        format!(
            "BEGIN; DELETE FROM item WHERE id = 1; INSERT INTO item (id, n, m) VALUES (1, {value}, 0); COMMIT;"
        )
    };
    loses(2, READ, &ADD.repeat(2), &anew(":n + 1"));
    loses(0, READ, "SELECT 1;", &anew(":n + 1"));
    loses(0, READ, ADD, &anew("7"));
    assert_eq!(
        lost_on("mysql", READ, &ADD.repeat(2), "REPLACE INTO item (id, n, m) VALUES (1, :n + 1, 0);"),
        2
    );
}

#[test]
fn a_replace_that_reads_its_own_table_builds_on_it() {
    assert_eq!(
        lost_on(
            "mysql",
            &format!("{READ} LET seen = :n;"),
            ADD,
            "REPLACE INTO item (id, n, m) SELECT id, n + 1, 0 FROM item WHERE id = 1 FOR UPDATE;"
        ),
        0
    );
}

#[test]
fn setting_a_loops_variable_leaves_the_later_rows_watched() {
    let script = "FOR EACH SELECT id, n FROM item ORDER BY id DO
          IF :id = 1 THEN LET n = 0; CONTINUE; END IF;
          SLEEP 1s; UPDATE item SET n = :n + 1 WHERE id = :id;
        END FOR;";
    loses(1, script, "UPDATE item SET n = n + 5 WHERE id = 2;", "");
}

#[test]
fn a_value_is_followed_through_an_earlier_assignment() {
    assert_eq!(
        lost_on(
            "mysql",
            READ,
            "UPDATE item SET n = n + 1, m = 11 WHERE id = 1;",
            "UPDATE item SET m = :n + 1, n = m WHERE id = 1;"
        ),
        1
    );
}

#[test]
fn reading_a_generated_column_reads_what_it_is_made_of() {
    let text = "strategies = ['naive']
        setup = 'CREATE TABLE c (n INT, next INT GENERATED ALWAYS AS (n + 1) STORED); INSERT INTO c (n) VALUES (0);'
        request.a = { workers = 3, script = 'SELECT next FROM c; SLEEP 1s; UPDATE c SET n = :next;' }";
    assert_eq!(simulate(text, 1)[0].lost_updates, 2);
}

#[test]
fn writing_back_a_value_loses_each_write_since() {
    loses(1, READ, ADD, WRITE_BACK);
    loses(1, READ, ADD, "UPDATE item SET n = :n - 1 WHERE id = 1 AND n > 0;");
    loses(3, READ, &ADD.repeat(3), WRITE_BACK);
}

#[test]
fn a_constant_written_after_a_test_loses() {
    let (test, write) = (
        "SELECT a FROM keyless; IF :a <> 0 THEN REJECT 'done'; END IF;",
        "UPDATE keyless SET a = 1, b = b + 1;",
    );
    loses(1, test, &format!("{test} {write}"), write);
}

#[test]
fn a_column_that_was_read_but_not_used_loses_nothing() {
    let write = "UPDATE item SET n = n + 1, updated_at = now() WHERE id = 1;";
    loses(0, "SELECT * FROM item WHERE id = 1;", write, write);
}

#[test]
fn a_guard_on_the_column_takes_account_of_it() {
    let test = format!("{READ} LET mine = 12; IF :n >= :mine THEN REJECT 'outbid'; END IF;");
    loses(0, &test, ADD, "UPDATE item SET n = :mine WHERE id = 1 AND n < :mine;");
    loses(1, &test, ADD, "UPDATE item SET n = :mine WHERE id = 1;");
}

#[test]
fn the_same_constant_from_both_loses_nothing() {
    let test = "SELECT is_read FROM item WHERE id = 1; IF :is_read THEN RETURN; END IF;";
    let write = "UPDATE item SET is_read = true WHERE id = 1;";
    loses(0, test, &format!("{test} {write}"), write);
}

#[test]
fn compare_and_set_guards_only_the_column_that_it_compares() {
    let there_and_back = format!("{ADD} UPDATE item SET n = n - 5, m = m + 1 WHERE id = 1;");
    let guarded = "UPDATE item SET n = :n + 1 WHERE id = 1 AND n = :n;";
    loses(0, READ, ADD, guarded);
    loses(0, READ, &there_and_back, guarded);
    loses(1, READ, &there_and_back, "UPDATE item SET n = :n + 1, m = :m WHERE id = 1 AND n = :n;");
}

#[test]
fn a_value_is_followed_through_variables() {
    let write = "UPDATE item SET n = :next WHERE id = 1 AND n > 0;";
    loses(1, &format!("{READ} LET copy = :n; LET next = :copy + 1;"), ADD, write);
    loses(1, &format!("{READ} SELECT :n + 1 AS next;"), ADD, write);
    loses(1, "SELECT n + 1 AS next FROM item WHERE id = 1;", ADD, write);
}

#[test]
fn reading_again_helps_only_if_the_new_value_is_the_one_written() {
    loses(0, &format!("{READ} IF :n < 0 THEN RETURN; END IF;"), ADD, &format!("{READ} {WRITE_BACK}"));
    let write = "IF :n < 0 THEN RETURN; END IF; UPDATE item SET n = :had + 1 WHERE id = 1;";
    loses(1, &format!("{READ} LET had = :n;"), ADD, &format!("{READ} {write}"));
}

#[test]
fn a_row_is_followed_through_any_query() {
    for read in [
        "SELECT i.n FROM line l JOIN item i ON i.id = l.item_id WHERE l.id = 7;",
        "SELECT i.n FROM line l LEFT JOIN item i ON i.id = l.item_id;",
        "WITH found AS (SELECT * FROM item) SELECT n FROM found WHERE id = 1;",
        "SELECT x AS n FROM (SELECT id, n AS x FROM item) AS found WHERE id = 1;",
        "SELECT (SELECT n FROM item WHERE id = 1) AS n;",
        "SELECT n FROM item ORDER BY n LIMIT 1;",
    ] {
        loses(1, read, ADD, WRITE_BACK);
    }
    assert_eq!(lost_on("postgres", "UPDATE item SET m = 1 WHERE id = 1 RETURNING n;", ADD, WRITE_BACK), 1);
}

#[test]
fn rows_that_a_query_passes_over_are_not_read() {
    let write = "IF :n > 0 THEN UPDATE item SET n = 0 WHERE id = 1; END IF;";
    loses(0, "SELECT n FROM item WHERE id = 2;", ADD, write);
    loses(0, "SELECT n FROM item ORDER BY n DESC LIMIT 1;", ADD, write);
}

#[test]
fn an_aggregate_is_followed() {
    loses(1, "SELECT min(n) AS n FROM item;", ADD, WRITE_BACK);
}

#[test]
fn a_subquery_in_set_keeps_its_snapshot_while_the_update_waits() {
    let first = format!("BEGIN; {ADD}");
    let waits = "UPDATE item SET n = (SELECT n FROM item WHERE id = 1) + 1 WHERE id = 1;";
    assert_eq!(lost_on("postgres", &first, waits, "COMMIT;"), 1);
    assert_eq!(lost_on("postgres", &first, waits, "ROLLBACK;"), 0);
}

#[test]
fn an_upsert_loses_if_it_writes_the_proposed_row() {
    for (model, clause, proposed) in [
        ("postgres", "ON CONFLICT (id) DO UPDATE SET", "EXCLUDED.n"),
        ("mysql", "ON DUPLICATE KEY UPDATE", "VALUES(n)"),
    ] {
        let upsert =
            |value| format!("INSERT INTO item (id, n, m) VALUES (1, :n + 1, 0) {clause} n = {value};");
        assert_eq!(lost_on(model, READ, ADD, &upsert(proposed)), 1, "{model}");
        assert_eq!(lost_on(model, READ, ADD, &upsert("item.n + 1")), 0, "{model}");
    }
}

#[test]
fn only_committed_writes_count() {
    loses(0, READ, ADD, &format!("BEGIN; {WRITE_BACK} ROLLBACK;"));
    loses(0, READ, &format!("BEGIN; {ADD} ROLLBACK;"), WRITE_BACK);
    let undone = format!("SAVEPOINT s; {WRITE_BACK} ROLLBACK TO SAVEPOINT s;");
    loses(0, READ, ADD, &format!("BEGIN; {undone} COMMIT;"));
    loses(1, READ, ADD, &format!("BEGIN; {WRITE_BACK} {undone} COMMIT;"));
    loses(1, READ, ADD, &format!("BEGIN; {undone} {WRITE_BACK} COMMIT;"));
}

#[test]
fn a_request_does_not_lose_its_own_updates() {
    loses(0, &format!("{READ} {ADD}"), "SELECT 1;", WRITE_BACK);
}

#[test]
fn each_row_of_a_loop_counts() {
    let (head, tail) = (
        "FOR EACH SELECT id, n FROM item ORDER BY id DO",
        "UPDATE item SET n = :n + 1 WHERE id = :id; END FOR;",
    );
    loses(2, head, "UPDATE item SET n = n + 5;", tail);
    loses(1, head, "UPDATE item SET n = n + 5 WHERE id = 2;", tail);
}

#[test]
fn a_write_that_is_lost_in_two_columns_counts_once() {
    let meanwhile = format!("{ADD} UPDATE item SET n = n + 5, m = m + 1 WHERE id = 1;");
    loses(2, READ, &meanwhile, "UPDATE item SET n = :n + 1, m = :m + 1 WHERE id = 1;");
    loses(1, READ, &meanwhile, "UPDATE item SET m = :m + 1 WHERE id = 1;");
    loses(0, READ, "UPDATE item SET m = m + 1 WHERE id = 1;", WRITE_BACK);
}

#[test]
fn a_row_without_a_key_keeps_its_identity() {
    loses(
        2,
        "SELECT b FROM keyless;",
        &"UPDATE keyless SET b = b + 1;".repeat(2),
        "UPDATE keyless SET b = :b + 1;",
    );
}

/// It writes the 11 that [`WRITE_BACK`] writes.
const ADD_ONE: &str = "UPDATE item SET n = n + 1 WHERE id = 1;";

#[test]
fn a_write_that_was_undone_excuses_nothing() {
    let caught = |sql| format!("TRY {sql} CATCH unique_violation THEN LET failed = 1; END TRY;");
    for undone in [
        format!("BEGIN; {WRITE_BACK} ROLLBACK;"),
        format!("BEGIN; SAVEPOINT s; {WRITE_BACK} ROLLBACK TO SAVEPOINT s; COMMIT;"),
        format!("BEGIN; {WRITE_BACK} {} ROLLBACK;", caught("INSERT INTO line VALUES (7, 1);")),
        caught("UPDATE item SET n = :n + 1, id = 2 WHERE id = 1;"),
    ] {
        loses(1, &format!("{READ} {undone}"), ADD_ONE, WRITE_BACK);
        loses(3, &format!("{READ} {undone}"), &ADD.repeat(3), WRITE_BACK);
    }
}

#[test]
fn a_prepared_write_stands_only_if_it_is_committed() {
    let prepared = |end| format!("{READ} BEGIN; {WRITE_BACK} PREPARE TRANSACTION 't'; {end} PREPARED 't';");
    assert_eq!(lost_on("postgres", &prepared("ROLLBACK"), ADD_ONE, WRITE_BACK), 1);
    assert_eq!(lost_on("postgres", &prepared("COMMIT"), "SELECT 1;", WRITE_BACK), 0);
}

#[test]
fn a_write_that_stands_is_the_requests_own() {
    let undone = format!("SAVEPOINT s; {ADD} ROLLBACK TO SAVEPOINT s;");
    for own in [
        format!("BEGIN; {ADD} COMMIT;"),
        format!("BEGIN; {ADD} {undone} COMMIT;"),
        format!("{ADD} BEGIN; {ADD} ROLLBACK;"),
    ] {
        loses(0, &format!("{READ} {own}"), "SELECT 1;", WRITE_BACK);
        loses(1, &format!("{READ} {own}"), ADD, WRITE_BACK);
    }
    loses(0, &format!("{READ} BEGIN; {ADD} {undone}"), "SELECT 1;", &format!("{WRITE_BACK} COMMIT;"));
    let commits_by_beginning = format!("{READ} BEGIN; {ADD} BEGIN; ROLLBACK;");
    assert_eq!(lost_on("mysql", &commits_by_beginning, "SELECT 1;", WRITE_BACK), 0);
}

#[test]
fn a_read_of_an_undone_write_is_a_read_of_the_version_below() {
    let first = format!("BEGIN; {ADD} {READ} ROLLBACK;");
    loses(0, &first, "SELECT 1;", WRITE_BACK);
    loses(1, &first, ADD_ONE, WRITE_BACK);
    loses(3, &first, &ADD.repeat(3), WRITE_BACK);
}

#[test]
fn a_subquerys_row_is_read_only_if_it_reaches_the_result() {
    let write = |id| format!("IF :n > 0 THEN UPDATE item SET n = 0 WHERE id = {id}; END IF;");
    for reads_row_2 in [
        "SELECT n FROM (SELECT id, n FROM item) f WHERE id = 2;",
        "SELECT n FROM (SELECT id, n FROM item) f ORDER BY id DESC;",
        "SELECT n FROM (SELECT * FROM (SELECT id, n FROM item) f) g ORDER BY id LIMIT 1 OFFSET 1;",
        "WITH f AS (SELECT id, n FROM item) SELECT n FROM f WHERE id = 2;",
        "WITH f AS (SELECT id, n FROM item) SELECT b.n FROM f a JOIN f b ON b.id = a.id + 1;",
        "SELECT n FROM item WHERE id = 2 UNION ALL SELECT n FROM item WHERE id = 1;",
        "SELECT n FROM item WHERE id = 1 UNION SELECT n FROM item WHERE id = 2 ORDER BY n DESC;",
        "SELECT (SELECT n FROM item WHERE id = o.id) AS n FROM item o ORDER BY 1 DESC;",
        "SELECT n FROM (SELECT id, (SELECT n FROM item WHERE id = o.id) AS n FROM item o) f WHERE id = 2;",
    ] {
        loses(0, reads_row_2, ADD, &write(1));
        loses(1, reads_row_2, "UPDATE item SET n = n + 5 WHERE id = 2;", &write(2));
    }
}

#[test]
fn a_read_outlasts_a_wait_in_its_statement() {
    let holds_the_line = format!("BEGIN; UPDATE line SET item_id = 1; {ADD}");
    let waits = format!(
        "WITH f AS (SELECT n FROM item WHERE id = 1) SELECT n FROM f, line FOR UPDATE OF line; {WRITE_BACK}"
    );
    assert_eq!(lost_on("postgres", &holds_the_line, &waits, "COMMIT;"), 1);
}

#[test]
fn a_value_from_another_row_of_the_statement_keeps_its_snapshot_while_it_waits() {
    let upsert = |rows| format!("INSERT INTO item (id, n, m) {rows} ON CONFLICT (id) DO UPDATE SET n =");
    let selected = upsert("SELECT id, n + 1, m FROM item");
    for (count, waits) in [
        (1, "UPDATE item SET n = f.n + 1 FROM (SELECT id, n FROM item) f WHERE f.id = item.id;"),
        (1, "WITH f AS (SELECT id, n FROM item) UPDATE item SET n = f.n + 1 FROM f WHERE f.id = item.id;"),
        (1, "UPDATE item SET n = o.n + 1 FROM item o WHERE o.id = item.id AND item.n > 0;"),
        (0, "UPDATE item SET n = item.n + o.n FROM item o WHERE o.id = item.id;"),
        (0, "UPDATE item SET n = f.n FROM (SELECT id, n FROM item) f WHERE f.id = 2 AND item.id = 1;"),
        (1, &format!("{selected} excluded.n;")),
        (0, &format!("{selected} item.n + 1;")),
        (1, &format!("{} excluded.n;", upsert("VALUES (1, (SELECT n FROM item WHERE id = 1) + 1, 0)"))),
    ] {
        let first = format!("BEGIN; {ADD}");
        assert_eq!(lost_on("postgres", &first, waits, "COMMIT;"), count, "{waits}");
        assert_eq!(lost_on("postgres", &first, waits, "ROLLBACK;"), 0, "{waits}");
    }
}

#[test]
fn a_value_is_followed_into_and_out_of_a_joined_update() {
    let returns = "UPDATE line SET item_id = 1 FROM item WHERE item.id = item_id RETURNING n;";
    assert_eq!(lost_on("postgres", returns, ADD, WRITE_BACK), 1);
    for write in [
        "UPDATE item SET n = f.x FROM (VALUES (1, :n + 1)) f (id, x) WHERE f.id = item.id AND n > 0;",
        "INSERT INTO item (id, n, m) SELECT 1, :n + 1, 0 WHERE true
         ON CONFLICT (id) DO UPDATE SET n = excluded.n;",
    ] {
        assert_eq!(lost_on("postgres", READ, ADD_ONE, write), 1, "{write}");
    }
}

const INCREMENTS: &[&str] = &[
    "UPDATE counter SET n = :n + 1 WHERE id = :k;",
    "LET next = :n + 1; UPDATE counter SET n = :next WHERE id = :k;",
    "UPDATE counter SET n = :n + 1 WHERE id = :k AND n >= 0;",
    "BEGIN; UPDATE counter SET n = :n + 1 WHERE id = :k; SLEEP 1ms; COMMIT;",
    "IF random(1, 3) = 1 THEN REJECT 'no'; END IF; UPDATE counter SET n = :n + 1 WHERE id = :k;",
    "UPDATE counter SET n = coalesce(:n + 1, n) WHERE id = :k;",
    "UPDATE counter SET n = greatest(n, :n + 1) WHERE id = :k;",
    "UPDATE counter SET n = CASE WHEN id = :k THEN :n + 1 ELSE n END WHERE id = :k;",
    "IF :n % 2 = 0 THEN UPDATE counter SET n = :n + 1 WHERE id = :k;
     ELSE UPDATE counter SET n = 1 + :n WHERE id = :k; END IF;",
    "IF random(1, 2) = 1 THEN UPDATE counter SET n = n + 1 WHERE id = :k;
     ELSE UPDATE counter SET n = :n + 1 WHERE id = :k; END IF;",
    "LET next = 0; WHILE :next <= :n DO LET next = :next + 1; END WHILE;
     UPDATE counter SET n = :next WHERE id = :k;",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..ProptestConfig::default() })]

    #[test]
    fn on_counters_the_lost_updates_are_ok_minus_the_final_count(
        model in select(MODELS),
        increment in select(INCREMENTS),
        (workers, repeat, rows) in (1..7_u64, 1..6_u64, 1..4),
        (sleep, think) in (1..20, 1..20),
        seed: u64,
    ) {
        // The invariant is never true, so that its finding tells the final count.
        let results = simulate(&format!(
            "setup = '''CREATE TABLE counter (id INT PRIMARY KEY, n INT NOT NULL);
                        INSERT INTO counter VALUES (1, 0), (2, 0), (3, 0);'''
             database.model = '{model}'
             params.work = 'exponential({sleep}ms)'
             load = {{ workers = {workers}, repeat = {repeat}, think = 'exponential({think}ms)' }}
             invariant.total.assert = '(SELECT sum(n) FROM counter) < 0'
             [request.add]
             inputs.k = 'random(1, {rows})'
             key = ':k'
             script = '''SELECT n FROM counter WHERE id = :k; SLEEP :work; {increment}'''"
        ), seed);
        prop_assert_eq!(results.len(), 4);
        for result in results {
            let finding = result.findings.iter().find(|finding| finding.violation == "total").unwrap();
            let total: u64 = finding.message.trim_end_matches('.').rsplit(' ').next().unwrap().parse()?;
            prop_assert_eq!(result.ok + result.rejected, workers * repeat, "{}", result.strategy);
            prop_assert_eq!(result.lost_updates, result.ok - total, "{}", result.strategy);
            prop_assert!(result.strategy == "naive" || result.lost_updates == 0, "{}", result.strategy);
        }
    }
}
